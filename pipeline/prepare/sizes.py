"""Refuses a built-in agent that memory or Redis could not hold, without building it.

Each size is a lower bound, so no run that would have worked is refused.
"""

import itertools
from typing import NamedTuple

from replayflow.pipeline.agents.kinds import BuiltInKind, agent_kind
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.services.memory import machine_bytes, process_bytes
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.store.connection import Store

_FLOAT_BYTES = 4


class NetworkSizes(NamedTuple):
    """The sizes of an agent's networks, in bytes."""

    trained: int
    """The networks that have an optimizer."""
    weights: int
    """What is published to the other roles: the trained networks and their targets."""

    @property
    def optimizer(self) -> int:
        """The size of Adam's state, which has two moments for each trained weight."""
        return 2 * self.trained


def network_sizes(config: Config, spaces: Spaces) -> NetworkSizes:
    """Sums the dense and recurrent layers. Encoders are left out, and a user's agent counts 0."""
    parts = () if config.agent.network else spaces.seen
    features = sum(part.features(config.agent.filters) for part in parts)
    actions = spaces.actions.size
    memory = config.agent.memory
    recurrent = _FLOAT_BYTES * 4 * memory * (features + memory)
    features += memory

    def dense(inputs: int, outputs: int) -> int:
        widths = (inputs, *config.agent.hidden, outputs)
        return _FLOAT_BYTES * sum(a * b + b for a, b in itertools.pairwise(widths))

    kind, trained, targets = agent_kind(config), 0, 0
    if isinstance(kind, BuiltInKind):
        trained, targets = kind.network_sizes(
            dense(features, actions), dense(features + actions, 1)
        )
    return NetworkSizes(trained + recurrent, trained + recurrent + targets)


def check_memory(config: Config, spaces: Spaces) -> None:
    """Refuses networks that the roles on this machine could not hold."""
    sizes = network_sizes(config, spaces)
    if not sizes.trained:
        return
    checkpoint = sizes.weights + sizes.optimizer
    maps = sum(grid.features(config.agent.filters) for grid in spaces.grids)
    activations = _FLOAT_BYTES * config.learn.batch_size * (maps + sum(config.agent.hidden))
    # A checkpoint is copied twice on its way to Redis.
    on_cpu = checkpoint + max(2 * checkpoint, sizes.trained + activations)
    learner = 0 if config.learn.pool else on_cpu if config.learn.device == "cpu" else 2 * checkpoint
    others = 0 if config.collect.pool else config.collect.collectors
    for needed, limit, whose in (
        (learner + others * sizes.weights, machine_bytes(), "this machine allows"),
        (learner, process_bytes(), "`ulimit` allows a process"),
    ):
        if needed > limit:
            raise InputError(
                f"{_layers(config)} makes networks of "
                f"{_gigabytes(sizes.weights)}. Training them in batches of "
                f"{config.learn.batch_size:,} takes at least {_gigabytes(needed)} of memory, but "
                f"{whose} {_gigabytes(limit)}. Use narrower layers, or more memory."
            )


def check_checkpoint_fits(store: Store, config: Config, spaces: Spaces) -> None:
    """Refuses networks whose checkpoint is larger than a value that Redis takes."""
    sizes = network_sizes(config, spaces)
    if sizes.trained:
        what = f"the weights or the optimizer of {_layers(config)}, a value"
        store.require_value_fits(max(sizes.weights, sizes.optimizer), what)


def _layers(config: Config) -> str:
    filters = f" behind agent.filters {config.agent.filters}" if config.agent.filters else ""
    return f"agent.hidden {list(config.agent.hidden)}{filters}"


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"
