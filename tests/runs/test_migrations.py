"""Every format up to the present one opens, and a newer one is refused."""

import json

import pytest
import safetensors.torch
import torch

from replayflow import Config, Job, Trainer, load_policy
from replayflow.pipeline.config import changed
from replayflow.pipeline.datasets import minari_env
from replayflow.pipeline.envs.make import double_integrator
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.runs.migrations import EarlierWeights, upgraded_record, upgraded_weights
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.keys import FORMAT, RunKeys
from replayflow.pipeline.usercode.loading import load_object
from tests.support import stored_runs, stored_simulator
from tests.support.probes import stored_rows
from tests.support.stored_runs import NAME


@pytest.fixture
def workspace(own_redis, tmp_path):
    with Workspace(own_redis().url, tmp_path) as workspace:
        yield workspace


def restore(workspace, format, stem="format"):
    snapshot = json.loads(stored_runs.fixture(format, stem).read_text())
    stored_runs.load(workspace.store, snapshot["keys"])
    return snapshot["expected"]


@pytest.mark.parametrize(
    ("format", "asked", "backend"),
    [
        (1, None, "torch"),
        (1, "fused", "fused"),
        (2, None, "fused"),
        (3, None, "fused"),
        (3, "torch", "torch"),
        (4, None, "fused"),
        (4, "torch", "torch"),
        (5, None, "fused"),
        (6, None, "fused"),
        (7, None, "fused"),
        (8, None, "fused"),
    ],
)
def test_a_stored_run_opens_evaluates_and_resumes(workspace, format, asked, backend):
    expected, place = restore(workspace, format), {"url": workspace.own_url, "home": workspace.home}
    [stored] = Job.attach(NAME, **place).result()
    assert stored.model_dump(mode="json").items() >= expected["result"].items()
    sums = {key: rows.sum(dtype=float) for key, rows in stored_rows(workspace.store, NAME).items()}
    assert sums == pytest.approx(expected["sums"])
    actions = load_policy(NAME, "last", **place).act(stored_runs.OBSERVATIONS).tolist()
    assert actions == expected["actions"]
    assert len(set(actions)) == 2
    assert evaluate(Run.open(workspace.store, NAME), "best", episodes=3, seed=0).episodes == 3

    job = Trainer.resume(NAME, steps=1500, set={"learn.backend": asked} if asked else (), **place)
    [resumed], (*_, last) = job.result(), job
    assert last.backend == backend
    assert workspace.store.call("HGET", RunKeys(NAME).run, "format") == b"%d" % FORMAT
    assert resumed.state == "finished"
    assert resumed.env_steps >= 1500
    assert resumed.learner_steps > stored.learner_steps


def test_a_newer_format_is_refused_and_left_alone(workspace):
    restore(workspace, 4)
    workspace.store.call("HSET", RunKeys(NAME).run, "format", FORMAT + 1, "record", "something new")
    before, place = (
        stored_runs.dump(workspace.store),
        {"url": workspace.own_url, "home": workspace.home},
    )
    for use in (Trainer.resume, Job.attach, load_policy, lambda name, **_: delete(workspace, name)):
        with pytest.raises(InputError, match=f"format {FORMAT + 1}.*Upgrade replayflow"):
            use(NAME, **place)
    assert stored_runs.dump(workspace.store) == before


@pytest.mark.parametrize("format", [1, 2])
def test_a_run_from_a_stored_one_goes_on_with_its_settings(workspace, format):
    restore(workspace, format)
    config = Config.load(env="CartPole-v1", from_run=NAME, steps=64, eval={"episodes": 1})
    place = {"url": workspace.own_url, "home": workspace.home}
    with pytest.warns(UserWarning, match="These settings differ"):
        (result,) = Trainer(config, run="next", local=True, **place).train()
    old, new = (Run.open(workspace.store, name).config for name in (NAME, "next"))
    assert result.state == "finished"
    assert not (new.env.normalize_obs or new.collect.search_steps)
    plain = {"huber_width": 1, "heteroscedastic": False, "dueling": True, "target_rate": 0.15}
    assert (new.agent.kwargs, new.replay.recency) == (plain, 0)
    assert (new.agent.hidden, new.learn.batch_size) == ((8,), 32)
    assert (new.replay.alpha, new.learn.lr) == (old.replay.alpha, old.learn.lr) == (0.6, 2e-3)


@pytest.mark.filterwarnings("ignore:These settings differ")
@pytest.mark.parametrize("format", [1, 4])
def test_a_run_with_a_fixed_unit_acts_as_it_did_and_goes_on_learning(workspace, format):
    expected = restore(workspace, format, "fixed-unit")
    place = {"url": workspace.own_url, "home": workspace.home}

    def acts_as_before(name, which):
        policy = load_policy(name, int(which) if which.isdigit() else which, **place)
        actions = policy.act(stored_simulator.observations()).ravel()
        return actions == pytest.approx(expected[which], abs=1e-6)

    assert all(acts_as_before(NAME, which) for which in expected)

    settings = {"learner_steps": 0, "eval.episodes": 0, "from_run": NAME}
    config = Config.load(env=stored_simulator.Panel, set=settings)
    Trainer(config, run="next", local=True, **place).train()
    assert acts_as_before("next", "last")
    assert Run.open(workspace.store, "next").record.earlier_weights is None

    # Without evaluations, the resume leaves the best weights in their old form.
    Trainer.resume(NAME, steps=380, set={"eval.episodes": 0}, **place).result()
    run = Run.open(workspace.store, NAME)
    run.revised(config=changed(run.config, {"eval.episodes": 2}))
    assert workspace.store.call("HGET", run.keys.run, "format") == b"%d" % FORMAT
    assert all(acts_as_before(NAME, which) for which in expected if which != "last")
    assert not acts_as_before(NAME, "last")
    assert load_model(run, "last").networks.reward_unit.peak > 0


