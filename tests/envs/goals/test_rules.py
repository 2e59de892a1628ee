"""Hindsight where the goal functions have side effects, or differ from what `step` does."""

import gc
import warnings
from contextlib import closing
from dataclasses import make_dataclass

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from replayflow import Actor, validate_env
from replayflow.pipeline.envs.goals.stand_in import stand_in
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from tests.support.instances import planned
from tests.support.simulators import rails
from tests.support.simulators.rails import (
    Dense,
    EndsAtGoal,
    Jackpot,
    Nearby,
    Rail,
    Redraws,
    Secretive,
    Slow,
    is_near,
    paying,
    rescaled,
)

FUNCTIONS = f"{rails.__name__}:functions"


def collected(record, count, relabels=True, policy=None):
    """Random steps, and the rows that the run's adder makes of them."""
    if not relabels:
        replay = record.config.replay.model_copy(update={"hindsight": 0})
        config = record.config.model_copy(update={"replay": replay})
        record = record.model_copy(update={"config": config})
    rng, steps = np.random.default_rng(0), []
    with (
        closing(start(record.recipe, record.config.collect.num_envs, 5)) as stepper,
        record.open_adder(np.random.default_rng(1), stepper) as adder,
    ):
        for _ in range(count):
            steps.append(stepper.step(policy(stepper) if policy else stepper.random_actions(rng)))
            adder.push(steps[-1])
        return steps, adder.take()


def met(rows):
    return is_near(rows["next_obs.achieved_goal"], rows["obs.desired_goal"])


def towards_the_goal(stepper):
    return (stepper.obs["obs.desired_goal"] > stepper.obs["obs.achieved_goal"])[:, 0].astype(int)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Redraws, {"collect.num_envs": 3}),
        (Redraws, {"collect.num_envs": 1}),
        (rails.several_redraws, {"collect.num_envs": 2}),
        (Redraws, {"env.exclusive": "process"}),
        (Redraws, {"env.exclusive": "machine"}),
    ],
)
def test_relabelling_changes_nothing_in_the_episodes_that_are_played(env, settings):
    record, plays = planned(env, settings | {"env.check": False}), []
    for relabels in (True, False):
        with own_globals(0):
            steps, rows = collected(record, 70, relabels)
            goals = [step.next_obs["obs.desired_goal"].tolist() for step in steps]
            plays.append((goals, np.random.random(), len(rows["reward"])))  # noqa: NPY002
    assert plays[0][:2] == plays[1][:2] and plays[0][2] > 4 * plays[1][2]


def test_an_actor_leaves_the_live_system_alone(new_run):
    run = new_run(
        {"collect.collectors": 0, "eval.episodes": 0}, f"{rails.__name__}:external", local=False
    )
    with Actor.join(run.name, url=run.store.url) as actor:
        actor.begin(rails.live.reset(seed=0)[0])
        before = rails.live.goal, rails.live.np_random.bit_generator.state
        actor.end(*rails.live.step(1)[:2], terminated=False)
    assert (rails.live.goal, rails.live.np_random.bit_generator.state) == before


def test_a_stand_in_copies_a_closure_and_closes_nothing():
    closed = []

    class Device:
        def __del__(self):
            closed.append(self)

    state = make_dataclass("State", ["goal", "device"], slots=True)(np.zeros(2), Device())
    type(state).__module__ = __name__

    def move():
        state.goal += 1
        return state.goal.tolist()

    assert stand_in(move)() == [1, 1]
    gc.collect(0)
    assert not (state.goal.any() or closed)


WORLD = {"goal": 0}


def test_a_stand_in_copies_the_globals_that_its_function_names():
    def redraw():
        WORLD["goal"] += 1
        return WORLD["goal"]

    assert stand_in(lambda: redraw())() == 1 and WORLD["goal"] == 0


class Forwarding(gymnasium.Wrapper):
    def compute_reward(self, achieved, desired, info):
        return self.unwrapped.compute_reward(achieved, desired, info)


class Millimetres(gymnasium.Wrapper):
    def compute_reward(self, achieved, desired, info):
        return self.unwrapped.compute_reward(achieved / 10, desired / 10, info)


class SecretJackpot(Secretive, Jackpot):
    pass


class SecretDense(Secretive, Dense):
    pass


class OwnGoal(Rail):
    def compute_reward(self, achieved, desired, info):
        return is_near(achieved, self.goal) - 1.0


class OwnSuccess(Secretive, Slow):
    def compute_reward(self, achieved, desired, info):
        return info.get("is_success", False) - 1.0

    def step(self, action):
        return *super().step(action)[:4], {"is_success": abs(self.x - self.goal) <= 3}


def clipped():
    return wrappers.ClipReward(SecretJackpot(), -1, 1)


WRONG = {
    "millimetres": (rescaled, {}),
    "nearly-the-same-unit": (lambda: rescaled(1.3), {}),
    "forwarded": (lambda: Forwarding(rescaled()), {}),
    "clipped": (clipped, {}),
    "clipped-in-workers": (lambda: gymnasium.vector.AsyncVectorEnv([clipped]), {}),
    "clipped-batch": (
        FUNCTIONS,
        {
            "env.wrappers": [
                {"id": "gymnasium.wrappers.vector:ClipReward", "kwargs": {"max_reward": 1}}
            ]
        },
    ),
    "bonus-in-step": (paying(Slow, lambda env, reward, action: reward + 5 * (reward == 0)), {}),
    "scaled-in-step": (paying(SecretDense, lambda env, reward, action: reward / 10), {}),
    "own-goal": (OwnGoal, {}),
    "own-success": (OwnSuccess, {}),
}


