"""Which rules of the table of defaults apply to a run, and which values they may replace."""

import numpy as np
import pytest
from gymnasium import spaces

from replayflow.pipeline.config import Config, Source
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.prepare.inheritance import as_parent
from replayflow.pipeline.prepare.resolve import resolve
from replayflow.pipeline.prepare.situation import Facts, Supply
from replayflow.pipeline.spaces.spaces import Spaces


def facts_of(observation_space, *supplies):
    return Facts(EnvFacts(spaces=Spaces.of(observation_space, spaces.Discrete(2))), supplies)


VECTOR = spaces.Box(-1, 1, (3,))
SCREEN = spaces.Box(0, 255, (4, 84, 84), np.uint8)


def resolved(settings, facts, parent=None):
    return resolve(Config.load(env="Any-v0", set=settings), facts, parent)


def parent_with(settings):
    return as_parent(resolved(settings, facts_of(VECTOR)).config, Source.SIMULATOR, 3000, 250)


@pytest.mark.parametrize("preset", ["fast", "thrifty"])
def test_a_preset_gives_no_argument_to_the_users_own_agent(preset):
    built_in = resolved({"preset": preset}, facts_of(SCREEN)).config
    assert (built_in.learn.batch_size, built_in.agent.kwargs["target_rate"]) == (64, 0.02)
    settings = {"preset": preset, "agent.kind": "own.py:Agent", "agent.kwargs.numAtoms": 5}
    own, origins = resolved(settings, facts_of(SCREEN))
    assert (own.learn.batch_size, own.agent.kwargs) == (32, {"numAtoms": 5})
    assert origins["agent.kwargs.numAtoms"] == "given"


def test_imitating_recorded_choices_is_uniform_whatever_the_parent_did():
    offline = {"collect.collectors": 0, "learner_steps": 500, "preload": "data.npz"}
    settings = {"from_run": "parent", "fresh_replay": True, **offline}
    episodes, parent = facts_of(VECTOR, Supply(5000, episodes=10)), parent_with({})
    assert parent.config.replay.priority
    assert not resolved(settings, episodes, parent).config.replay.priority
    assert resolved(settings | {"replay.priority": True}, episodes, parent).config.replay.priority


def test_a_capacity_in_sequences_is_inherited_however_small():
    parent = parent_with({"agent.memory": 8, "replay.capacity": 500})
    assert resolved({"from_run": "parent"}, facts_of(VECTOR), parent).config.replay.capacity == 500


OFFLINE = {"collect.collectors": 0, "learner_steps": 500, "preload": "data.npz"}


@pytest.mark.parametrize(
    ("settings", "cores", "is_local", "threads"),
    [
        ({}, 2, False, 1),
        ({}, 2, True, 2),
        (OFFLINE, 2, False, 2),
        ({}, 0, True, 1),  # More runs at a time than there are cores.
        ({}, 5, False, 3),
        ({"collect.collectors": 2}, 5, False, 2),
        ({"collect.collectors": 9}, 5, False, 1),
        ({"collect.collectors": 9, "collect.pool": "farm"}, 4, False, 3),
        ({}, 64, False, 4),
        ({"learn.batch_size": 1024}, 64, False, 16),
        ({"learn.batch_size": 32}, 64, False, 1),
        ({"learn.pool": "large"}, 64, False, 1),
        ({"learn.backend": "torch"}, 64, True, 1),
        ({"learn.device": "auto"}, 64, True, 4),
        ({"learn.device": "cuda"}, 64, True, 1),
        ({"learn.threads": 7}, 2, False, 7),
    ],
)
def test_the_learner_takes_the_cores_that_the_other_roles_leave(settings, cores, is_local, threads):
    facts = facts_of(VECTOR)._replace(cores=cores, is_local=is_local)
    assert resolved(settings, facts).config.learn.threads == threads


@pytest.mark.parametrize(
    ("limits", "steps", "n_step"),
    [
        ({}, "run", 3),
        ({"steps": 500_000}, "run", 1),
        ({"steps": 500_000, "target_return": 1}, 60_000, 3),
        ({"steps": 500_000, "max_time": 60}, 60_000, 3),
        ({"steps": 500_000, "learner_steps": 60}, 60_000, 3),
        (OFFLINE | {"learner_steps": 500_000}, "run", 3),
    ],
)
def test_only_a_run_of_known_length_gets_defaults_for_that_length(limits, steps, n_step):
    config = resolved(limits, facts_of(VECTOR)).config
    assert (config.learn.lr.steps, config.agent.n_step) == (steps, n_step)


def test_recent_rows_are_preferred_unless_the_old_ones_are_recorded_data():
    assert resolved({}, facts_of(VECTOR)).config.replay.recency == 1
    assert (
        resolved({"preload": "data.npz", "steps": 9}, facts_of(VECTOR)).config.replay.recency == 0
    )


def test_the_target_entropy_falls_unless_it_is_given():
    facts = Facts(EnvFacts(spaces=Spaces.of(VECTOR, VECTOR)))
    assert resolved({}, facts).config.agent.kwargs["entropy_fall"] == 6
    given = resolved({"agent.kwargs.target_entropy": -1}, facts).config.agent.kwargs
    assert (given["target_entropy"], given["entropy_fall"]) == (-1, 0)
