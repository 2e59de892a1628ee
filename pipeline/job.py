"""`Job`: a handle on a run, a group or a sweep, with what the commands can do to one.

Imports are inside the methods, so that following a run loads neither torch nor matplotlib.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, RunFailedError
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.progress.events import Estimate, Finding, Result, Trial, Winner
from replayflow.pipeline.progress.scores import Score
from replayflow.pipeline.runs import catalog
from replayflow.pipeline.runs.catalog import singles
from replayflow.pipeline.runs.diagnosis.findings import diagnose
from replayflow.pipeline.runs.evaluations import Evaluation, EvaluationReader
from replayflow.pipeline.runs.follower import Follower
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.trials import as_they_stand, ranked, read_winner, require_sweep
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.usercode.policy_names import policy_name, run_policy_name

if TYPE_CHECKING:
    from replayflow.pipeline.roles.evaluate.comparing import Compared
    from replayflow.pipeline.roles.evaluate.weights import Which

File = str | os.PathLike[str]


class Job(Follower):
    """A handle on a run, a group or a sweep, while it trains and after it has ended.

    Get one from `Trainer.train_async`, `Trainer.sweep`, `Trainer.resume` or `Job.attach`.
    `job.name` is its name.

    `for event in job` and `async for event in job` give its progress as `Event`s, and `await job`
    gives what `result` does. A listener gets the latest event at once, skips ahead when it is slow,
    and always gets the last one.
    """

    def watch(self) -> list[Result]:
        """Waits for the end with a progress bar, prints the outcome, and returns the results.

        Interrupting it leaves the run going.
        """
        from rich.console import Console

        from replayflow.pipeline.views.summary import outcomes
        from replayflow.pipeline.views.terminal.attending import show_job
        from replayflow.pipeline.views.terminal.live import show_in_notebook

        console = Console()
        print(outcomes(show_in_notebook(self) if console.is_jupyter else show_job(self, console)))
        return self.result()

    def history(self) -> list[dict[str, Any]]:
        """Returns a flat dict for each stored event, ready for `pandas.DataFrame`.

        A group gives the events of all its runs. The keys are those of `Event.flat`.
        """
        with self._reopened() as (_, run):
            return [event.flat() for one in singles(run) for event in history(run.store, one.name)]

    def evaluations(self) -> Iterator[Evaluation]:
        """Yields each of a single run's evaluations that was due at a multiple of `eval.every`.

        The stored ones come first, and then the new ones until the run ends. None comes twice.
        """
        with self._reopened() as (_, run):
            run.require_single()
            reader = EvaluationReader(run)
            for _event in self:
                yield from (one for one in reader.news() if one.due is not None)

    def trials(self) -> list[Trial]:
        """Returns a sweep's trials so far, the best first."""
        require_sweep(self._run)
        with self._reopened() as (_, run):
            return ranked(as_they_stand(run)[0])

    def best(self) -> Winner | None:
        """Waits for a sweep to end, and returns its winner.

        A sweep that was stopped has none, or one whose state is `stopped`.
        """
        require_sweep(self._run)
        self.result()
        *_, last = self
        with self._reopened() as (_, run):  # An event has its secret settings starred out.
            stored = read_winner(run)
        return stored and last.best and last.best.model_copy(update={"settings": stored.settings})

    def diagnose(self) -> list[Finding]:
        """Returns what looks wrong with a single run so far. A healthy run has no findings."""
        with self._reopened() as (_, run):
            run.require_single()
            return diagnose(run, latest_event(run))

    def evaluate(
        self,
        episodes: int = 20,
        *,
        seed: int = 0,
        checkpoint: "Which" = "best",
        env: Any = None,
        set: Mapping[str, Any] | Iterable[str] = (),
        out: File | None = None,
        video: File | None = None,
        force: bool = False,
    ) -> Score:
        """Plays episodes with the greedy policy, and returns its score.

        Args:
            episodes: The number of episodes.
            seed: Chooses the episodes. Training and its evaluations have used none of them.
            checkpoint: `"best"`, `"last"`, or a number of steps for the nearest snapshot.
            env: Another environment to play in, with the same spaces.
            set: Changes to the `env.*` settings, `eval.max_episode_steps`, `eval.limits` or
                `eval.opponent`, by dotted key.
            out: Where to save the steps: `FILE.npz`, `minari:ID`, or a new folder for Minari.
            video: An `.mp4` or `.gif` file to record the episodes in.
            force: Whether `out` may replace recorded data that exists.
        """
        from replayflow.pipeline.roles.evaluate.on_demand import evaluate

        asked = Config.load(seed=seed, set={"eval.episodes": episodes})
        steps, frames = (None if file is None else Path(file) for file in (out, video))
        if env is not None:
            named = Config.load(env=env).env.id
            if isinstance(set, Mapping):
                set = {**set, "env.id": named}
            else:
                set = [*([set] if isinstance(set, str) else set), f"env.id={named}"]
        with self._reopened() as (_, run):
            return evaluate(
                run, checkpoint, asked.eval.episodes, asked.seed, steps, set, frames, force
            )

    def estimate(
        self,
        data: File | None = None,
        *,
        checkpoint: "Which" = "best",
        set: Mapping[str, Any] | Iterable[str] = (),
    ) -> Estimate:
        """Estimates the greedy policy's return from recorded episodes, without a simulator.

        Args:
            data: Recorded episodes that the run has not learned from, in a form that `preload`
                takes. The default is the episodes that the run held out.
            checkpoint: `"best"`, `"last"`, or a number of steps for the nearest snapshot.
            set: Changes to the `data.*` settings, by which a table in `data` is read.
        """
        from replayflow.pipeline.roles.estimate.on_demand import estimate

        with self._reopened() as (_, run):
            return estimate(run, checkpoint, None if data is None else str(data), set)

    def compare(
        self,
        *others: Any,
        episodes: int = 100,
        seed: int = 0,
        checkpoint: "Which" = "best",
        env: Any = None,
        set: Mapping[str, Any] | Iterable[str] = (),
        out: File | None = None,
    ) -> list["Compared"]:
        """Plays the run's policy and `others` on the same episodes, and returns each one's score.

        This run's score comes first. Those of the others have their `difference` from it, and a
        `verdict`.

        Args:
            others: The policies to compare with. Each is a job of the same Redis, a function, a
                class, an exported file, or a name as `replayflow compare` takes it.
            episodes: The number of episodes for each policy.
            seed: Chooses the episodes.
            checkpoint: This run's weights, as for `evaluate`.
            env: Another environment to play in, with the same spaces.
            set: Changes to settings, as for `evaluate`.
            out: An `.html` page to write, or a `.csv` file with a row for each episode.
        """
        from replayflow.pipeline.roles.evaluate.comparing import compare
        from replayflow.pipeline.roles.evaluate.conditions import record_to_score
        from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy
        from replayflow.pipeline.roles.evaluate.others import find_opponent
        from replayflow.pipeline.views.report.writing import check_report_file, write_comparison

        asked = Config.load(seed=seed, set={"eval.episodes": episodes})
        if out is not None:
            check_report_file(Path(out))
        names = [run_policy_name(self.name, checkpoint)] + [
            run_policy_name(one.name) if isinstance(one, Job) else policy_name(one)
            for one in others
        ]
        with self._reopened() as (_, run):
            policies = [NamedPolicy.find(one, run.store) for one in names]
            count = asked.eval.episodes
            record = record_to_score(policies[0].record or run.record, set, count, env)
            opponent = find_opponent(record, run.store)
        comparison = compare(record, policies, opponent, count, asked.seed)
        if out is not None:
            write_comparison(comparison, Path(out))
        return comparison.policies

    def export(self, path: File, checkpoint: "Which" = "best") -> Path:
        """Writes the policy to a file that works without replayflow, and returns its path.

        A description is written beside it: `policy.json` for `policy.onnx`, or `policy.onnx.json`
        if another export has that name. A C file is described by its header.

        Args:
            path: A `.pt2`, `.onnx` or `.c` file.
            checkpoint: `"best"`, `"last"`, or a number of steps for the nearest snapshot.
        """
        from replayflow.pipeline.roles.evaluate.exporting import export

        with self._reopened() as (_, run):
            export(run, checkpoint, Path(path))
        return Path(path)

    def report(self, path: File, *others: "Job | str") -> Path:
        """Writes a report of the run, and returns its path.

        Args:
            path: An `.html` page of charts, or a `.csv` file with a row for each stored event.
            others: Jobs or names of other runs in the same Redis, to show beside this one.
        """
        from replayflow.pipeline.views.report.writing import write_report

        names = [self.name, *(other if isinstance(other, str) else other.name for other in others)]
        with self._reopened() as (_, run):
            write_report([Run.open(run.store, name) for name in dict.fromkeys(names)], Path(path))
        return Path(path)

    def delete(self) -> None:
        """Removes the run, group or sweep with all its data and files. It must have ended."""
        with self._reopened() as (workspace, run):
            if latest_event(run).ended:
                with suppress(RunFailedError):
                    self.result()  # Its owner may still be writing files.
            catalog.delete(workspace, run.name)

    @contextmanager
    def _reopened(self) -> Iterator[tuple[Workspace, Run]]:
        """Opens the run on a new connection, for the length of the block.

        The job's own connection closes when the run ends, so that the embedded Redis can stop.
        """
        with Workspace(self._url, self._workspace.home) as workspace:
            run = Run.open(workspace.store, self.name)
            if run.id != self._run.id:
                raise InputError(f"The run {self.name!r} was deleted, and another has its name.")
            yield workspace, run
