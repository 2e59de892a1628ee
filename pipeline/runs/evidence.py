"""What a run has stored about its present task, in the terms that a diagnosis asks in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pipeline.config import Config
from pipeline.progress.channel import history
from pipeline.progress.events import Event
from pipeline.progress.metrics import Summary
from pipeline.runs.checkpoints import best_score
from pipeline.runs.evaluations import Evaluation, baseline, read_evaluations
from pipeline.runs.record import Record
from pipeline.runs.run import Run

# A healthy run starts out as badly as a sick one, so a live run gets this long.
_SETTLING_UPDATES = 1000
_SETTLING_EVALUATIONS = 50


@dataclass(frozen=True)
class Evidence:
    record: Record
    last: Event
    events: Sequence[Event]
    evaluations: Sequence[Evaluation]
    best: Summary | None
    chance: Summary | None
    """The score of random actions."""

    @classmethod
    def read(cls, run: Run, last: Event) -> Self:
        events, evaluations = history(run.store, run.name), read_evaluations(run)
        for change in run.record.task_changes[-1:]:
            events = [event for event in events if event.env_steps > change.env_steps]
            evaluations = [one for one in evaluations if one.term >= change.term]
        # One episode says nothing of how returns vary.
        best, chance = (
            one if one and one.episodes > 1 else None for one in (best_score(run), baseline(run))
        )
        return cls(run.record, last, [*events, last], evaluations, best, chance)

    @property
    def config(self) -> Config:
        return self.record.config

    @property
    def reached_target(self) -> bool:
        return self.last.result is not None and self.last.result.reached_target

    @property
    def missed_target(self) -> bool:
        has_ended = self.last.state == "finished" and self.config.target_return is not None
        return has_ended and not self.reached_target

    @property
    def has_learned_a_while(self) -> bool:
        return self.last.learner_steps >= (1 if self.last.ended else _SETTLING_UPDATES)

    @property
    def can_be_judged(self) -> bool:
        """Whether a low return says more than that it is early."""
        is_late = self.last.progress >= 0.5 or len(self.evaluations) >= _SETTLING_EVALUATIONS
        return self.has_learned_a_while and is_late

    @property
    def is_learning(self) -> bool:
        """By evaluations where there are any, and otherwise by the training return."""
        if self.reached_target:
            return True
        if self.best and self.chance:
            return self.lead(self.best) > 2
        returns = self._training_returns()
        return not returns or returns[-1] > returns[0]

    @property
    def has_one_reward(self) -> bool:
        """Whether all steps, and all episodes too, have earned the same."""
        scores = [*self.evaluations, *filter(None, [self.chance])]
        returns = [*self._training_returns(), *(_rounded(one.return_mean or 0) for one in scores)]
        counts = {event.episodes for event in self.events} - {0}
        # With one reward for each step, episodes of different lengths still earn differently.
        is_flat = len(set(returns)) <= 1 and (
            self._rewards() == {0} or len(scores) + len(counts) > 1
        )
        # Demonstrations, like relabelled rows, may hold rewards that collectors have yet to find.
        is_alone = not self.record.preloaded_rows or self.last.ended
        return (
            len(self._rewards()) == 1 and is_flat and is_alone and not self.config.replay.hindsight
        )

    @property
    def largest_reward(self) -> float:
        """In size, as the agent learns from it. 0 if none is known."""
        seen = max(map(abs, self._rewards()), default=0.0)
        seen = min(seen, 1.0) if self.config.agent.clip_rewards else seen
        if not (self.record.preloaded_rows or self.config.replay.hindsight):
            return seen
        # Recorded and relabelled rows hold rewards that no collector has seen.
        return max(seen, *(event.reward_drawn or 0 for event in self.events))

    def lead(self, score: Summary) -> float:
        """How far `score` is above chance, in standard errors of the difference."""
        assert self.chance is not None
        gap = (score.return_mean or 0) - (self.chance.return_mean or 0)
        error = math.hypot(_standard_error(score), _standard_error(self.chance))
        return round(gap / max(error, 1e-9 * abs(score.return_mean or 0), 1e-300), 3)

    def _rewards(self) -> set[float]:
        ends = (end for event in self.events for end in (event.reward_min, event.reward_max))
        return {end for end in ends if end is not None}

    def _training_returns(self) -> list[float]:
        return [_rounded(e.return_mean) for e in self.events if e.return_mean is not None]


def _standard_error(score: Summary) -> float:
    return (score.return_std or 0) / math.sqrt(max(score.episodes - 1, 1))


def _rounded(mean: float) -> float:
    """The mean of equal returns depends, in its last digits, on how many there are."""
    return float(f"{mean:.12g}")