@pytest.mark.parametrize(("env", "settings"), WRONG.values(), ids=WRONG)
def test_hindsight_is_off_or_refused_where_its_rewards_would_be_wrong(env, settings):
    with pytest.warns(UserWarning, match="replay.hindsight is off.*compute_reward"):
        assert planned(env, settings).config.replay.hindsight == 0
    with pytest.raises(ValueError, match=r"replay.hindsight=2 cannot apply.*compute_reward"):
        planned(env, settings | {"replay.hindsight": 2})


def test_a_reward_that_no_goal_changes_is_only_noted():
    class Aimless(Rail):
        def compute_reward(self, achieved, desired, info):
            return -1

    with pytest.warns(UserWarning, match="^compute_reward gives the same"):
        assert planned(Aimless).config.replay.hindsight == 4


def test_check_env_names_a_goal_that_the_two_rewards_disagree_on():
    with pytest.warns(UserWarning, match="cannot apply.*step gives 0 and compute_reward -1"):
        validate_env(rescaled)


class Effort(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, reward - 0.25 * action, *rest


def shifted():
    return wrappers.TransformObservation(
        Nearby(), lambda obs: {key: value - 50 for key, value in obs.items()}, None
    )


@pytest.mark.parametrize(
    ("env", "unit", "residuals"),
    [
        (lambda: Millimetres(rescaled()), 10, {0}),
        (shifted, 1, {0}),
        (lambda: Effort(Nearby()), 1, {0, -0.25}),
        (lambda: wrappers.TransformReward(Nearby(), lambda reward: reward + 2), 1, {2}),
        (paying(Nearby, lambda env, reward, action: reward - 5 * (env.x == 0)), 1, {0, -5}),
        (paying(Nearby, lambda env, reward, action: reward + (env.x == 48)), 1, {0, 1}),
    ],
    ids=["converted", "shifted", "effort", "offset", "collision", "coin"],
)
def test_a_part_of_the_reward_that_no_goal_changes_is_kept(env, unit, residuals):
    with warnings.catch_warnings(action="ignore"):
        record = planned(env, {"collect.num_envs": 8, "env.check": False})
    steps, rows = collected(record, 150)
    near = is_near(rows["next_obs.achieved_goal"] / unit, rows["obs.desired_goal"] / unit)
    assert len(near) == 5 * 8 * len(steps) and set(rows["reward"] - (near - 1)) == residuals


class SecretRail(Secretive, Rail):
    pass


@pytest.mark.parametrize(
    ("pay", "message"),
    [
        (lambda env, reward, action: reward + 5 * (reward == 0), "step gives 5 and compute_reward"),
        (lambda env, reward, action: (abs(env.x - env.goal) <= 8) - 1, "up to a distance of 8"),
    ],
)
def test_what_only_a_real_success_shows_ends_the_relabelling(pay, message):
    record = planned(paying(SecretRail, pay), {"collect.num_envs": 4})
    with pytest.raises(ValueError, match=f"{message}.*replay.hindsight=0"):
        collected(record, 70, policy=towards_the_goal)


class OutOfReach(EndsAtGoal):
    stride, reset = 1, Rail.reset

    def step(self, action):
        return *super().step(action)[:4], {}


class SecretEnding(Secretive, EndsAtGoal):
    pass


class Understated(OutOfReach):
    def compute_terminated(self, achieved, desired, info):
        return False


@pytest.mark.parametrize(
    ("env", "num_envs"),
    [
        (EndsAtGoal, 4),
        (OutOfReach, 4),
        (OutOfReach, 1),
        (SecretEnding, 4),
        (Understated, 2),
        (FUNCTIONS, 2),
    ],
)
def test_a_copy_ends_at_its_goal_if_the_task_does(env, num_envs):
    _, rows = collected(planned(env, {"collect.num_envs": num_envs}), 70)
    assert met(rows).sum() > 10 and ((rows["discount"] == 0) == met(rows)).all()


def test_a_dense_rewards_ending_is_learned_from_real_episodes():
    class Docking(Secretive, Dense):
        stride = 3

        def step(self, action):
            obs, reward, _, truncated, info = super().step(action)
            return obs, reward, reward >= -3, truncated, info

    _, rows = collected(planned(Docking, {"collect.num_envs": 8}), 150, policy=towards_the_goal)
    late = {name: values[-500:] for name, values in rows.items()}
    assert ((late["discount"] == 0) == met(late)).all() and (late["reward"] == -3).any()


class Overstated(Nearby):
    def compute_terminated(self, achieved, desired, info):
        return is_near(achieved, desired)


@pytest.mark.filterwarnings("ignore:compute_terminated is true")
@pytest.mark.parametrize("env", [Rail, Nearby, Overstated])
def test_a_copy_goes_on_past_its_goal_if_the_task_does(env):
    _, rows = collected(planned(env, {"collect.num_envs": 4}), 150)
    assert met(rows)[-500:].any() and rows["discount"][-500:].all()


def test_no_value_exceeds_the_one_reward_of_an_episode(trainer, store, name):
    trainer(EndsAtGoal, {"steps": 3000, "learn.lr": 0.01, "agent.kwargs.target_rate": 0.1}).train()
    assert 0 < latest_event(Run.open(store, name)).learner["q_mean"] <= 1
