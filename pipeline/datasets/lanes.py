"""Turns recorded episodes into rows, by playing them to an adder as a vector environment would.

A block of episodes is cut into lanes. A lane is a series of consecutive steps, and the lanes are
played side by side, each as one instance.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.datasets.dataset import INFO
from replayflow.pipeline.envs.infos import OutcomeReader
from replayflow.pipeline.envs.steps import Episode, Step
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.record import Record

Indices = NDArray[np.intp]

KEEP_INFOS = (
    "Record them with Minari's DataCollector(env, record_infos=True), or set replay.hindsight=0."
)
"""The advice for data that lacks the `info` which a goal's functions read."""
_MOST_LANES = 256
_STEPS_BETWEEN_TAKES = 4096


class _RecordedInfo(dict[str, Any]):
    """A step's `info` that notes in `missed` the keys which are looked for in vain.

    A goal's function that falls back on a default would give other rewards than it does live.
    """

    def __init__(self, info: Mapping[str, Any], missed: set[str]) -> None:
        super().__init__(info)
        self._missed = missed

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecordedInfo, (dict(self), self._missed)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __contains__(self, key: object) -> bool:
        if not (is_there := super().__contains__(key)):
            self._missed.add(str(key))
        return is_there


def rows_of(steps: Rows, record: Record, adder: Adder, missed: set[str]) -> Iterator[Rows]:
    """The rows that `adder` makes of a block of whole episodes.

    `missed` gains the keys that the goal's functions look for in an `info` that lacks them.
    """
    for piece, overwritten in row_kind(record.config).recorded_pieces(steps):
        for rows in _pushed(piece, record, adder, missed):
            yield rows | {name: np.full_like(rows[name], v) for name, v in overwritten.items()}


def _pushed(steps: Rows, record: Record, adder: Adder, missed: set[str]) -> Iterator[Rows]:
    """Pushes the steps to `adder`, and takes its rows every so often, to bound their memory."""
    for count, step in enumerate(_side_by_side(steps, record, missed), 1):
        adder.push(step)
        if count % _STEPS_BETWEEN_TAKES == 0 and (rows := adder.take()) is not None:
            yield rows
    adder.cut_off()
    if (rows := adder.take()) is not None:
        yield rows


def _side_by_side(steps: Rows, record: Record, missed: set[str]) -> Iterator[Step]:
    """Gives the block as the steps of many instances, one for each lane.

    That is quicker, since a push costs about as much for many instances as for one. A lane that
    stops inside an episode goes on for a few steps that are not `valid`. Those complete its n-step
    returns, and begin no row.
    """
    spaces, config, kind = record.spaces, record.config, row_kind(record.config)
    reward = steps["reward"].astype(np.float64)
    lasts = np.flatnonzero(steps["terminated"] | steps["truncated"])
    firsts = np.append(0, lasts[:-1] + 1)
    lengths, returns = lasts + 1 - firsts, np.add.reduceat(reward, firsts)
    infos = steps.get(INFO, np.full(len(reward), {}))
    outcomes = OutcomeReader()
    episodes = {
        last: Episode(total, length, outcomes.read(0, infos[last], None, steps["terminated"][last]))
        for last, total, length in zip(
            lasts.tolist(), returns.tolist(), lengths.tolist(), strict=True
        )
    }
    starts, stops = _lanes(firsts, lengths, kind.lane_steps)
    episode_stops = lasts[np.searchsorted(lasts, stops - 1)] + 1
    reaches = np.minimum(stops + config.agent.n_step - 1, episode_stops)
    for offset in range((reaches - starts).max()):
        goes_on, rows = starts + offset < reaches, np.minimum(starts + offset, reaches - 1)
        terminated, truncated = (steps[end][rows] & goes_on for end in ("terminated", "truncated"))
        yield Step(
            obs={part.name: steps[part.name][rows] for part in spaces.parts},
            action={part.name: steps[part.name][rows] for part in spaces.actions.parts},
            reward=reward[rows] * goes_on,
            next_obs={part.name: steps[f"next_{part.name}"][rows] for part in spaces.parts},
            terminated=terminated,
            truncated=truncated,
            valid=starts + offset < stops,
            info={},
            infos=[_RecordedInfo(info, missed) for info in infos[rows]] if kind.relabels else None,
            episodes={int(i): episodes[rows[i]] for i in np.flatnonzero(terminated | truncated)},
        )


def _lanes(firsts: Indices, lengths: Indices, piece: int | None) -> tuple[Indices, Indices]:
    """The starts and stops of lanes of about equal length, given the episodes' starts and lengths.

    A lane is cut between episodes, or with `piece` after any multiple of that many steps of one.
    """
    count = int(lengths.sum())
    places = np.arange(count) - firsts.repeat(lengths)
    cuts = np.flatnonzero(places % (piece or count) == 0)
    span = max(np.diff(cuts, append=count).max(), count // _MOST_LANES)
    starts = cuts[np.unique(cuts // span, return_index=True)[1]]
    return starts, np.append(starts[1:], count)
