"""From the replay to an update, nothing depends on units, on an outlier or on the priorities."""

import itertools
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from replayflow import ExternalEnv
from replayflow.pipeline.envs.seeding import seed_globals
from replayflow.pipeline.model.backends import build_model
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.learner import Learner
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import workers
from tests.support.models import QUANTILES
from tests.support.probes import stored_rows

OBSERVATION = spaces.Box(-np.inf, np.inf, (3,), np.float64)
CHOOSING = ExternalEnv(OBSERVATION, spaces.Discrete(2))
STEERING = ExternalEnv(OBSERVATION, spaces.Box(-1, 1, (1,)))
NUMBERS = itertools.count()


class Learned(NamedTuple):
    draws: np.ndarray
    """The number of each row that was drawn, in order."""
    weights: np.ndarray
    values: np.ndarray
    priorities: np.ndarray
    scales: np.ndarray
    """The unit of reward, then the observations' means and deviations."""


def recorded(env, seed, count=600):
    rng = np.random.default_rng(seed)
    obs, is_choice = rng.normal(size=(count, 3)), env is CHOOSING
    return {
        "obs": obs,
        "next_obs": 0.5 * obs + rng.normal(size=(count, 3)),
        "action": rng.integers(2, size=count) if is_choice else rng.uniform(-1, 1, (count, 1)),
        "reward": obs[:, 0] + rng.normal(size=count),
        "terminated": np.zeros(count, bool),
    }


@pytest.fixture
def learn(new_run, name, tmp_path):
    """Preloads rows, and has a learner make some updates from them."""

    def learn(env, rows, settings=(), updates=24):
        np.savez(tmp_path / "rows.npz", **rows)
        offline = {"collect.collectors": 0, "eval.episodes": 0, "learner_steps": updates}
        asked = {"preload": tmp_path / "rows.npz", "agent.offline": False, **offline}
        run = new_run(asked | dict(settings), env, f"{name}-{next(NUMBERS)}")
        model, table = (
            build_model(run.config, run.record.spaces),
            Table.open(run.store, run.name, 0),
        )
        seen, own = [], model.start_learning
        model.start_learning = lambda *given: seen.append(given) or own(*given)
        seed_globals(0)
        with closing(Learner(workers.claim_learner(run), table, model)) as learner:
            while learner.step() is not Activity.DONE:
                pass
        numbers = {value: number for number, value in enumerate(rows["next_obs"][:, 0])}
        drawn = np.concatenate([stack["next_obs"][..., 0] for stack, *_ in seen], None)
        steps = model.networks.preprocess.standardized.values()
        scales = [
            model.networks.reward_unit.size,
            *(one for s in steps for one in (s.mean, s.deviation)),
        ]
        return Learned(
            np.array([numbers[value] for value in drawn]),
            np.concatenate([weights for _, weights, *_ in seen], None),
            model.values(rows | {"action_mask": np.ones((len(rows["obs"]), 2), bool)}),
            stored_rows(run.store, run.name)["priority"],
            np.concatenate([one.numpy() for one in scales], None),
        )

    return learn


def assert_agree(ours, theirs, undo=lambda values: values):
    """Rounding can tip a draw over to the next row, which then changes the updates a little."""
    same = ours.draws == theirs.draws
    assert same.mean() > 0.95
    assert np.median(np.abs(ours.weights - theirs.weights)) < 0.01
    assert np.median(np.abs(undo(ours.values) - theirs.values)) < 0.02 * theirs.values.std()


POWERS = st.integers(-8, 8).map(lambda power: 10.0**power)
AGENTS = [
    (CHOOSING, {"learn.backend": "fused"}),
    (STEERING, {"agent.kind": "sac", "learn.backend": "fused"}),
    (STEERING, {"agent.kind": "td3", "learn.backend": "torch"}),
]


