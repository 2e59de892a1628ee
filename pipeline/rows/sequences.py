"""Rows that are stretches of one episode, for agents with memory (Kapturowski et al. 2019)."""

import itertools
from collections.abc import Iterable

import numpy as np

from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.model.recurrent_state import STATE
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.rows.adder import EpisodeBuffer, EpisodeBuffers

Schema = dict[str, tuple[tuple[int, ...], str]]
"""The shape and dtype of each field of a row."""


class Sequences:
    """The adder of sequences. They overlap by half, and an episode's last is padded with zeros.

    Invariant: the burn-in fits into the overlap, so every step is learned from in some row.
    """

    def __init__(self, schema: Schema, burn_in: int, clip_rewards: bool = False) -> None:
        self._schema, self._burn_in, self._clip_rewards = schema, burn_in, clip_rewards
        (self._steps,), _ = schema["reward"]
        self._overlap = self._steps // 2
        self._buffers, self._ready = EpisodeBuffers(), list[Rows]()

    def __len__(self) -> int:
        return len(self._ready)

    def push(self, step: Step) -> None:
        """Takes a step, and makes a row for each instance whose sequence is full or has ended."""
        self._close(self._buffers.extend(step, self._steps))

    def cut_off(self) -> None:
        """Makes rows of the unfinished sequences, as a truncation would."""
        self._close(self._buffers.cut_off())

    def take(self) -> Rows | None:
        """Gives up the rows that are ready, or returns None if there are none."""
        parts, self._ready = self._ready, []
        return join(parts) if parts else None

    def _close(self, buffers: Iterable[EpisodeBuffer]) -> None:
        for buffer in buffers:
            # A buffer that holds only the overlap has no step that the row before it lacks.
            if not buffer.discarded or len(buffer) > self._overlap:
                self._ready.append(self._row_of(buffer))
            buffer.discard(self._steps - self._overlap)

    def _row_of(self, buffer: EpisodeBuffer) -> Rows:
        row = {name: np.zeros((1, *shape), dtype) for name, (shape, dtype) in self._schema.items()}
        rewards = buffer.rewards().clip(-1, 1) if self._clip_rewards else buffer.rewards()
        for name, values in (
            buffer.observations() | buffer.actions() | {"reward": rewards}
        ).items():
            row[name][0, : len(values)] = values
        if (state := buffer.steps[0].state) is not None:
            row[STATE][0] = state[buffer.instance]
        row["length"][0], row["terminated"][0] = len(buffer), buffer.terminated
        # An episode's first state is exact, so it needs no burn-in.
        row["burn_in"][0] = self._burn_in if buffer.discarded else 0
        return row


def overlapping_pieces(steps: Rows, sequence: int, piece_steps: int) -> tuple[Rows, Rows]:
    """Cuts long recorded episodes into pieces of about `piece_steps`, to be loaded side by side.

    The pieces overlap as sequences of `sequence` steps do, so they give the same rows as the whole
    episodes would. Returns the first piece of each episode, and all later pieces. A piece is marked
    as truncated at its end, unless its episode terminates there.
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
