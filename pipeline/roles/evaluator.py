"""The evaluator: scores published weights, keeps the best, and watches for the target."""

import fcntl
import math
import os
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from pipeline.agents.exporting import ExportedPolicy, export_policy
from pipeline.agents.model import Model
from pipeline.envs.seeding import Stream, derive_seed
from pipeline.progress.metrics import Summary, summarize
from pipeline.replay.table import Table
from pipeline.roles.pace import is_offline
from pipeline.roles.playing import Actor, Player
from pipeline.roles.role import Activity
from pipeline.runs import checkpoints
from pipeline.runs.checkpoints import Weights
from pipeline.runs.run import Run
from pipeline.runs.workers import log


class _HaltedError(Exception):
    pass


class Evaluator:
    def __init__(self, run: Run, table: Table, model: Model, player: Player) -> None:
        self._run, self._table, self._model, self._player = run, table, model, player
        self._config = run.config
        self._due = self._config.eval.every
        self._version: str | None = None
        self._looked = time.monotonic()
        if self._config.publish is not None and Path(self._config.publish).exists():
            # A file that cannot be compared with ends the run now, not after all its training.
            ExportedPolicy(Path(self._config.publish), model.spaces)

    def step(self) -> Activity:
        try:
            return self._step()
        except _HaltedError:
            return Activity.DONE

    def _step(self) -> Activity:
        signals = self._run.signals()
        if signals.halted:
            return Activity.DONE
        if signals.learner_done:
            self._conclude(signals.ending)
            return Activity.DONE
        clock = (
            signals.learner_steps if is_offline(self._config) else self._table.counters().env_steps
        )
        news = signals.learner_steps > 0 and signals.weights_version != self._version
        if signals.over or clock < self._due or not news:
            return Activity.AWAITS_WEIGHTS
        every = self._config.eval.every
        self._due = (clock // every + 1) * every
        if (weights := checkpoints.published_weights(self._run)) and self._evaluate(weights):
            self._run.end("target")
        return Activity.WORKED

    def _evaluate(self, weights: Weights) -> bool:
        """Returns whether `weights` reach the target."""
        target = math.inf if self._config.target_return is None else self._config.target_return
        self._model.load_weights(weights.data)
        self._version = weights.version
        score = self._score(self._model, self._fresh_seed())
        if _mean(score) >= target:
            # Of many noisy evaluations one will be lucky, so a second has to agree.
            score = self._score(self._model, self._fresh_seed())
        self._run.set(evaluation=score.model_dump_json())
        reached = _mean(score) >= target
        if reached or _mean(score) >= _mean(checkpoints.best_score(self._run)):
            checkpoints.save_best(self._run, weights, score)
        return reached

    def _conclude(self, ending: str | None) -> None:
        last = checkpoints.newest_weights(self._run)
        if ending != "target" and last is not None and self._evaluate(last):
            self._run.set(ending=(ending := "target"))
        best = checkpoints.best_weights(self._run)
        assert best is not None
        self._model.load_weights(best.data)
        if ending != "target":
            # The score that made these weights the best is biased upwards by that choice.
            checkpoints.save_best(self._run, best, self._score(self._model, self._fresh_seed()))
        if self._config.publish is not None and self._run.get("published") != ["1"]:
            self._run.set(published=int(self._publish(Path(self._config.publish))))

    def _publish(self, path: Path) -> bool:
        with _one_publisher(path):
            if path.exists() and not self._beats(path):
                return False
            export_policy(self._model, path)
        return True

    def _beats(self, path: Path) -> bool:
        seed, scores = self._fresh_seed(), []
        for actor in (self._model, ExportedPolicy(path, self._model.spaces)):
            # The same episodes for both, from a simulator that uses the global generators too.
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            scores.append(_mean(self._score(actor, seed)))
        (ours, theirs), least = scores, self._config.min_gain
        log(self._run, "evaluator", [f"On the same seeds: {ours:g}, against {theirs:g} in {path}."])
        return ours - theirs >= least if least else ours > theirs

    def _fresh_seed(self) -> int:
        seed = self._config.seed if self._config.eval.seed is None else self._config.eval.seed
        return derive_seed(seed, Stream.EVALUATOR, self._run.count("evaluations"))

    def _score(self, actor: Actor, seed: int) -> Summary:
        return summarize(self._player.play(actor, seed, self._leave_if_halted))

    def _leave_if_halted(self, *_: object) -> None:
        if time.monotonic() - self._looked > 0.5:
            self._looked = time.monotonic()
            if self._run.signals().halted:
                raise _HaltedError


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
