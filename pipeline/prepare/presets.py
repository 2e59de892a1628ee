"""What each preset sets, for each kind of learning. docs/presets.md has the reasons."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from replayflow.pipeline.agents.arguments import ARGUMENTS
from replayflow.pipeline.config import Config, limits
from replayflow.pipeline.spaces.spaces import Spaces

Values = Mapping[str, Any]


class _Layer(NamedTuple):
    fast: Values
    thrifty: Values
    """Laid over `fast`."""


_CHOICES = _Layer(
    fast={},
    thrifty={"collect.num_envs": 4, "learn.samples_per_insert": 64, "eval.every": 1000},
)
# An actor learns only from its critics, so each row needs more updates.
_AMOUNTS = _Layer(
    fast={
        "collect.num_envs": 8,
        "learn.batch_size": 128,
        "learn.samples_per_insert": 32,
        "eval.every": 1000,
    },
    thrifty={"learn.samples_per_insert": 128},
)
_BUILT_IN = _Layer(
    fast={
        "learn.lr": {"start": 2e-3, "end": 3e-4, "steps": 400_000},
        # A narrow loss would all but ignore the rare large error of a fall.
        "agent.kwargs.huber_width": 100.0,
        # With more, the networks learn by heart the rows in which chance was unkind.
        "replay.alpha": 0.3,
    },
    thrifty={
        "learn.lr": {"start": 2e-3, "end": 3e-4, "steps": 100_000},
        "agent.kwargs.target_rate": 0.05,
    },
)
_DQN = _Layer(fast={"learn.lr": {"start": 2e-3, "end": 5e-4, "steps": 60_000}}, thrifty={})
_SAC = _Layer(
    fast={
        "agent.n_step": 1,
        "agent.kwargs.target_rate": 0.1,
        "agent.kwargs.actor_every": 2,
        "agent.kwargs.pessimism": 0.7,
    },
    # With an update at every step, quick targets and a high rate undo what has been learned.
    thrifty={
        "agent.n_step": 2,
        "agent.kwargs.target_rate": 0.02,
        "learn.lr": {"start": 1e-3, "end": 3e-4, "steps": 200_000},
    },
)
# A return of several steps would hold detours that ignored a relabelled goal.
_HINDSIGHT = _Layer(fast={"agent.n_step": 1}, thrifty={})
# Each step also gives several rows, for which DQN has too few updates.
_HINDSIGHT_CHOICES = _Layer(
    fast={"agent.gamma": 0.95, "learn.samples_per_insert": 64},
    thrifty={"learn.samples_per_insert": 256},
)
# Filters learn from every place in a grid at once, so that fewer samples do.
_GRID = _Layer(
    fast={
        "agent.hidden": (128,),
        "agent.n_step": 5,
        "learn.batch_size": 128,
        "learn.lr": {"start": 1e-3, "end": 1e-4, "steps": 1_000_000},
        "learn.samples_per_insert": 8,
        "replay.alpha": 0.2,
    },
    thrifty={"learn.samples_per_insert": 32},
)
_LEAST_FILTERS = 8
# A sample costs hundreds of times as much through the large convolutions.
_LARGE_IMAGES = _Layer(
    fast={
        "learn.batch_size": 32,
        "learn.lr": 1e-4,
        "learn.samples_per_insert": 2,
        "eval.every": 100_000,
        # Small batches give noisy updates, which a fast target would follow.
        "agent.kwargs.target_rate": 0.02,
    },
    thrifty={"learn.samples_per_insert": 8, "eval.every": 25_000},
)


def preset_values(config: Config, kind: str, spaces: Spaces, relabels: bool) -> dict[str, Any]:
    """By dotted key. The rest keep the defaults that `Config` states."""
    actions, values = spaces.actions, dict[str, Any]()
    has_filters = kind == "dqn" and _suits_filters(config, spaces)
    for layer, applies in (
        (_CHOICES, actions.discrete),
        (_AMOUNTS, not actions.discrete),
        (_BUILT_IN, kind in ARGUMENTS),
        (_DQN, kind == "dqn"),
        (_GRID, has_filters),
        (_SAC, kind == "sac"),
        (_HINDSIGHT, relabels),
        (_HINDSIGHT_CHOICES, relabels and actions.discrete),
        (_LARGE_IMAGES, any(part.is_large_image for part in spaces.inputs)),
    ):
        if applies:
            values |= {**layer.fast, **(layer.thrifty if config.preset == "thrifty" else {})}
    if kind == "sac" and actions.continuous_size:
        values |= _sac_exploration(config, spaces)
    if has_filters:
        values["agent.filters"] = max(_LEAST_FILTERS, *(grid.planes for grid in spaces.grids))
    return values


def _suits_filters(config: Config, spaces: Spaces) -> bool:
    agent = config.agent
    is_declined = config.gives("agent.filters") and not agent.filters
    return bool(spaces.grids) and not (agent.network or agent.memory or is_declined)


def _sac_exploration(config: Config, spaces: Spaces) -> dict[str, Any]:
    """The more amounts an action has, the more poor gaits there are to settle on too soon."""
    amounts = spaces.actions.continuous_size
    # A short run, or a small replay, keeps room to learn.
    room = min(config.replay.capacity, max((config.steps or limits.STEPS) // 4, 1000))
    values = {
        "agent.kwargs.target_entropy": -amounts / 2,
        "agent.kwargs.temperature": min(amounts, 6) / 20,
    }
    if not config.copies_rows:
        values["learn.start_rows"] = min(500 * min(amounts, 6), room)
    # Its policy is noise enough, but only on the amounts.
    return values if spaces.actions.choices else values | {"collect.exploration": 0}
