"""The evaluator: scores published weights, keeps the best, and watches for the target."""

import fcntl
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from replayflow.pipeline.envs.seeding import Stream, derive_seed
from replayflow.pipeline.envs.stepping import Mask, Step
from replayflow.pipeline.model.exporting import ExportedPolicy, export_policy
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.metrics import Summary, summarize
from replayflow.pipeline.progress.stopwatch import spending
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.evaluate.origin import origin_of
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.roles.evaluate.random_baseline import score_random_baseline
from replayflow.pipeline.roles.evaluate.value_estimates import ValueEstimates
from replayflow.pipeline.roles.pace import (
    awaits_evaluations,
    shares_simulator,
)
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints, evaluations
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.evaluations import Evaluation
from replayflow.pipeline.runs.run import Run, Signals
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import WorkerId, live_workers, log

# Past `max_time`, closing evaluations get this share of it, and these seconds.
_GRACE_SHARE, _GRACE_SECONDS = 0.05, 3
_FREE_STEPS = 20_000
# A random episode may take this many steps, or twice as many as a greedy one.
_CHANCE_STEPS = 1000


class _CalledOffError(Exception):
    pass


class Evaluator:
    def __init__(self, run: Run, table: Table, model: Model, player: Player) -> None:
        self._run, self._table, self._model, self._player = run, table, model, player
        self._config, self._source = run.config, run.record.source
        self._is_awaited = awaits_evaluations(run.record)
        self._put_off_until(evaluations.next_due(run))
        self._version: str | None = None
        self._first_clock, self._played_steps = table.counters().env_steps, 0
        self._looked = time.monotonic()
        self._closing = False
        self._lacks_baseline = evaluations.baseline(run) is None
        self._best_is_stale = checkpoints.best_is_from_earlier_term(run)
        run.update(
            RunState(doing="") if checkpoints.best_score(run) else RunState(doing="", note="")
        )
        if self._config.publish is not None and Path(self._config.publish).exists():
            # A file that cannot be compared with ends the run now, not after all its training.
            ExportedPolicy(Path(self._config.publish), model.spaces)

    def step(self) -> Activity:
        signals, shares = self._run.signals(), shares_simulator(self._config)
        if signals.halted or (signals.learner_done and not self._player.episodes):
            return Activity.DONE
        if not signals.learner_done:
            return Activity.WORKED if not shares and self.watch() else Activity.AWAITS_WEIGHTS
        if shares and str(WorkerId("collector")) in (one.name for one in live_workers(self._run)):
            return Activity.AWAITS_WEIGHTS
        with suppress(_CalledOffError):
            self._conclude(signals.ending)
        self._run.update(RunState(doing=""))
        return Activity.DONE

    def watch(self) -> bool:
        """Evaluates the published weights if that is due. Returns whether it played."""
        signals = self._run.signals()
        if signals.over or not self._player.episodes or not self._is_due(signals):
            return False
        with suppress(_CalledOffError):
            if self._best_is_stale:
                self._score_best_again()
            weights = checkpoints.published_weights(self._run)
            if weights and self._evaluate(weights):
                self._run.end("target")
        return True

    def _is_due(self, signals: Signals) -> bool:
        clock = self._source.clock(self._table.counters().env_steps, signals.learner_steps)
        # At the run's limit, it is the closing evaluation that is due.
        if clock < self._due or self._due >= (self._source.limit(self._config) or math.inf):
            return False
        if self._is_awaited:
            return signals.weights_version is not None
        has_news = signals.learner_steps > 0 and signals.weights_version != self._version
        return has_news and not self._is_over_budget(clock)

    def _take_due(self, clock: int) -> int | None:
        """The multiple of `eval.every` that an evaluation at `clock` stands for."""
        if clock < self._due:
            return None
        every = self._config.eval.every
        due = self._due if self._is_awaited else clock // every * every
        self._put_off_until(due + every)
        return due

    def _put_off_until(self, due: int) -> None:
        self._due = due
        if self._is_awaited:
            self._run.update(RunState(due=due))

    def _is_over_budget(self, env_steps: int) -> bool:
        budget = self._config.eval.budget if self._source.collects else None
        earned = math.inf if budget is None else budget * (env_steps - self._first_clock)
        return self._played_steps > _FREE_STEPS + earned

    def _evaluate(self, weights: Weights, deadline: float = math.inf) -> bool:
        """Returns whether `weights` reach the target."""
        target = math.inf if self._config.target_return is None else self._config.target_return
        self._model.load_weights(weights.data)
        self._version = weights.version
        # Training goes on during the episodes, so the weights' place in it is noted first.
        env_steps, updates = self._table.counters().env_steps, self._run.signals().learner_steps
        moment = {
            "version": weights.version,
            "term": self._run.term,
            "time": self._run.store.now(),
            "seconds": self._run.state().seconds,
            "env_steps": env_steps,
            "learner_steps": weights.learner_steps,
            "due": self._take_due(self._source.clock(env_steps, updates)),
        }
        forecast = ValueEstimates(self._model, self._config.agent)
        score, reached = self._score(deadline, forecast), False
        if _mean(score) >= target and score.episodes == self._player.episodes:
            # Of many noisy evaluations one will be lucky, so a second has to agree.
            second = self._score(deadline)
            if second.episodes == score.episodes:
                score, reached = second, _mean(second) >= target
        if score.episodes:
            evaluations.save_evaluation(
                self._run, Evaluation(**score.model_dump(), **moment, **forecast.means())
            )
        if reached or _mean(score) >= _mean(checkpoints.best_score(self._run)):
            self._keep(weights, score)
        if self._lacks_baseline and not reached and deadline == math.inf:
            self._score_random_baseline(score.length_mean or 0)
        return reached

    def _score_random_baseline(self, greedy_length: float) -> None:
        """Once for each task, unless even greedy episodes do not end."""
        if greedy_length < self._config.eval.max_episode_steps:
            seed = derive_seed(self._seed(), Stream.EVALUATOR)
            most_steps = max(2 * greedy_length, _CHANCE_STEPS)
            with spending("agent"):
                score = score_random_baseline(
                    self._player, seed, most_steps, self._leave_if_called_off
                )
            if score is not None:
                evaluations.save_baseline(self._run, score)
        self._lacks_baseline = False

    def _score_best_again(self, deadline: float = math.inf) -> None:
        """A resumed run's simulator may have changed, by its settings, its code or its files."""
        best = checkpoints.best_weights(self._run)
        assert best is not None
        self._model.load_weights(best.data)
        if (score := self._score(deadline)).episodes:
            self._keep(best, score)
        else:
            self._run.update(RunState(note=self._player.note()))
        self._best_is_stale = False

    def _keep(self, weights: Weights, score: Summary) -> None:
        checkpoints.save_best(self._run, weights, score)
        self._run.update(RunState(note=self._player.note()))

    def _conclude(self, ending: str | None) -> None:
        self._closing, end = True, self._closing_deadline()
        self._due = evaluations.next_due(self._run)  # A collector may have played the others.
        publishes = self._config.publish is not None and not self._run.state().published
        last = checkpoints.newest_weights(self._run)
        has_choice = checkpoints.best_weights(self._run) is not None
        is_stale = checkpoints.best_is_from_earlier_term(self._run)

        def begin(doing: str, plays_after: int) -> float:
            """Returns the deadline of a play that leaves as much time to each later one."""
            self._run.update(RunState(doing=doing))
            now = time.monotonic()
            return now + (end - now) / (1 + plays_after + 2 * publishes)

        if ending != "target" and is_stale:
            self._score_best_again(begin("scoring the earlier best weights", 2))
        if ending != "target" and last is not None:
            if self._evaluate(last, begin("evaluating the last weights", has_choice)):
                self._run.update(RunState(ending="target"))
            elif has_choice:
                # The score that made weights the best is biased upwards by that choice.
                self._score_best_again(begin("scoring the best weights", 0))
        if publishes:
            self._run.update(RunState(doing="publishing"))
            self._run.update(
                RunState(published=self._publish(Path(str(self._config.publish)), end))
            )

    def _closing_deadline(self) -> float:
        if (limit := self._config.max_time) is None:
            return math.inf
        left = limit * (1 + _GRACE_SHARE) - self._run.state().seconds
        return time.monotonic() + max(left, 0) + _GRACE_SECONDS

    def _publish(self, path: Path, deadline: float) -> bool:
        if not self._run.signals().learner_steps and self._config.from_run is None:
            log(self._run, "evaluator", ["Nothing was learned, so nothing is published."])
            return False
        best = checkpoints.best_weights(self._run)
        assert best is not None
        self._model.load_weights(best.data)
        with _one_publisher(path):
            if path.exists() and not self._beats(path, deadline):
                return False
            export_policy(self._model, path, origin_of(self._run, best))
        return True

    def _beats(self, path: Path, deadline: float) -> bool:
        """Both policies play the same episodes: as many as ours does in half the time."""
        seed, rival = self._fresh_seed(), ExportedPolicy(path, self._model.spaces)
        half = (time.monotonic() + deadline) / 2
        rounds = list(self._player.rounds(self._model, seed, self._leave_if_called_off, half))
        sizes = [len(episodes) for episodes in rounds]
        again = self._player.rounds(rival, seed, self._leave_if_called_off, deadline, sizes)
        pairs = list(zip(rounds, again, strict=False))
        if not pairs:
            log(self._run, "evaluator", [f"The time limit left none to compare with {path}."])
            return False
        ours, theirs = (
            _mean(summarize([one for episodes in side for one in episodes]))
            for side in zip(*pairs, strict=True)
        )
        log(self._run, "evaluator", [f"On the same seeds: {ours:g}, against {theirs:g} in {path}."])
        return ours - theirs >= self._config.min_gain if self._config.min_gain else ours > theirs

    def _seed(self) -> int:
        return self._config.seed if self._config.eval.seed is None else self._config.eval.seed

    def _fresh_seed(self) -> int:
        return derive_seed(self._seed(), Stream.EVALUATOR, self._run.count("evaluations"))

    def _score(self, deadline: float, forecast: ValueEstimates | None = None) -> Summary:
        def observe(step: Step, playing: Mask) -> None:
            self._leave_if_called_off()
            if forecast:
                forecast.see(step, playing)

        seed, episodes = self._fresh_seed(), []
        with spending("agent"):
            for played in self._player.rounds(self._model, seed, observe, deadline):
                episodes += played
                if forecast:
                    forecast.end_round()
        self._played_steps += sum(episode.length for episode in episodes)
        return summarize(episodes)

    def _leave_if_called_off(self, *_: object) -> None:
        """The end of training calls off all but the closing evaluations, and a trial's."""
        if time.monotonic() - self._looked > 0.5:
            self._looked, signals = time.monotonic(), self._run.signals()
            is_wanted = self._closing or (self._is_awaited and signals.ending != "time")
            if signals.halted if is_wanted else signals.over:
                raise _CalledOffError


@contextmanager
def _one_publisher(path: Path) -> Iterator[None]:
    """Two runs that end together could both beat the old policy, and the worse write last."""
    with ExitStack() as stack:
        with suppress(OSError):  # Not every file system has locks. The export reports other faults.
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def _mean(score: Summary | None) -> float:
    return -math.inf if score is None or score.return_mean is None else score.return_mean
