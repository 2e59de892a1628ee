"""Rows that are stretches of one episode, for agents with memory (Kapturowski et al. 2019)."""

from collections.abc import Iterable

import numpy as np

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.stepping import Step
from replayflow.pipeline.model.recurrent_state import STATE, state_width
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.rows.episode_buffers import EpisodeBuffer, EpisodeBuffers
from replayflow.pipeline.spaces.spaces import Spaces

Schema = dict[str, tuple[tuple[int, ...], str]]


def sequence_schema(config: Config, spaces: Spaces) -> Schema:
    """Each observation stands once, so there is one more of them than there are steps."""
    steps = config.replay.sequence or 0
    return {
        **{part.name: ((steps + 1, *part.shape), part.dtype) for part in spaces.parts},
        **{part.name: ((steps, *part.shape), part.dtype) for part in spaces.actions.parts},
        "reward": ((steps,), "float32"),
        STATE: ((state_width(config.agent.memory, spaces.actions),), "float32"),
        "length": ((), "int32"),
        "burn_in": ((), "int32"),
        "terminated": ((), "bool"),
    }


class Sequences:
    """Rows overlap by half, and an episode's last one is padded with zeros.

    Invariant: the burn-in fits into the overlap, so every step is learned from in some row.
    """

    def __init__(self, schema: Schema, burn_in: int, clip_rewards: bool = False) -> None:
        self._schema, self._burn_in, self._clip_rewards = schema, burn_in, clip_rewards
        (self._steps,), _ = schema["reward"]
        self._overlap = self._steps // 2
        self._trails, self._ready = EpisodeBuffers(), list[Rows]()

    def __len__(self) -> int:
        return len(self._ready)

    def push(self, step: Step) -> None:
        self._close(self._trails.extend(step, self._steps))

    def cut_off(self) -> None:
        self._close(self._trails.cut_off())

    def take(self) -> Rows | None:
        parts, self._ready = self._ready, []
        return join(parts) if parts else None

    def _close(self, trails: Iterable[EpisodeBuffer]) -> None:
        for trail in trails:
            if not trail.forgotten or len(trail) > self._overlap:  # Else the last row has it all.
                self._ready.append(self._row_of(trail))
            trail.forget(self._steps - self._overlap)

    def _row_of(self, trail: EpisodeBuffer) -> Rows:
        row = {name: np.zeros((1, *shape), dtype) for name, (shape, dtype) in self._schema.items()}
        rewards = trail.rewards().clip(-1, 1) if self._clip_rewards else trail.rewards()
        for name, values in (trail.observations() | trail.actions() | {"reward": rewards}).items():
            row[name][0, : len(values)] = values
        if (state := trail.steps[0].state) is not None:
            row[STATE][0] = state[trail.instance]
        row["length"][0], row["terminated"][0] = len(trail), trail.terminated
        # An episode's first state is exact, so it needs no warming up.
        row["burn_in"][0] = self._burn_in if trail.forgotten else 0
        return row
