"""Each piece of the user's code gets its own copy of its arguments, and layers merge deeply."""

from contextlib import closing

import pytest
from gymnasium.envs.registration import WrapperSpec

from replayflow import Config, Trainer
from replayflow.pipeline.config import changed
from replayflow.pipeline.config.sweeps import SweepPlan
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.migrations import upgraded_record
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from tests.support.instances import idle, planned, started
from tests.support.simulators.arguments import Nested, Pops

HERE = "tests.support.simulators.arguments"
PRICE = {"env.kwargs.config.price": 5}


def test_a_simulator_cannot_use_up_the_runs_settings(trainer, store, name):
    (result,) = trainer(Pops, {**PRICE, "steps": 300}).train()
    assert result.eval_return == 50
    assert Run.open(store, name).config.env.kwargs == {"config": {"price": 5}}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pops-v0", PRICE),
        (f"{HERE}:POPPING_FUNCTIONS", PRICE),
        (f"{HERE}:Paying", {"env.wrappers": {"id": f"{HERE}:Scaled", "kwargs": {"factors": [5]}}}),
        ("Scaled-v0", {}),
    ],
)
def test_every_instance_and_every_setup_gets_the_same_arguments(register, env, settings):
    register("Pops-v0", entry_point=Pops)
    scaled = WrapperSpec("Scaled", f"{HERE}:Scaled", {"factors": [5]})
    register("Scaled-v0", entry_point=lambda: Pops(), additional_wrappers=(scaled,))
    with closing(started(env, settings)) as stepper:
        assert idle(stepper).reward.tolist() == [5, 5]
        stepper.reset(1)
        assert idle(stepper).reward.tolist() == [5, 5]


def test_every_command_merges_nested_arguments(trainer, store, name, url, tmp_path):
    settings = {**PRICE, "eval.env_kwargs.config.lots": 2, "steps": 300}
    assert trainer(Nested, settings).train()[0].eval_return == 100
    run = Run.open(store, name)
    for changes, score in [
        ([], 100),
        (["env.kwargs.config={lots=3}"], 150),
        (["env.kwargs.config={}", "env.kwargs.config.lots=3"], 30),
    ]:
        assert evaluate(run, "last", 1, 0, changes=changes).return_mean == score
    changes = {"env.kwargs": {"config": {"lots": 7}}}
    job = Trainer.resume(name, steps=600, set=changes, url=url, home=tmp_path)
    assert job.result()[0].eval_return == 100


@pytest.mark.parametrize(
    ("words", "kwargs"),
    [
        (["env.kwargs.a={b={d=3}}"], {"a": {"b": {"c": 1, "d": 3}}, "e": [1]}),
        (["env.kwargs={a={b={c=2}}, e=[2]}"], {"a": {"b": {"c": 2}}, "e": [2]}),
        (["env.kwargs.a={b=null}"], {"a": {"b": None}, "e": [1]}),
        (["env.kwargs.a.b={}"], {"a": {"b": {}}, "e": [1]}),
        (["env.kwargs=null", "env.kwargs.f=1"], {"f": 1}),
    ],
)
def test_tables_merge_unless_they_are_emptied(words, kwargs):
    given = {"a": {"b": {"c": 1}}, "e": [1]}
    config = Config.load(env={"kwargs": given})
    assert changed(config, words).env.kwargs == kwargs
    assert config.env.kwargs == given == {"a": {"b": {"c": 1}}, "e": [1]}


def test_a_dotted_key_leaves_the_callers_dictionary_alone():
    given = {"a": {"b": {"c": 1}}}
    config = Config.load(set={"env.kwargs": given, "env.kwargs.a.b.c": 2})
    assert (config.env.kwargs["a"]["b"]["c"], given["a"]["b"]["c"]) == (2, 1)


def test_a_table_that_is_neither_toml_nor_yaml_is_refused():
    with pytest.raises(ValueError, match="quotes"):
        Config.load(set=["env.kwargs.config={mode=fast}"])


def test_a_sweeps_point_is_merged():
    sweep = SweepPlan.model_construct(given={"env": {"kwargs": {"config": {"price": 5}}}})
    config = sweep.config({"env.kwargs.config": {"lots": 2}})
    assert config.env.kwargs == {"config": {"price": 5, "lots": 2}}


def test_arguments_merge_into_the_registered_ones_but_not_in_an_earlier_run(register):
    register("Nested-v0", entry_point=Nested, kwargs={"config": {"price": 5}})
    record = planned("Nested-v0", {"env.kwargs.config.lots": 2})
    earlier = Record.model_validate(
        upgraded_record(record.model_dump(exclude={"config": {"env": {"merge_registered"}}}), 4)
    )
    assert [idle(start(one.recipe, 1, 0)).reward[0] for one in (record, earlier)] == [10, 2]


@pytest.mark.parametrize(
    ("settings", "cap"),
    [
        ({"env.max_episode_steps": 50_000}, 50_000),
        ({"env.max_episode_steps": 50_000, "eval.env_max_episode_steps": 100}, 30_000),
        ({"env.max_episode_steps": 50_000, "eval.max_episode_steps": 100}, 100),
    ],
)
def test_evaluations_have_room_for_the_episodes_that_were_asked_for(settings, cap):
    assert planned(Nested, settings).config.eval.max_episode_steps == cap
