"""Optuna's part in a sweep. It lives in memory, and is rebuilt from the trials in Redis."""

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
from replayflow.pipeline.runs.evaluations import Evaluation

# Successive halving (Li et al. 2020) compares trials at their 1st evaluation, their 3rd, and so
# on, and lets the best third go on each time.
_REDUCTION = 3
# Beside so few others, a trial cannot be called hopeless.
_SPARED_TRIALS = 3


class Study:
    def __init__(self, plan: SweepPlan, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.SuccessiveHalvingPruner(plan.eval_every, _REDUCTION)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        self._plan, self._seed = plan, seed
        self._space = {key: _distribution(axis) for key, axis in plan.over.items()}
        self._trials: list[optuna.Trial] = []
        self.best_so_far: dict[int, float] = {}
        self._best_at: dict[int, float] = {}
        """Of any trial, by step."""
        self._chance: float | None = None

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
        """Begins the next trial as it began before."""
        self._study.enqueue_trial(
            {
                key: axis.values.index(settings[key]) if axis.kind == "list" else settings[key]
                for key, axis in self._plan.over.items()
            }
        )
        self._trials.append(self._study.ask(self._space))

    def see_random_baseline(self, score: float | None) -> None:
        """Takes the return of random actions in a trial. The lowest counts."""
        if score is not None and (self._chance is None or score < self._chance):
            self._chance = score

    def is_hopeless(self, number: int, evaluations: Iterable[Evaluation]) -> bool:
        """Takes a trial's new evaluations. It goes by the best so far, as its final score does."""
        trial, hopeless = self._trials[number], False
        for one in evaluations:
            if one.due is None or one.return_mean is None:
                continue
            best = max(self.best_so_far.get(number, one.return_mean), one.return_mean)
            self.best_so_far[number] = best
            trial.report(best, one.due)
            self._best_at[one.due] = max(self._best_at.get(one.due, best), best)
            # Where no trial has learned anything yet, their order is noise.
            is_telling = self._chance is None or self._best_at[one.due] > self._chance
            hopeless |= trial.should_prune() and is_telling
        return hopeless and self._plan.prunes and number >= _SPARED_TRIALS

    def end(self, number: int, trial: Trial) -> None:
        """The sampler would ignore a failed trial and come back to it, so it counts as pruned."""
        if trial.state == "finished" and trial.eval_return is not None:
            self._study.tell(self._trials[number], trial.eval_return)
        else:
            self._study.tell(self._trials[number], state=TrialState.PRUNED)

    def _grid_point(self, number: int, size: int) -> dict[str, int]:
        """The grid in its order, or a random part of it if there are fewer trials."""
        rng, chosen = random.Random(self._seed), set[int]()
        while len(chosen) < self._plan.trials:
            chosen.add(rng.randrange(size))
        rest, point = sorted(chosen)[number], {}
        for key, axis in reversed(self._plan.over.items()):
            rest, point[key] = divmod(rest, len(axis.values))
        return point


def _distribution(axis: Axis) -> BaseDistribution:
    """Optuna's choices are plain values, and ours may be lists, so it chooses their places."""
    values: list[Any] = axis.values
    if axis.kind == "list":
        return CategoricalDistribution(range(len(values)))
    low, high = values
    if axis.kind == "int":
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=axis.kind == "log")


def _value(axis: Axis, drawn: Any) -> Any:
    return axis.values[drawn] if axis.kind == "list" else drawn
