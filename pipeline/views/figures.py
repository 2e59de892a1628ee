"""The figures by which a run, a group or a sweep is judged, worded once for every page."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from replayflow.pipeline.datasets.tables.env import TABLE_ENV
from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.envs.infos import SUCCESS_KEYS
from replayflow.pipeline.progress.events import Event, InfoSum, Interval, Result
from replayflow.pipeline.progress.numbers import (
    counted,
    number,
    percent_with_interval,
    with_interval,
)
from replayflow.pipeline.progress.verdicts import info_figure
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.views.text import harmless, one_line

_SHARE_LABELS = dict(zip(GAME_RESULTS, ("Games won", "Games drawn", "Games lost"), strict=True))
_SHARE_LABELS |= {key: f"Episodes with {key} at any step" for key in SUCCESS_KEYS}
"""The labels of the numbers in `info` that are shown as a share of the episodes."""


class Figure(NamedTuple):
    """A score, as a number to sort by and as text."""

    value: float
    text: str
    interval: str
    """Its 95% interval in brackets, or "" if it has none."""
    meaning: str
    """What it is a score of."""
    kind: str
    """A word for a table that has no room for the meaning, or "" if it is one policy's score."""

    @classmethod
    def of(
        cls, value: float | None, ci: Interval | None, meaning: str, kind: str = ""
    ) -> Self | None:
        text, _, ends = with_interval(value, ci).partition(" ")
        return None if value is None else cls(value, text, ends, meaning, kind)


def best_return(record: Record, event: Event) -> Figure | None:
    """What every page calls "Best return"."""
    result = event.result
    if record.sweep:
        is_final = event.best is not None and event.best.state == "finished"
        meaning = "the winner, on fresh seeds" if is_final else "the best trial so far"
    elif record.members:
        scores = [one.eval_return for one in event.all_results if one.eval_return is not None]
        meaning = "the mean over its runs"
        if event.ended and len(scores) > 1:
            ends = f"{number(min(scores))} to {number(max(scores))}"
            meaning = f"the mean of {len(scores)} runs, which range from {ends}"
        return Figure.of(event.best_score, event.best_return_ci, meaning, "mean")
    elif result and result.estimate:
        estimate = result.estimate
        return Figure.of(
            estimate.estimate, estimate.estimate_ci, "estimated from recorded episodes", "estimate"
        )
    elif result and result.state == "finished" and result.eval_episodes:
        meaning = f"the best weights, over {counted(result.eval_episodes, 'episode')}"
    else:
        meaning = "the best weights so far, on the episodes that chose them"
    return Figure.of(event.best_score, event.best_return_ci, meaning)


def eval_return(record: Record, event: Event) -> Figure | None:
    """What every page calls "Eval return". A sweep has none, since its trials differ."""
    words = (
        ("the mean of its runs' latest evaluations", "mean")
        if record.members
        else ("the latest evaluation", "")
    )
    return None if record.sweep else Figure.of(event.eval_return, event.eval_return_ci, *words)


def judged_results(record: Record, event: Event) -> list[Result]:
    """The results that "Best return" is of. A sweep's are its winner's, on fresh seeds."""
    fresh = event.best.runs if event.best else []
    return [one for one in event.all_results if not record.sweep or one.run in fresh]


def environment(record: Record) -> str:
    """The environment's name. The settings of a sweep over it hold only the first of several."""
    if record.config.env.id == TABLE_ENV:
        return "a table of logs"
    is_searched = record.sweep is not None and "env.id" in record.sweep.over
    return "several, searched" if is_searched else harmless(record.config.env.id)


class Scorecard(NamedTuple):
    """A table of one policy's scores, beside those of its baseline on the same episodes."""

    title: str
    headings: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, record: Record, event: Event) -> Self | None:
        """The card of a run's best policy once that is scored, and else of its last evaluation."""
        result = event.result
        is_best = result is not None and bool(result.eval_episodes)
        source = result if result and is_best else event
        if record.members or source.eval_return is None:
            return None
        ours, theirs, limits = source.eval_info, source.baseline_info, record.config.eval.limits
        rows = [
            [
                "Return",
                with_interval(source.eval_return, source.eval_return_ci),
                with_interval(source.baseline_return, source.baseline_return_ci),
                "",
            ]
        ]
        for name in dict.fromkeys([*filter(ours.get, _SHARE_LABELS), *limits, *ours]):
            label = _SHARE_LABELS.get(name) or f"{one_line(name)}, summed over an episode"
            limit = number(limits[name]) if name in limits else ""
            rows.append([label, _sum(name, ours), _sum(name, theirs), limit])
        shown = [True, True, source.baseline_return is not None, bool(limits)]
        headings, *rows = (
            [cell for cell, is_shown in zip(row, shown, strict=True) if is_shown]
            for row in (["", "Policy (95% interval)", "Baseline", "Limit"], *rows)
        )
        return cls("The best policy" if is_best else "The latest evaluation", headings, rows)


def _sum(name: str, info: Mapping[str, InfoSum]) -> str:
    if (sums := info.get(name)) is None:
        return "-"
    return (
        percent_with_interval(sums.share, sums.share_ci)
        if name in _SHARE_LABELS
        else info_figure(sums)
    )
