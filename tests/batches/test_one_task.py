"""A sweep scores all its trials on one task."""

import math

import pytest

from replayflow import Config
from replayflow.pipeline.batches.planning import plan_sweep
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.run import find
from tests.support.simulators.dials import Dial, Shaped

SHAPED, DIAL = (f"tests.support.simulators.dials:{name}" for name in ("Shaped", "Dial"))
CLIP = {"id": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.5}}


def planned(over, settings):
    _, sweep = plan_sweep(Config.load(env=SHAPED, set=settings), over, None, 1, True, 1, "a", True)
    return sweep


def test_a_bonus_that_teaches_nothing_does_not_win(trainer, store, name):
    over = {"env.kwargs.bonus": [3, 0]}
    with pytest.raises(InputError, match=r"--set eval\.env_kwargs\.bonus=VALUE"):
        trainer(Shaped).sweep(over)
    assert find(store, name) is None
    learns = {"agent.gamma": 0.5, "agent.n_step": 1, "learn.lr": 0.01, "eval.episodes": 10}
    settings = learns | {"learn.samples_per_insert": 16, "eval.env_kwargs.bonus": 0}
    best = trainer(Shaped, settings).sweep(over).best()
    assert (best.settings, best.eval_return) == ({"env.kwargs.bonus": 0}, 10)


@pytest.mark.parametrize(
    ("over", "remedy", "value"),
    [
        ({"env.kwargs.bonus": "uniform(0, 3)"}, "eval.env_kwargs.bonus", 0),
        ({"env.kwargs": [{"bonus": 1}, {"bonus": 2}]}, "eval.env_kwargs", {"bonus": 0}),
        ({"env.wrappers": [[], [CLIP]]}, "eval.env_wrappers", []),
        ({"env.max_episode_steps": [3, 9]}, "eval.env_max_episode_steps", 5),
        ({"env.id": [SHAPED, DIAL]}, "eval.env_id", SHAPED),
    ],
)
def test_a_search_that_changes_the_task_needs_the_task_named(over, remedy, value):
    with pytest.raises(InputError, match=f"changes the task.*--set {remedy}=VALUE"):
        planned(over, {})
    assert planned(over, {remedy: value}).over.keys() == over.keys()


@pytest.mark.parametrize(
    "over",
    [
        {"eval.env_kwargs.bonus": [0, 3]},
        {"eval.max_episode_steps": [3, 9]},
        {"eval.seed": [1, 2]},
    ],
)
def test_the_scoring_itself_cannot_be_searched(over):
    with pytest.raises(InputError, match=f"--over .*{next(iter(over))}"):
        planned(over, {"eval.env_kwargs.bonus": 0})


@pytest.mark.parametrize(
    ("over", "settings"),
    [
        ({"env.normalize_obs": [True, False]}, {}),
        ({"env.kwargs.bonus": [3]}, {}),
        ({"eval.episodes": [2, 4]}, {}),
        ({"env.max_episode_steps": [6, 9]}, {"eval.max_episode_steps": 5}),
    ],
)
def test_a_search_that_leaves_the_task_alone_is_taken(over, settings):
    assert planned(over, settings).over.keys() == over.keys()


def test_an_infinite_value_is_stored_as_it_is(trainer):
    settings = {"steps": 100, "eval.env_kwargs.fault": None}
    best = trainer(Dial, settings).sweep({"env.kwargs.fault": [math.inf]}).best()
    assert best.settings == {"env.kwargs.fault": math.inf}


def test_a_search_over_the_other_agents_policy_needs_one_opponent():
    file, over = "tests.support.simulators.agents", {"env.others": ["self", "random"]}
    config = Config.load(env=f"{file}:Nim")
    with pytest.raises(InputError, match=r"--set eval\.opponent=VALUE"):
        plan_sweep(config, over, None, 1, True, 1, "a", True)
    config = Config.load(env=f"{file}:Nim", set={"eval.opponent": f"{file}:perfect"})
    assert plan_sweep(config, over, None, 1, True, 1, "a", True)[1].trials == 2
