"""What a stepper reads at an episode's end under each autoreset mode: outcomes and masks."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.infos import Outcome
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Episode
from tests.support.simulators.basic import Counting, Masked


def vector(mode, *makers):
    return Stepper(SyncVectorEnv(makers, autoreset_mode=mode), EnvSettings(), seed=0)


def take_steps(stepper, count):
    for _ in range(count):
        stepper.step(np.zeros(stepper.num_envs, int))


class Forgetful(gymnasium.vector.VectorWrapper):
    def step(self, actions):
        return *self.env.step(actions)[:4], {}


def test_same_step_autoreset_without_a_final_observation_is_refused():
    stepper = Stepper(
        Forgetful(SyncVectorEnv([Counting], autoreset_mode="SameStep")), EnvSettings(), 0
    )
    with pytest.raises(ValueError, match="no final observation"):
        take_steps(stepper, 3)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_an_instance_that_reports_no_outcome_has_none(mode):
    stepper = vector(mode, lambda: Counting(1, last_info={"done_reason": 2}), lambda: Counting(1))
    episodes = stepper.step(np.zeros(2, int)).episodes
    assert [episodes[0].outcome, episodes[1].outcome] == [Outcome.SUCCESS, None]


@pytest.mark.parametrize(
    ("success", "terminates", "outcome"),
    [(True, True, Outcome.SUCCESS), (False, True, Outcome.FAILURE), (0.0, False, Outcome.TIMEOUT)],
)
@pytest.mark.parametrize("key", ["is_success", "success"])
def test_success_is_read(key, success, terminates, outcome):
    stepper = vector("SameStep", lambda: Counting(1, terminates, {key: success}))
    assert stepper.step(np.zeros(1, int)).episodes[0].outcome is outcome


class ReasonInAux(Counting):
    """Claims success at every step but its last."""

    observation_space = gymnasium.spaces.Dict(
        x=Counting.observation_space, aux=gymnasium.spaces.Box(-1, 2, (1,))
    )

    def reset(self, **arguments):
        return {"x": super().reset(**arguments)[0], "aux": np.float32([-1])}, {}

    def step(self, action):
        x, *rest = super().step(action)
        return {"x": x, "aux": np.float32([1 if self.count == self.length else 2])}, *rest


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_reason_in_aux_counts_on_the_last_step_only(mode):
    stepper = vector(mode, ReasonInAux)
    ended = [stepper.step(np.zeros(1, int)).episodes for _ in range(3)]
    assert ended == [{}, {}, {0: Episode(7, 3, Outcome.TIMEOUT)}]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_in_info_are_part_of_the_observation_across_resets(mode):
    stepper = vector(mode, lambda: Masked(2), lambda: Masked(3))
    for _ in range(8):
        step = stepper.step(np.array([10, 12]))
        assert step.obs["action_mask"].tolist() == [[True, False, True]] * 2
        assert step.next_obs["action_mask"].tolist() == [[True, False, True]] * 2


@pytest.mark.parametrize(
    ("info", "terminates", "outcome"),
    [
        ({"done_reason": -1}, False, Outcome.TIMEOUT),
        ({"done_reason": -1}, True, None),
        ({"done_reason": "Success"}, True, Outcome.SUCCESS),
    ],
)
def test_other_forms_of_done_reason(info, terminates, outcome):
    stepper = vector("Disabled", lambda: Counting(1, terminates, info))
    assert stepper.step(np.zeros(1, int)).episodes[0].outcome is outcome


def test_a_silent_truncation_is_a_timeout_once_its_instance_has_reported_an_outcome():
    env = Counting(1, last_info={"is_success": True})
    stepper = vector("Disabled", lambda: env)
    stepper.step(np.zeros(1, int))
    env.last_info = {}
    assert stepper.step(np.zeros(1, int)).episodes[0].outcome is Outcome.TIMEOUT


class Undeclared(gymnasium.vector.VectorEnv):
    """Resets in the same step, and says nothing of it."""

    def __init__(self):
        self.inner, self.metadata = SyncVectorEnv([Counting], autoreset_mode="SameStep"), {}
        self.num_envs, self.reset = 1, self.inner.reset
        self.single_observation_space = Counting.observation_space
        self.single_action_space = Counting.action_space

    def step(self, actions):
        return *self.inner.step(actions)[:4], {}


def test_an_undeclared_same_step_autoreset_is_caught_too():
    with pytest.raises(ValueError, match="declare that in its metadata"):
        take_steps(Stepper(Undeclared(), EnvSettings(), 0), 6)


@pytest.mark.parametrize(
    ("info", "message"),
    [({}, "is missing"), ({"action_mask": np.array([-np.inf, 0, 0])}, "0 or 1")],
)
def test_a_truncating_step_needs_a_sound_mask_since_the_target_uses_it(info, message):
    class Careless(Masked):
        def step(self, action):
            return *super().step(action)[:4], info

    with pytest.raises(ValueError, match=message):
        vector("Disabled", lambda: Careless(1)).step(np.array([10]))
