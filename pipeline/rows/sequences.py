"""Rows that are stretches of one episode, for agents with memory (Kapturowski et al. 2019)."""

import itertools
from collections.abc import Iterable

import numpy as np

from replayflow.pipeline.envs.stepping import Step
from replayflow.pipeline.model.recurrent_state import STATE
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.rows.episode_buffers import EpisodeBuffer, EpisodeBuffers

Schema = dict[str, tuple[tuple[int, ...], str]]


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


def overlapping_pieces(steps: Rows, sequence: int, piece_steps: int) -> tuple[Rows, Rows]:
    """Cuts long recorded episodes into pieces that overlap as sequences do, and so give the same.

    Returns each episode's first piece, and then all later ones, as truncated episodes.
    """
    overlap, stride = sequence // 2, sequence - sequence // 2
    piece = -(-piece_steps // stride) * stride
    stops = (np.flatnonzero(steps["terminated"] | steps["truncated"]) + 1).tolist()
    beginnings, continuations = list[range](), list[range]()
    for first, stop in zip([0, *stops], stops, strict=False):
        beginnings.append(range(first, min(first + piece + overlap, stop)))
        later = range(first + piece, stop - overlap, piece)
        continuations += (range(start, min(start + piece + overlap, stop)) for start in later)

    def block(pieces: list[range]) -> Rows:
        places = np.fromiter(itertools.chain.from_iterable(pieces), np.intp)
        rows = {name: values[places] for name, values in steps.items()}
        lasts = np.cumsum(list(map(len, pieces)), dtype=np.intp) - 1
        rows["truncated"][lasts] = ~rows["terminated"][lasts]
        return rows

    return block(beginnings), block(continuations)
