"""n-step transitions, and the steps that they are made of under each autoreset mode."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from replayflow.pipeline.envs.infos import Outcome
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.replay.schema import join
from replayflow.pipeline.rows.n_step import NStep
from tests.support.simulators.basic import Counting, Masked


def vector(mode, *makers):
    return Stepper(SyncVectorEnv(makers, autoreset_mode=mode), ["aux"], seed=0)


def rows_of(stepper, steps, n_step=3, flush_every=1000):
    """Takes `steps` real steps, and returns each row as (obs, return, next_obs, discount)."""
    adder, parts, done = NStep(0.5, n_step), [], 0
    while done < steps:
        step = stepper.step(np.zeros(stepper.num_envs, int))
        adder.push(step)
        done += step.valid[0]
        if done % flush_every == 0:
            parts.append(adder.take())
    adder.cut_off()
    rows = join([part for part in [*parts, adder.take()] if part])
    columns = (rows["obs"][:, 0], rows["reward"], rows["next_obs"][:, 0], rows["discount"])
    return list(zip(*(column.tolist() for column in columns), strict=True))


TRUNCATED = [(0, 3, 3, 0.125), (1, 4, 3, 0.25), (2, 4, 3, 0.5)]


def test_a_truncated_episode_keeps_its_discount():
    assert rows_of(vector("Disabled", Counting), 3) == TRUNCATED


def test_a_terminated_episode_has_discount_0():
    rows = rows_of(vector("Disabled", lambda: Counting(terminates=True)), 3)
    assert rows == [(0, 3, 3, 0), (1, 4, 3, 0), (2, 4, 3, 0)]


@pytest.mark.parametrize("flush_every", [1, 2, 4, 5])
def test_any_flush_size_gives_the_same_rows(flush_every):
    assert rows_of(vector("Disabled", Counting), 9, flush_every=flush_every) == TRUNCATED * 3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_rows(mode):
    assert rows_of(vector(mode, Counting), 9) == TRUNCATED * 3


@settings(max_examples=40)
@given(
    mode=st.sampled_from(AutoresetMode),
    episodes=st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=3),
    n_step=st.integers(1, 5),
)
def test_every_row_agrees_with_the_plain_definition(mode, episodes, n_step):
    makers = [lambda spec=spec: Counting(*spec) for spec in episodes]
    stepper, adder, expected = vector(mode, *makers), NStep(0.5, n_step), []
    taken = np.zeros(len(episodes), int)
    for _ in range(14):
        adder.push(step := stepper.step(np.zeros(len(episodes), int)))
        taken += step.valid
    adder.cut_off()
    for (length, terminates), count in zip(episodes, taken, strict=True):
        for index in range(count):
            start = index % length
            k = min(n_step, length - start, count - index)
            discount = 0 if terminates and start + k == length else 0.5**k
            expected.append((start, k * 2.0**start, start + k, discount))
    rows = adder.take()
    got = zip(
        rows["obs"][:, 0], rows["reward"], rows["next_obs"][:, 0], rows["discount"], strict=True
    )
    assert list(got) == expected


class Forgetful(gymnasium.vector.VectorWrapper):
    def step(self, actions):
        return *self.env.step(actions)[:4], {}


def test_same_step_autoreset_without_a_final_observation_is_refused():
    stepper = Stepper(Forgetful(SyncVectorEnv([Counting], autoreset_mode="SameStep")), [], 0)
    with pytest.raises(ValueError, match="no final observation"):
        rows_of(stepper, 3)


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
    assert ended == [{}, {}, {0: (7, 3, Outcome.TIMEOUT)}]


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
        rows_of(Stepper(Undeclared(), [], 0), 6)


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
