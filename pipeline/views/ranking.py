"""Ranks a sweep's trials in a table, and sets their scores against each searched setting."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import JsonValue

from replayflow.pipeline.config.sweeps import Axis
from replayflow.pipeline.progress.events import Trial, Winner
from replayflow.pipeline.progress.numbers import with_interval
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.trials import as_they_stand, ranked
from replayflow.pipeline.views.differences import searched_value
from replayflow.pipeline.views.failures import Failure
from replayflow.pipeline.views.text import harmless

_LABEL_CHARACTERS = 30
"""The room for all the labels under a scatter plot together."""


class Point(NamedTuple):
    """One trial in a scatter plot: its value of the setting, and its score."""

    x: float
    score: float
    run: str
    is_finished: bool


class Scatter(NamedTuple):
    """The trials' scores against the setting `key`."""

    key: str
    points: list[Point]
    logarithmic: bool
    labels: list[str] | None
    """The labels of a setting that was searched over a list, which are plotted at 0, 1, and so on.
    It is None for a range."""
    legend: list[str]
    """What each label stands for, if the values were too long to be their own labels."""


class Ranking(NamedTuple):
    """All that a report or the dashboard shows about a sweep's trials."""

    headings: list[str]
    rows: list[list[str]]
    """A row for each trial, with the best first. Each begins with the name of the trial's run."""
    runs: dict[str, list[str]]
    """For that name, the runs of all the trial's seeds, and for the winner its fresh ones too."""
    scatters: list[Scatter]
    verdict: str

    @classmethod
    def read(cls, run: Run) -> Self | None:
        """Reads the ranking of the sweep `run` as it stands, or returns None if it is no sweep."""
        if run.record.sweep is None:
            return None
        trials, winner = as_they_stand(run)
        scatters = [_scatter(key, axis, trials) for key, axis in run.record.sweep.over.items()]
        headings, *rows = trial_table(trials)
        runs = {trial.run: runs_of(trial, winner) for trial in trials}
        return cls(headings, rows, runs, scatters, verdict(winner, trials))


def runs_of(trial: Trial, winner: Winner | None) -> list[str]:
    """The runs of a trial's seeds, followed by those on fresh seeds if it is the winner."""
    return [*trial.runs, *(winner.runs if winner and winner.run == trial.run else ())]


def trial_table(trials: Sequence[Trial]) -> list[list[str]]:
    """The cells of a table of `trials`: a row of headings, and then the best trial first."""
    keys = list(trials[0].settings) if trials else []
    rows = [
        [
            *(trial.run, trial.state, trial_score(trial)),
            *(searched_value(key, trial.settings[key]) for key in keys),
            Failure.of(trial.error or "").headline,
        ]
        for trial in ranked(trials)
    ]
    errors = "error" if any(trial.error for trial in trials) else ""
    return [["trial", "state", "return (95% interval)", *map(harmless, keys), errors], *rows]


def verdict(winner: Winner | None, trials: Sequence[Trial]) -> str:
    """Names a sweep's winner and its score on fresh seeds, or returns "" if it has none."""
    if winner is None:
        return ""
    if winner.state == "failed":
        return f"{winner.run} wins, but failed on a fresh seed."
    if winner.state != "finished":
        return f"{winner.run} wins, and has yet to be scored on fresh seeds."
    seeds = "a fresh seed" if len(winner.runs) == 1 else f"{len(winner.runs)} fresh seeds"
    text = f"{winner.run} wins. Trained anew on {seeds}, it returns {trial_score(winner)}."
    first, *others = [one for one in ranked(trials) if one.state == "finished"] or [winner]
    if first.over_limits:
        return f"{text} No trial has kept eval.limits."
    lowest = first.eval_return_ci[0] if first.eval_return_ci else math.inf
    rivals = [one for one in others if not one.over_limits]
    close = [one.run for one in rivals if one.eval_return_ci and one.eval_return_ci[1] >= lowest]
    if not close:
        return text
    whose = close[0] if len(close) == 1 else f"{len(close)} other trials"
    return f"{text} In the search, its interval overlapped with that of {whose}."


def trial_score(trial: Trial) -> str:
    """A trial's return with its interval, and whether it breaks the limits."""
    figure = with_interval(trial.eval_return, trial.eval_return_ci)
    return f"{figure}, and breaks eval.limits" if trial.over_limits else figure


def _scatter(key: str, axis: Axis, trials: Sequence[Trial]) -> Scatter:
    def place(value: JsonValue) -> float:
        return axis.values.index(value) if axis.kind == "list" else float(str(value))

    points = [
        Point(place(one.settings[key]), one.eval_return, one.run, one.state == "finished")
        for one in trials
        if one.eval_return is not None
    ]
    labels, legend = None, []
    if axis.kind == "list":
        labels = [searched_value(key, value) for value in axis.values]
        if len(labels) * (1 + max(map(len, labels))) > _LABEL_CHARACTERS:
            legend = [f"#{place}: {label}" for place, label in enumerate(labels, 1)]
            labels = [line.partition(":")[0] for line in legend]
    return Scatter(harmless(key), sorted(points), axis.kind == "log", labels, legend)
