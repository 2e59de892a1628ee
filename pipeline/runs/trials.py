"""A sweep's trials as they are stored, and their ranking."""

import json
import math
from collections.abc import Iterable
from typing import TypeVar

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.progress.events import Trial, Winner
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.runs.contenders import clear_contenders
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.status import latest_event

AnyTrial = TypeVar("AnyTrial", bound=Trial)

_WINNER = "best"
_RANKS = {"finished": 0, "failed": 2}


def require_sweep(run: Run) -> None:
    """Refuses a single run or a group."""
    if run.record.sweep is None:
        raise InputError(f"{run.name!r} is no sweep, so it has no trials.")


def save_trial(sweep: Run, number: int, trial: Trial) -> None:
    sweep.write("HSET", sweep.keys.trials, number, _as_json(trial))


def save_winner(sweep: Run, winner: Winner) -> None:
    sweep.write("HSET", sweep.keys.trials, _WINNER, _as_json(winner))


def _as_json(trial: Trial) -> str:
    """A trial as JSON that keeps an infinite setting, which an event's JSON turns into null."""
    return json.dumps(trial.model_dump())


def forget_winner(sweep: Run) -> None:
    sweep.write("HDEL", sweep.keys.trials, _WINNER)


def read_trials(sweep: Run) -> list[Trial]:
    """The stored trials, in the order that they began."""
    stored = sweep.store.fields(sweep.keys.trials)
    stored.pop(_WINNER, None)
    return [Trial.model_validate_json(stored[number]) for number in sorted(stored, key=int)]


def read_winner(sweep: Run) -> Winner | None:
    text = sweep.store.call("HGET", sweep.keys.trials, _WINNER)
    return None if text is None else Winner.model_validate_json(text)


def as_they_stand(sweep: Run) -> tuple[list[Trial], Winner | None]:
    """The trials and the winner for display. If the sweep has ended, open ones are `stopped`."""
    trials, winner = read_trials(sweep), read_winner(sweep)
    if not latest_event(sweep).ended:
        return trials, winner
    return list(map(as_left, trials)), winner and as_left(winner)


def as_left(trial: AnyTrial) -> AnyTrial:
    """The trial as a sweep that has ended leaves it: `stopped`, if it has no verdict."""
    return trial.model_copy(update={"state": "stopped"}) if trial.state == "running" else trial


def awaits_verdict(run: Run) -> bool:
    """Whether it is a run of a trial, or of a winner, that its sweep has yet to score."""
    sweep = find(run.store, str(run.record.group)) if run.record.is_trial else None
    every = [*read_trials(sweep), read_winner(sweep)] if sweep else []
    return any(one and one.state == "running" and run.name in one.runs for one in every)


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """The best first: finished trials lead and failed ones trail.

    Within each kind they go by how far they exceed the limits, then by score, and then by age.
    """

    def rank(trial: Trial) -> tuple[int, float, float]:
        score = -math.inf if trial.eval_return is None else trial.eval_return
        return _RANKS.get(trial.state, 1), trial.over_limits, -score

    return sorted(trials, key=rank)


def leader(trials: Iterable[Trial]) -> Trial | None:
    """The finished trial with the best score, if there is one."""
    scored = (one for one in trials if one.state == "finished" and one.eval_return is not None)
    return next(iter(ranked(scored)), None)


def free_rows(run: Run) -> None:
    """Deletes the replay of a run that has ended. Its weights, history and logs stay.

    A pruned trial has had no play-off, so the weights that were kept for that go too.
    """
    clear_contenders(run)
    if (layout := Layout.load(run.store, run.name)) is not None:
        run.update(RunState(rows_freed=True))
        layout.delete(run.store)
