"""Plays recorded episodes to an adder, as a vector environment would have."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.adders.adder import Adder
from pipeline.datasets.dataset import INFO
from pipeline.envs.infos import Outcomes
from pipeline.envs.spaces import Spaces
from pipeline.envs.stepping import Episode, Step
from pipeline.replay.schema import Rows

KEEP_INFOS = (
    "Record them with Minari's DataCollector(env, record_infos=True), as numbers or arrays at the "
    "top of `info`, or set replay.hindsight=0."
)
_MOST_LANES = 256
_STEPS_BETWEEN_TAKES = 4096


class _RecordedInfo(dict[str, Any]):
    """A goal's function that falls back on a default would give other rewards than it does live."""

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __contains__(self, key: object) -> bool:
        if not (is_there := super().__contains__(key)):
            warnings.warn(
                f"The environment's goal functions look for info[{key!r}], which the recorded "
                f"steps lack, so their relabelled rewards may be wrong. {KEEP_INFOS}",
                stacklevel=1,
            )
        return is_there


def rows_of(steps: Rows, spaces: Spaces, adder: Adder, with_infos: bool) -> Iterator[Rows]:
    """The rows that `adder` makes of a block of whole episodes."""
    for count, step in enumerate(_side_by_side(steps, spaces, with_infos), 1):
        adder.push(step)
        if count % _STEPS_BETWEEN_TAKES == 0 and (rows := adder.take()) is not None:
            yield rows
    adder.cut_off()
    if (rows := adder.take()) is not None:
        yield rows


def _side_by_side(steps: Rows, spaces: Spaces, with_infos: bool) -> Iterator[Step]:
    """A push costs about as much for many instances as for one. So the block is cut, between
    episodes, into lanes of like length, and each lane is an instance."""
    count, reward = len(steps["reward"]), steps["reward"].astype(np.float64)
    lasts = np.flatnonzero(steps["terminated"] | steps["truncated"])
    firsts = np.append(0, lasts[:-1] + 1)
    lengths, returns = lasts + 1 - firsts, np.add.reduceat(reward, firsts)
    infos = {k.removeprefix(INFO): values for k, values in steps.items() if k.startswith(INFO)}
    outcomes = Outcomes()
    episodes = {
        last: Episode(
            total, length, outcomes.read(0, _info(infos, last), None, steps["terminated"][last])
        )
        for last, total, length in zip(
            lasts.tolist(), returns.tolist(), lengths.tolist(), strict=True
        )
    }
    span = max(lengths.max(), count // _MOST_LANES)
    starts = firsts[np.unique(firsts // span, return_index=True)[1]]
    stops = np.append(starts[1:], count)
    for offset in range((stops - starts).max()):
        valid, rows = starts + offset < stops, np.minimum(starts + offset, stops - 1)
        terminated, truncated = steps["terminated"][rows] & valid, steps["truncated"][rows] & valid
        yield Step(
            obs={part.name: steps[part.name][rows] for part in spaces.parts},
            action={part.name: steps[part.name][rows] for part in spaces.actions.parts},
            reward=reward[rows] * valid,
            next_obs={part.name: steps[f"next_{part.name}"][rows] for part in spaces.parts},
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            info={},
            infos=[_RecordedInfo(_info(infos, row)) for row in rows] if with_infos else None,
            episodes={int(i): episodes[rows[i]] for i in np.flatnonzero(terminated | truncated)},
        )


def _info(infos: Rows, row: int) -> dict[str, Any]:
    return {key: values[row] for key, values in infos.items()}
