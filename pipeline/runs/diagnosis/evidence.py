"""Gathers what a run has stored about its present task, and answers a diagnosis's questions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from replayflow.pipeline.config import Config
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.progress.scores import Score, Summary, broken_limits
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.checkpoints import BestScore, best_score, best_version
from replayflow.pipeline.runs.crashes import Crashes, read_crashes
from replayflow.pipeline.runs.diagnosis.significance import difference_bounds, sample_std
from replayflow.pipeline.runs.evaluations import Evaluation, random_score, read_evaluations
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.variation import Variation

# A healthy run starts out as badly as a sick one, so a live run is judged only after this long.
_SETTLING_UPDATES = 1000
_SETTLING_EVALUATIONS = 50
_CONFIDENCE = 0.95
# A mean return is like that of random actions up to so many of their standard deviations above it.
_LIKE_RANDOM_STDS = 2

Verdict = Literal["better", "worse", "alike", "unknown"]
"""How a score compares with that of random actions."""


@dataclass(frozen=True)
class Evidence:
    """A run's events, scores and crashes since its task last changed."""

    record: Record
    last: Event
    events: Sequence[Event]
    """The stored history, followed by `last`."""
    evaluations: Sequence[Evaluation]
    best: Summary | None
    """The score of the best weights, if it has two episodes or more."""
    random_score: Score | None
    """The score of random actions, on the same condition."""
    crashes: Mapping[str, Crashes] = field(default_factory=dict)
    """The crashes and hangs of each worker, by its name."""
    standing: BestScore | None = None
    """The score of the best weights however few its episodes, with the baseline's beside it."""
    baseline_error: str = ""
    variation: Variation | None = None
    keeps_baseline: bool = False
    """Whether its actors still follow its baseline, since no weights have passed."""

    @classmethod
    def read(cls, run: Run, last: Event) -> Self:
        """Reads the evidence of `run`, whose latest event is `last`."""
        events, evaluations = history(run.store, run.name), read_evaluations(run)
        for change in run.record.task_changes[-1:]:
            events = [event for event in events if event.env_steps > change.env_steps]
            evaluations = [one for one in evaluations if one.term >= change.term]
        # One episode says nothing of how returns vary.
        standing = best_score(run)
        best, random = (
            one if one and one.episodes > 1 else None for one in (standing, random_score(run))
        )
        state = run.state()
        known = best, random, read_crashes(run), standing, state.baseline_error, state.variation
        return cls(
            run.record,
            last,
            [*events, last],
            evaluations,
            *known,
            run.record.judge == "live" and not best_version(run),
        )

    @property
    def config(self) -> Config:
        return self.record.config

    @property
    def reached_target(self) -> bool:
        return self.last.result is not None and self.last.result.reached_target

    @property
    def missed_target(self) -> bool:
        """Whether the run has a target, and has finished without reaching it."""
        has_ended = self.last.state == "finished" and self.config.target_return is not None
        return has_ended and not self.reached_target

    @property
    def has_learned_a_while(self) -> bool:
        """Whether a live run has had time to settle, or an ended one has learned at all."""
        return self.last.learner_steps >= (1 if self.last.ended else _SETTLING_UPDATES)

    @property
    def can_be_judged(self) -> bool:
        """Whether a low return says more than that it is early."""
        is_late = self.last.progress >= 0.5 or len(self.evaluations) >= _SETTLING_EVALUATIONS
        return self.has_learned_a_while and is_late

    @property
    def is_not_learning(self) -> bool:
        """Whether there is evidence that the run fails to learn.

        That is looked for in its evaluations if it has any, and otherwise in its training return.
        """
        if self.reached_target:
            return False
        if self.best and self.random_score:
            if broken_limits(self.random_score.info, self.config.eval.limits):
                return False  # Keeping a limit may well cost more return than learning gains.
            return self.against_random(self.best) in ("worse", "alike")
        returns = self._training_returns()
        return bool(returns) and returns[-1] <= returns[0]

    @property
    def has_one_reward(self) -> bool:
        """Whether all steps, and all episodes too, have earned the same."""
        scores = [*self.evaluations, *filter(None, [self.random_score])]
        returns = [*self._training_returns(), *(_rounded(one.return_mean or 0) for one in scores)]
        counts = {event.episodes for event in self.events} - {0}
        # With one reward for each step, episodes of different lengths still earn differently.
        is_flat = len(set(returns)) <= 1 and (
            self._rewards() == {0} or len(scores) + len(counts) > 1
        )
        # Demonstrations, like relabelled rows, may hold rewards that collectors have yet to find.
        is_alone = not self.record.preloaded_rows or self.last.ended
        return (
            len(self._rewards()) == 1
            and is_flat
            and is_alone
            and not row_kind(self.config).relabels
        )

    @property
    def largest_reward(self) -> float:
        """The largest absolute reward that the agent learns from, or 0 if none is known."""
        seen = max(map(abs, self._rewards()), default=0.0)
        seen = min(seen, 1.0) if self.config.agent.clip_rewards else seen
        if not (self.record.preloaded_rows or row_kind(self.config).relabels):
            return seen
        # Recorded and relabelled rows hold rewards that no collector has seen.
        return max(seen, *(event.reward_drawn or 0 for event in self.events))

    def against_random(self, score: Summary) -> Verdict:
        """Compares `score` with that of random actions.

        A difference that is not significant may only be hidden by few or noisy episodes. So the
        two are `alike` only where a large difference is ruled out as well.
        """
        assert self.random_score is not None
        low, high = difference_bounds(score, self.random_score, _CONFIDENCE)
        if low > 0:
            return "better"
        if high < 0:
            return "worse"
        return "alike" if high <= _LIKE_RANDOM_STDS * sample_std(self.random_score) else "unknown"

    def _rewards(self) -> set[float]:
        ends = (end for event in self.events for end in (event.reward_min, event.reward_max))
        return {end for end in ends if end is not None}

    def _training_returns(self) -> list[float]:
        return [_rounded(e.return_mean) for e in self.events if e.return_mean is not None]


def _rounded(mean: float) -> float:
    """Rounds off the last digits, in which means of equal returns differ by their count."""
    return float(f"{mean:.12g}")
