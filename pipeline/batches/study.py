"""Optuna's part in a sweep: it proposes each trial's settings, and says which trials to prune."""

import math
import random
from collections.abc import Iterable
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from replayflow.pipeline.config.sweeps import Axis, SweepPlan, TrialSettings, grid_size
from replayflow.pipeline.progress.events import Trial
from replayflow.pipeline.progress.scores import Limits, merit
from replayflow.pipeline.runs.evaluations import Evaluation

# Successive halving (Li et al. 2020) compares trials at their 1st evaluation, their 3rd, and so
# on, and lets the best third go on each time.
_REDUCTION = 3
# The first trials are never pruned, since there are too few others to compare them with.
_SPARED_TRIALS = 3


class Study:
    """An Optuna study in memory. Each new owner of the sweep rebuilds it from the stored trials."""

    def __init__(self, plan: SweepPlan, seed: int, limits: Limits) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.SuccessiveHalvingPruner(plan.eval_every, _REDUCTION)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        self._plan, self._seed, self._limits = plan, seed, limits
        self._space = {key: _distribution(axis) for key, axis in plan.over.items()}
        self._trials: list[optuna.Trial] = []
        self.best_so_far: dict[int, Evaluation] = {}
        """Each trial's best evaluation, by the trial's number."""
        self._best_at: dict[int, float] = {}
        """The best evaluation that any trial had reached at each step."""
        self._random_score: float | None = None

    def propose(self) -> TrialSettings:
        """Begins the next trial. Its settings follow from the seed and from the trials so far."""
        number, over = len(self._trials), self._plan.over
        if size := grid_size(over):
            self._study.enqueue_trial(self._grid_point(number, size))
        seed = random.Random(f"{self._seed}:{number}").getrandbits(32)
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        self._trials.append(trial := self._study.ask(self._space))
        return {key: _value(over[key], trial.params[key]) for key in over}

    def recall(self, settings: TrialSettings) -> None:
        """Begins the next trial with the settings that an earlier owner gave it."""
        self._study.enqueue_trial(
            {
                key: axis.values.index(settings[key]) if axis.kind == "list" else settings[key]
                for key, axis in self._plan.over.items()
            }
        )
        self._trials.append(self._study.ask(self._space))

    def see_random_score(self, score: float | None) -> None:
        """Notes the return of random actions in a trial. The lowest of all trials is kept."""
        if score is not None and (self._random_score is None or score < self._random_score):
            self._random_score = score

    def should_prune(self, number: int, evaluations: Iterable[Evaluation]) -> bool:
        """Reports a trial's new evaluations, and returns whether it should now be pruned.

        A trial is judged by its best evaluation so far, as its final score is. Until one keeps the
        limits, it ranks below every trial that has such an evaluation.
        """
        trial, is_behind = self._trials[number], False
        for one in evaluations:
            if one.due is None or one.return_mean is None:
                continue
            both = self.best_so_far.get(number, one), one
            self.best_so_far[number] = max(both, key=lambda score: merit(score, self._limits))
            shortfall, best = merit(self.best_so_far[number], self._limits)
            best = -math.inf if shortfall else best
            trial.report(best, one.due)
            self._best_at[one.due] = max(self._best_at.get(one.due, best), best)
            # Where no trial has learned anything yet, their order is noise.
            has_learned = self._random_score is None or self._best_at[one.due] > self._random_score
            is_behind |= trial.should_prune() and has_learned
        return is_behind and self._plan.prunes and number >= _SPARED_TRIALS

    def end(self, number: int, trial: Trial) -> None:
        """Tells the sampler a trial's verdict.

        A failed trial counts as pruned, or the sampler would ignore it and try its settings again.
        So does one that breaks a limit, or its return would draw the search towards it.
        """
        if trial.state == "finished" and trial.eval_return is not None and not trial.over_limits:
            self._study.tell(self._trials[number], trial.eval_return)
        else:
            self._study.tell(self._trials[number], state=TrialState.PRUNED)

    def _grid_point(self, number: int, size: int) -> dict[str, int]:
        """The index of each setting's value in trial `number` of a grid of `size` points.

        The trials are the grid in its order, or a random part of it if there are fewer of them.
        """
        rng, chosen = random.Random(self._seed), set[int]()
        while len(chosen) < self._plan.trials:
            chosen.add(rng.randrange(size))
        rest, point = sorted(chosen)[number], {}
        for key, axis in reversed(self._plan.over.items()):
            rest, point[key] = divmod(rest, len(axis.values))
        return point


def _distribution(axis: Axis) -> BaseDistribution:
    """What Optuna draws for an axis. For a list that is an index, as the values may be lists."""
    values: list[Any] = axis.values
    if axis.kind == "list":
        return CategoricalDistribution(range(len(values)))
    low, high = values
    if axis.kind == "int":
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=axis.kind == "log")


def _value(axis: Axis, drawn: Any) -> Any:
    return axis.values[drawn] if axis.kind == "list" else drawn