@pytest.mark.parametrize(("env", "agent"), AGENTS)
@settings(max_examples=6, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 999),
    obs_factors=st.tuples(POWERS, POWERS, POWERS),
    obs_shift=st.floats(-1e6, 1e6),
    reward_factor=POWERS,
    reward_shifts=st.sampled_from([(0, 0), (50, -300), (-100, 1000)]),
    outlier=st.none() | st.tuples(st.integers(0, 599), st.sampled_from([-1, 1]), POWERS),
)
def test_draws_and_updates_agree(
    learn, env, agent, seed, obs_factors, obs_shift, reward_factor, reward_shifts, outlier
):
    """A constant in the rewards stays in them until it dwarfs the rest, so two large ones are
    compared. An outlier is clipped, so it is compared with a larger one."""
    plain, (first_shift, second_shift) = recorded(env, seed), reward_shifts
    other = {name: values.copy() for name, values in plain.items()}
    for rows, growth in ((plain, 1), (other, 1e3)) if outlier else ():
        row, sign, size = outlier
        rows["reward"][row] = rows["obs"][row - 1, 1] = sign * max(size, 1e4) * growth
    plain["reward"] += first_shift
    other["reward"] = (other["reward"] + second_shift) * reward_factor
    other |= {name: (other[name] + obs_shift) * obs_factors for name in ("obs", "next_obs")}
    moved = (second_shift - first_shift) / (1 - np.float32(0.99))
    assert_agree(
        learn(env, other, agent),
        learn(env, plain, agent),
        lambda values: values / reward_factor - moved,
    )


@pytest.mark.parametrize("field", ["reward", "obs"])
def test_an_outlier_moves_no_scale_and_takes_few_draws(learn, field):
    rows = recorded(STEERING, 0)
    plain = learn(STEERING, rows, updates=200)
    rows[field][300] = 1e20
    spiked = learn(STEERING, rows, updates=200)
    assert spiked.scales == pytest.approx(plain.scales, abs=0.02, rel=0.02)
    assert (spiked.draws == 300).mean() < 0.1


def test_the_scales_do_not_depend_on_the_priorities(learn):
    rows = recorded(CHOOSING, 0, 6000)
    rows["reward"] **= 3
    uniform, greedy = (learn(CHOOSING, rows, {"replay.alpha": one}, 100) for one in (0, 1))
    assert np.abs(rows["reward"][greedy.draws]).mean() > 2 * np.abs(rows["reward"]).mean()
    assert uniform.scales.tolist() == greedy.scales.tolist()


@pytest.mark.parametrize("factor", [1e-5, 1, 1e5])
@pytest.mark.parametrize(
    ("asked", "has_priorities"),
    [({}, False), ({}, True), ({"agent.kind": QUANTILES}, False), ({"replay.shards": 3}, False)],
)
def test_recorded_rows_are_all_drawn_in_any_unit(learn, factor, asked, has_priorities):
    rows = recorded(CHOOSING, 0, 2000)
    rows["reward"] *= factor
    rows |= {"priority": np.resize([1.0, 2.0], 2000)} if has_priorities else {}
    # Uniform draws would reach 92% of the rows.
    assert len(set(learn(CHOOSING, rows, asked, 160).draws)) > 0.8 * 2000


def test_given_priorities_keep_their_ratios_in_the_errors_unit(learn):
    rows = recorded(CHOOSING, 0) | {"priority": np.resize([1e-3, 4e-3], 600)}
    learned = learn(CHOOSING, rows, updates=1)
    undrawn = np.setdiff1d(np.arange(600), learned.draws)
    ratios = learned.priorities[undrawn] / rows["priority"][undrawn]
    assert ratios == pytest.approx(ratios[0], rel=1e-4)
    assert 0.1 < learned.priorities[0] / np.median(learned.priorities[learned.draws]) < 10


def test_a_flag_that_the_sample_misses_is_not_ignored(learn):
    rows = recorded(CHOOSING, 0, 60_000)
    rows["obs"][:, 2] = np.arange(60_000) == 12_345
    assert learn(CHOOSING, rows, updates=1).scales[-1] == pytest.approx(0.1)


def test_a_rare_costly_chance_event_weighs_what_it_should(learn):
    """One step in 200 costs 100 and the rest earn 1, so the true value is 0.495."""
    rows = recorded(CHOOSING, 0, 4000)
    rows["obs"][:], rows["action"][:], rows["terminated"][:] = 0, 0, True
    rows["reward"] = np.where(np.arange(4000) % 200 == 0, -100.0, 1.0)
    value = partial(learn, CHOOSING, rows, updates=600)
    common = {"learn.batch_size": 256, "agent.imitation": 0, "agent.offline": True}
    assert value(common).values[0] == pytest.approx(0.495, abs=0.15)
    assert value(common | {"replay.beta": 0.4}).values[0] < 0