def released(name):
    """A record that a release has stored, as its JSON has it, and its format."""
    stored = json.loads(stored_runs.fixture("records", "released").read_text())[name]
    return stored["record"], stored["format"]


def upgraded(stored, format):
    return Record.model_validate(upgraded_record(stored, format))


def our_references(record):
    """The names in a record of replayflow's own code, which are in no file of the user's."""
    return {name for name in (record.config.env.id, *record.references) if ":" in name}


def test_the_modules_of_ours_that_releases_have_recorded_are_found():
    integrator, dataset = (upgraded(*released(name)) for name in ("integrator-4", "recorded-4"))
    found = {
        load_object(name) for record in (integrator, dataset) for name in our_references(record)
    }
    assert found == {double_integrator.make_one, double_integrator.make_vector, minari_env.recorded}


def test_todays_records_name_the_modules_that_the_migration_leads_to():
    """If this fails, a module that records name has moved, and needs a migration of its own."""
    today = plan(Config.load(env="replayflow/DoubleIntegrator-v0"), local=True)
    assert our_references(today) == our_references(upgraded(*released("integrator-4")))
    assert upgraded(*released("integrator-1")).spaces == today.spaces
    assert upgraded(*released("recorded-4")).config.env.id == f"{minari_env.__name__}:recorded"


def test_a_sweeps_trials_keep_the_agent_that_its_arguments_chose():
    stored, format = released("sweep-4")
    assert stored["sweep"]["given"]["agent"].keys() == {"kwargs", "hidden", "unit_free"}
    trial = plan(upgraded(stored, format).sweep.config({"agent.n_step": 2}), local=True).config
    assert (trial.agent.kind, trial.agent.kwargs["policy_delay"]) == ("td3", 3)
    stored, format = released("sweep-4")
    del stored["sweep"]["given"]["agent"]["kwargs"]
    stored["sweep"]["over"] = {"agent.kwargs.policy_delay": {"kind": "list", "values": [1, 4]}}
    searched = upgraded(stored, format).sweep.config({"agent.kwargs.policy_delay": 4})
    assert plan(searched, local=True).config.agent.kind == "td3"


@pytest.mark.parametrize(
    ("unit_free", "standardized"),
    [(True, {"obs.board": 0.216506}), (False, {"obs.board": 1, "obs.map": 1})],
)
def test_stored_parts_get_their_kinds_and_are_standardized_as_they_were(unit_free, standardized):
    def part(key, kind, shape, dtype, **fields):
        old = {"starts": [], "sizes": [], "aux": False, "brightest": 255, "pixels": True} | fields
        return old | {
            "name": f"obs.{key}",
            "path": [key],
            "kind": kind,
            "shape": shape,
            "dtype": dtype,
        }

    stored, format = released("integrator-4")
    stored["config"]["agent"]["unit_free"] = unit_free
    stored["spaces"]["parts"] = [
        part("photo", "box", [8, 8], "uint8"),
        part("board", "box", [8, 8], "uint8", pixels=False),
        part("map", "box", [8, 8, 2], "bool"),
        part("walls", "binary", [8, 8, 2], "int8"),
        part("lamps", "binary", [3], "int8"),
        part("gear", "discrete", [], "int64", starts=[1], sizes=[5]),
        part("aux", "box", [2], "float32", aux=True),
    ]
    found = upgraded(stored, format).spaces
    kinds = ["image", "board", "grid", "grid", "binary", "discrete", "box"]
    assert [part.kind for part in found.parts] == kinds
    assert found.standardized == pytest.approx(standardized, abs=1e-6)  # That is sqrt(3 / 64).


def test_upgraded_weights_keep_a_dtype_that_numpy_lacks_and_are_upgraded_only_once():
    old = {
        "agent.table": torch.tensor([1.5, -2], dtype=torch.bfloat16),
        "preprocess.steps.0.mean": torch.zeros(2),
        "preprocess.steps.0.variance": torch.tensor([4.0, 0]),
    }
    earlier = EarlierWeights(added_variance=1e-8, has_running_unit=False)
    file = upgraded_weights(safetensors.torch.save(old), earlier)
    weights = safetensors.torch.load(file)
    assert weights["agent.table"].equal(old["agent.table"])
    assert weights["preprocess.steps.0.deviation"].tolist() == pytest.approx([2, 1e-4])
    assert upgraded_weights(file, earlier) == file


def test_unit_free_is_no_setting():
    with pytest.raises(InputError, match=r"agent\.unit_free"):
        Config.load(agent={"unit_free": False})
