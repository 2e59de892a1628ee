"""Plays the policies that a run's own is held against: the user's baseline, and random actions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper, Watchdog
from replayflow.pipeline.envs.steps import Episode, Mask, Step
from replayflow.pipeline.errors import InputError, StoreError, SupersededError
from replayflow.pipeline.progress.scores import difference_of, score_of
from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy, Random
from replayflow.pipeline.roles.evaluate.playing import Controller
from replayflow.pipeline.roles.evaluate.referee import CalledOffError, Referee
from replayflow.pipeline.runs import evaluations
from replayflow.pipeline.runs.checkpoints import BestScore
from replayflow.pipeline.runs.run import Run, explain
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import log
from replayflow.pipeline.store.passwords import redact
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import blame

_RANDOM_EPISODE_STEPS = 1000
"""A random episode may take this many steps, or twice as many as a greedy one if that is more."""
# Random actions play this many episodes. Short ones are cheap, so they go on until they have this
# many steps, or as many episodes as an evaluation.
_LEAST_EPISODES, _ENOUGH_STEPS = 3, 500


class Baseline:
    """The policy that `eval.baseline` names, if it names one.

    One that fails is set aside with a finding, since it must not cost the user the run.
    """

    def __init__(self, run: Run, referee: Referee, watchdog: Watchdog = nullcontext) -> None:
        self._run, self._referee, self._common = run, referee, list[Episode]()
        self.controller: Controller | None = None
        """It is None if the run has no baseline, or if that has failed."""
        if (name := run.config.eval.baseline) is None or run.state().baseline_error:
            return
        try:
            with own_globals(0), WorkingFolder(run.record.working_folder):
                policy = NamedPolicy.find(name, run.store)
                self.controller = policy.controller(run.record.spaces, watchdog)
        except InputError as error:
            self._set_aside(error)

    def play_common_episodes(self) -> None:
        """Scores it on the evaluations' episodes, unless that has been done."""
        if self.controller is not None and not self._common:
            with self.guarded():
                (self._common,) = self._referee.play([self.controller], self._referee.common_seeds)
                evaluations.save_baseline_score(self._run, score_of(self._common))

    def beside_common(self, episodes: Sequence[Episode]) -> BestScore:
        """Returns the score of a policy's common `episodes`, with the baseline's beside it."""
        return _side_by_side(episodes, self._common[: len(episodes)])

    def play_beside(
        self, policy: Controller, seeds: range, deadline: float
    ) -> tuple[BestScore, list[Episode]]:
        """Has `policy` and the baseline play `seeds`. Returns the policy's score and episodes."""
        if self.controller is not None:
            with self.guarded():
                ours, theirs = self._referee.play([policy, self.controller], seeds, deadline)
                return _side_by_side(ours, theirs), ours
        (ours,) = self._referee.play([policy], seeds, deadline)
        return _side_by_side(ours, []), ours

    def play_after(
        self, episodes: Sequence[Episode], stages: Sequence[range], deadline: float
    ) -> BestScore:
        """Has the baseline play the seeds of a policy's `episodes`. Returns that policy's score."""
        theirs: list[Episode] = []
        if self.controller is not None:
            with self.guarded():
                for seeds in stages:
                    theirs += self._referee.play([self.controller], seeds, deadline)[0]
        return _side_by_side(episodes, theirs if len(theirs) == len(episodes) else [])

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Ends the block, and sets the baseline aside, if an episode of the baseline fails in it.

        The error may be the simulator's, at an action that it does not take.
        """
        try:
            yield
        except (CalledOffError, StoreError, SupersededError):
            raise
        except Exception as error:
            if self._referee.player.controller is not self.controller:
                raise
            self._set_aside(error)

    def _set_aside(self, error: Exception) -> None:
        """Goes on without the baseline until the run is resumed."""
        self.controller = None
        log(self._run, "evaluator", explain(error).splitlines())
        cause = str(error) if isinstance(error, InputError) else blame(error)
        self._run.update(RunState(baseline_error=redact(cause).partition("\n")[0][:1000]))


def _side_by_side(ours: Sequence[Episode], theirs: Sequence[Episode]) -> BestScore:
    score = dict(score_of(ours))
    if not theirs:
        return BestScore(**score)
    return BestScore(
        **score, baseline=score_of(theirs), against_baseline=difference_of(ours, theirs)
    )


class _TooLongError(Exception):
    """A round of random actions has used up its steps."""


class _BriefRandom(Random):
    """Takes random actions, for `most_steps` in a round."""

    def __init__(self, most_steps: float) -> None:
        self._most_steps = most_steps

    def begin(self, stepper: Stepper, seed: int) -> None:
        super().begin(stepper, seed)
        self._steps = 0

    def act(self, last: Step | None, playing: Mask) -> Any:
        self._steps += 1
        if self._steps > self._most_steps:
            raise _TooLongError
        return super().act(last, playing)


def score_random_actions(run: Run, referee: Referee, greedy_length: float) -> None:
    """Stores the score of uniformly random actions on the first of the common episodes.

    They may never end an episode, so it gives up if one takes much longer than a greedy one. It
    does not try if even those do not end.
    """
    if greedy_length >= run.config.eval.max_episode_steps:
        return
    stepper, episodes = referee.player.instances(), list[Episode]()
    random = _BriefRandom(max(2 * greedy_length, _RANDOM_EPISODE_STEPS))
    with suppress(_TooLongError):
        while (left := referee.common_seeds[len(episodes) :]) and (
            len(episodes) < _LEAST_EPISODES or sum(one.length for one in episodes) < _ENOUGH_STEPS
        ):
            # Instances that step as one array cost the same, however few of them count.
            wanted = max(len(episodes), _LEAST_EPISODES)
            wanted = wanted if isinstance(stepper.env, Copies) else len(left)
            episodes += referee.play([random], left[: min(wanted, stepper.num_envs)])[0]
        evaluations.save_random_score(run, score_of(episodes))
