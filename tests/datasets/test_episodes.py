"""Recorded episodes become the rows that a collector would have made."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replayflow import Config, ExternalEnv
from replayflow.pipeline.prepare.create import no_meter
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.preload import Preload
from replayflow.pipeline.replay import scanning
from replayflow.pipeline.replay.schema import join
from replayflow.pipeline.rows.n_step import NStep
from tests.support.simulators.basic import Counting
from tests.support.simulators.goals import SPACE, at_goal

FLAT = ("action", "reward", "terminated", "episode")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("episodes") / "steps.npz"


@pytest.fixture(scope="module")
def record(file):
    return plan(
        Config.load(env=Counting, preload=file, agent={"gamma": 0.5, "n_step": 3}), "", True
    )


def steps_of(episodes):
    """Step i goes from i to i + 1 and earns i, so only the marks tell episodes apart."""
    lengths = [length for length, _ in episodes]
    index, lasts = np.arange(sum(lengths)), np.cumsum(lengths) - 1
    terminated = np.isin(index, lasts[[terminates for _, terminates in episodes]])
    return {
        "obs": index,
        "action": index % 2,
        "reward": index,
        "next_obs": index + 1,
        "terminated": terminated,
        "episode": np.repeat(np.arange(len(episodes)), lengths),
    }


def loaded(record):
    return join([rows for rows, _ in Preload(record).rows(no_meter)])


def by_obs(rows):
    order = rows["obs"].reshape(len(rows["obs"]), -1)[:, 0].argsort()
    return {name: values[order].tolist() for name, values in rows.items()}


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=12),
    st.sampled_from([1, 200, 10**6]),
)
def test_returns_stay_within_episodes_wherever_blocks_end(record, file, episodes, block_bytes):
    np.savez(file, **steps_of(episodes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "_BLOCK_BYTES", block_bytes)
        rows = loaded(record)
    expected, first = [], 0
    for length, terminates in episodes:
        for step in range(first, end := first + length):
            to = min(step + 3, end)
            reward = sum(i * 0.5 ** (i - step) for i in range(step, to))
            expected.append(
                (step, reward, to, 0 if terminates and to == end else 0.5 ** (to - step))
            )
        first = end
    columns = (rows[name].ravel().tolist() for name in ("obs", "reward", "next_obs", "discount"))
    assert list(zip(*columns, strict=True)) == expected


def test_steps_out_of_order_give_no_false_returns(record, file):
    np.savez(file, **{name: values[::-1] for name, values in steps_of([(6, True)]).items()})
    with pytest.warns(UserWarning, match="in order"):
        rows = loaded(record)
    assert rows["reward"].tolist() == [5, 4, 3, 2, 1, 0]
    assert rows["discount"].tolist() == [0, 0.5, 0.5, 0.5, 0.5, 0.5]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=2, max_size=8), st.randoms())
def test_any_interleaving_gives_the_rows_of_the_sorted_file(record, file, episodes, random):
    steps = steps_of(episodes)
    np.savez(file, **steps)
    expected, turns = loaded(record), steps["episode"].tolist()
    random.shuffle(turns)
    places = np.argsort(np.argsort(turns, kind="stable"))
    np.savez_compressed(file, **{name: values[places] for name, values in steps.items()})
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="error"):
        patch.setattr(scanning, "_BLOCK_BYTES", 200)
        rows = loaded(record)
    assert by_obs(rows) == by_obs(expected)


def test_the_instances_of_a_vector_environment_may_stand_for_its_episodes(record, file):
    steps = steps_of([(2, True), (4, True), (3, True), (3, False)])
    np.savez(file, **steps)
    expected, places = loaded(record), np.arange(12).reshape(2, 6).T.ravel()
    steps["episode"] = np.arange(12) // 6
    np.savez(file, **{name: values[places] for name, values in steps.items()})
    assert by_obs(loaded(record)) == by_obs(expected)


def test_a_bad_step_of_an_interleaved_file_is_named_by_its_row_there(record, file):
    changes = {"episode": [0, 1, 0, 1], "reward": [0, np.nan, 0, 0]}
    np.savez(file, **steps_of([(4, False)]) | changes)
    with pytest.raises(ValueError, match=r"reward is NaN in row 1 \(episode 1\)"):
        loaded(record)


def test_memory_refuses_episodes_that_fall_apart(file):
    np.savez(file, **{name: values[::-1] for name, values in steps_of([(9, True)]).items()})
    config = Config.load(env=Counting, preload=file, agent={"memory": 4})
    with pytest.raises(ValueError, match=r"agent\.memory.*next_obs of 7 steps"):
        Preload(plan(config, "", True)).check(no_meter)


@pytest.mark.parametrize("length", [200_000, 2001, 2002])
def test_a_long_episode_takes_no_more_pushes_than_short_ones(record, file, monkeypatch, length):
    np.savez(file, **steps_of([(length, True)]))
    pushes, push = [], NStep.push
    monkeypatch.setattr(NStep, "push", lambda *given: pushes.append(push(*given)))
    rows, step = loaded(record), np.arange(length)
    ahead = step[:, None] + np.arange(3)
    assert len(pushes) <= 1002
    assert np.array_equal(rows["obs"].ravel(), step)
    assert np.array_equal(rows["next_obs"].ravel(), np.minimum(step + 3, length))
    assert np.array_equal(rows["reward"], (ahead * (ahead < length)) @ [1, 0.5, 0.25])
    assert np.array_equal(rows["discount"], 0.125 * (step + 3 < length))


@pytest.mark.parametrize("sequence", [7, 8])
def test_episodes_in_pieces_give_the_sequences_of_whole_ones(file, monkeypatch, sequence):
    np.savez(file, **steps_of([(length, length % 2 == 0) for length in range(1, 50)]))
    settings = {"agent.memory": 4, "replay.sequence": sequence, "replay.burn_in": 2}
    record = plan(Config.load(env=Counting, preload=file, set=settings), "", True)
    whole = loaded(record)
    monkeypatch.setattr("replayflow.pipeline.rows.kinds._PIECE_STEPS", 10)
    assert by_obs(loaded(record)) == by_obs(whole)


def test_a_long_episode_is_relabelled_once_for_each_step(file):
    step = np.arange(2500)
    seen = {"observation": step, "achieved_goal": step, "desired_goal": 0 * step - 1}
    arrays = {f"obs.{key}": values[:-1] for key, values in seen.items()}
    arrays |= {f"next_obs.{key}": values[1:] for key, values in seen.items()}
    np.savez(file, **arrays, **dict.fromkeys(FLAT, np.zeros(2499)))
    env = ExternalEnv(SPACE, Counting.action_space, compute_reward=at_goal)
    settings = {"replay.hindsight": 2, "agent.n_step": 3, "learner_steps": 1, "data.held_out": 0}
    rows = loaded(plan(Config.load(env=env, preload=file, set=settings), "", True))
    assert np.bincount(rows["obs.observation"].ravel().astype(int)).tolist() == [3] * 2499


def test_an_action_that_rounding_took_past_its_bound_is_clipped(file):
    obs = np.zeros((3, 3))
    steps = dict.fromkeys(FLAT, np.zeros(3)) | {"obs": obs, "next_obs": obs}
    record = plan(Config.load(env="Pendulum-v1", preload=file), "", True)
    np.savez(file, **steps | {"action": [2.000001, -2.000001, 1.5]})
    assert loaded(record)["action"].ravel().tolist() == [2, -2, 1.5]
    np.savez(file, **steps | {"action": [0, 2.01, 0]})
    with pytest.raises(ValueError, match=r"action is 2\.0.* in row 1"):
        loaded(record)


def test_a_bad_step_is_named_with_its_episode(record, file):
    np.savez(file, **steps_of([(2, True), (3, False)]) | {"reward": [0, 0, 0, np.inf, 0]})
    with pytest.raises(ValueError, match=r"reward is inf in row 3 \(episode 1\)"):
        Preload(record).check(no_meter)
