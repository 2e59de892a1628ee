"""The strategy of a sweep: it begins trials, prunes and scores them, and then scores the winner.

A trial's verdict is the state that it ends in: finished, pruned, failed or stopped.

Invariant: a trial is stored before its runs are made, and its verdict before its rows are freed.
So whenever the sweep's owner dies, the next one can tell what is left to do.

An outage, such as a full Redis, gives a trial no verdict. It fails the sweep, whose resume then
goes on with that trial.
"""

from contextlib import suppress
from statistics import fmean
from typing import Any

from replayflow.pipeline.batches.members import Members
from replayflow.pipeline.batches.study import Study
from replayflow.pipeline.batches.trial_faults import is_outage, plan_in_subprocess
from replayflow.pipeline.config import changed
from replayflow.pipeline.config.sweeps import SweepPlan
from replayflow.pipeline.config.writing import write_file
from replayflow.pipeline.errors import InputError, NoRoomError, StoreError, SupersededError
from replayflow.pipeline.prepare.capacity import room_bytes
from replayflow.pipeline.prepare.create import Creation
from replayflow.pipeline.prepare.plan import anchor_references, plan
from replayflow.pipeline.progress.events import Event, Trial, Winner
from replayflow.pipeline.progress.scores import excess
from replayflow.pipeline.runs import trials
from replayflow.pipeline.runs.catalog import remove, request_stop
from replayflow.pipeline.runs.evaluations import EvaluationReader, read_evaluations
from replayflow.pipeline.runs.joint import mean_score
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.reports import concluded
from replayflow.pipeline.runs.run import Run, explain, files_of
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.trials import AnyTrial
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.usercode.folder import WorkingFolder


class Search:
    """Has Optuna propose trials, gives each a verdict, and trains the best again on new seeds."""

    def __init__(self, plan: SweepPlan, workspace: Workspace, sweep: Run, members: Members) -> None:
        self._plan, self._workspace, self._sweep, self._members = plan, workspace, sweep, members
        self._study = Study(self._plan, sweep.config.seed, sweep.config.eval.limits)
        self._trials, self._winner = trials.read_trials(sweep), trials.read_winner(sweep)
        self._reopen_after_failure()
        self._readers: dict[int, EvaluationReader] = {}
        """The evaluations of each open trial's first seed, by the trial's number."""
        self._freed: set[str] = set()
        for number, trial in enumerate(self._trials):
            self._study.recall(trial.settings)
            if trial.state == "running":
                self._open(number)
            else:
                self._recall(number, trial)
        if self._winner is not None:
            self._score_again(self._winner)

    def advance(self, halted: bool) -> bool:
        self._judge(halted)
        # Judging may have met an outage, which halts the sweep.
        return not self._sweep.signals().halted and self._begin_next()

    def _begin_next(self) -> bool:
        """Begins a trial if there is room, or the winner's runs if all trials have ended."""
        number, name = len(self._trials), self._sweep.name
        if number < self._plan.trials and self._members.unended < self._sweep.record.parallel:
            runs, settings = self._plan.runs_of(name, number), self._study.propose()
            self._trials.append(Trial(run=runs[0], settings=settings, state="running", runs=runs))
            trials.save_trial(self._sweep, number, self._trials[number])
            self._open(number)
            return True
        if number < self._plan.trials or self._members.unended or self._winner:
            return False
        if best := trials.leader(self._trials):
            self._score_again(Winner(**dict(best) | {"runs": self._plan.runs_of(name, "best")}))
        return best is not None

    def _judge(self, halted: bool) -> None:
        """Gives each open trial its verdict, if it has earned one."""
        for trial in self._trials:
            if event := self._members.event_of(trial.run):
                self._study.see_random_score(event.random_return)
        for number, reader in list(self._readers.items()):
            should_prune = self._study.should_prune(number, reader.news())
            trial = self._scored(self._trials[number], halted)
            if trial.state == "running" and should_prune:
                best = self._study.best_so_far[number]
                score = {"eval_return": best.return_mean, "eval_return_ci": best.return_ci}
                over_limits = excess(best.info, self._sweep.config.eval.limits)
                trial = trial.model_copy(
                    update={"state": "pruned", "over_limits": over_limits, **score}
                )
            self._update(number, trial)
        if self._winner and self._winner.state == "running":
            self._update_winner(self._scored(self._winner, halted))
        for trial in self._trials:
            if trial.state not in ("running", "finished") and self._has_live_runs(trial):
                for run in self._runs(trial):
                    request_stop(run)
        self._free_losers()

    def event(self) -> Event:
        events = {name: self._members.event_of(name) for name in self._sweep.record.members}
        every = [*self._trials, *filter(None, [self._winner])]
        done = {name for trial in every if trial.state != "running" for name in trial.runs}
        done |= {name for name, event in events.items() if event and event.ended}
        under_way = sum(e.progress for name, e in events.items() if e and name not in done)
        best = self._winner if self._winner and self._winner.state == "finished" else None
        best_so_far = best or trials.leader(self._trials)
        own = {
            "progress": (len(done) + under_way) / len(events),
            "runs_done": len(done),
            "runs_total": len(events),
            "steps_total": None,
            "best_return": best_so_far and best_so_far.eval_return,
            "best_return_ci": best_so_far and best_so_far.eval_return_ci,
        }
        return self._members.joint_event().model_copy(update=own)

    def last_event(self) -> Event:
        winner = self._winner and trials.as_left(self._winner).without_secrets()
        listed = [trials.as_left(trial).without_secrets() for trial in self._trials]
        event = self.event().model_copy(update={"best": winner, "trials": listed})
        if outage := self._sweep.state().error:
            return concluded(event, "failed", outage)
        if winner and winner.state == "failed":
            return concluded(event, "failed", f"The winner failed on fresh seeds. {winner.error}")
        if winner and winner.state == "finished":
            return concluded(event, "finished")
        errors = [f"{trial.run}: {trial.error}" for trial in listed if trial.error]
        if winner or self._sweep.signals().halted or not errors:
            return concluded(event, "stopped")
        return concluded(event, "failed", f"No trial finished. {errors[0]}")

    def _reopen_after_failure(self) -> None:
        """Begins the failed trials anew if they have failed the whole sweep.

        A simulator that was away for a while looks like a fault of each trial that met it.
        """
        has_all = len(self._trials) == self._plan.trials
        is_judged = has_all and all(trial.state != "running" for trial in self._trials)
        has_failed = (
            self._winner.state == "failed" if self._winner else not trials.leader(self._trials)
        )
        failed = [number for number, trial in enumerate(self._trials) if trial.state == "failed"]
        if not (is_judged and has_failed and failed):
            return
        for trial in filter(None, [self._winner, *(self._trials[number] for number in failed)]):
            for run in self._runs(trial):
                remove(self._workspace, run)
        trials.forget_winner(self._sweep)
        self._winner = None
        for number in failed:
            self._trials[number] = _reopened(self._trials[number])
            trials.save_trial(self._sweep, number, self._trials[number])

    def _open(self, number: int) -> None:
        """Has a stored trial's runs trained, and begins to read their evaluations."""
        trial = self._with_runs(self._trials[number], first_seed=0)
        for run in self._runs(trial)[:1]:
            self._readers[number] = EvaluationReader(run)
        self._update(number, trial)

    def _recall(self, number: int, trial: Trial) -> None:
        """Shows the study a trial that an earlier owner has judged."""
        for index, run in enumerate(self._runs(trial)):
            self._members.watch(run)
            self._study.should_prune(number, [] if index else read_evaluations(run))
        self._study.end(number, trial)

    def _update(self, number: int, trial: Trial) -> None:
        """Stores what is now known of a trial, and tells the study if that is its verdict."""
        if trial != self._trials[number]:
            trials.save_trial(self._sweep, number, trial)
            self._trials[number] = trial
        if trial.state != "running":
            self._readers.pop(number, None)
            self._study.end(number, trial)

    def _score_again(self, winner: Winner) -> None:
        """Writes `best.yaml`, and has the winner's settings trained on seeds that no trial had."""
        file = files_of(self._workspace.home, self._sweep.name) / "best.yaml"
        # The home may be unwritable, since a run on the user's own Redis does not need it.
        with suppress(InputError), WorkingFolder(self._sweep.record.working_folder):
            write_file(file, anchor_references(self._plan.config(winner.settings)), {"publish"})
            winner = winner.model_copy(update={"config": str(file)})
        anew = _reopened(winner)
        self._update_winner(anew)
        self._update_winner(self._with_runs(anew, first_seed=self._plan.seeds))

    def _update_winner(self, winner: Winner) -> None:
        if winner != self._winner:
            trials.save_winner(self._sweep, winner)
            self._winner = winner

    def _with_runs(self, trial: AnyTrial, first_seed: int) -> AnyTrial:
        """Makes a trial's runs, or takes over those that exist.

        Returns the trial, which has failed if its settings cannot work.
        """
        try:
            for seed, name in enumerate(trial.runs, self._sweep.config.seed + first_seed):
                stored = self._sweep.member(name)
                if stored is not None and not stored.record.ready:
                    remove(self._workspace, stored)
                if stored is not None and stored.record.ready:
                    self._members.take_over(stored)
                else:
                    self._members.enqueue(self._new_run(trial, name, seed))
        except (NoRoomError, StoreError) as error:
            self._interrupt(name, explain(error))
        except InputError as error:
            return trial.model_copy(update={"state": "failed", "error": explain(error)})
        return trial

    def _interrupt(self, name: str, error: str) -> None:
        """Halts the sweep, as failed, and leaves its trials open."""
        self._sweep.fail(
            f"{name}: {error}\nThat is no fault of the trial, so the sweep has stopped short of a "
            f"verdict. Go on with `replayflow resume {self._sweep.name}`."
        )

    def _new_run(self, trial: Trial, name: str, seed: int) -> Run:
        """Plans and stores one run of a trial. Only the winner's runs publish."""
        config, record = self._plan.config(trial.settings), self._sweep.record
        own: dict[str, Any] = {"seed": seed} | (
            {} if isinstance(trial, Winner) else {"publish": None}
        )
        if not config.gives("eval.every"):
            own["eval.every"] = self._plan.eval_every
        with WorkingFolder(record.working_folder):
            # A searched value may crash the simulator. A local sweep has no other process for it.
            is_risky = not record.local and any(key.startswith("env.") for key in trial.settings)
            config = changed(config, own)
            planned = (
                plan_in_subprocess(config, name) if is_risky else plan(config, name, record.local)
            )
        place = {"group": record.name, "is_trial": True, "folder": record.folder}
        return create_trial(self._workspace, planned.model_copy(update=place), record.parallel)

    def _scored(self, trial: AnyTrial, halted: bool) -> AnyTrial:
        """The trial with the mean score of its runs, and with its verdict if they give one.

        The runs of a halted sweep stop through no fault of theirs, so their trial stays open.
        """
        events = [event for name in trial.runs if (event := self._members.event_of(name))]
        states = {event.state for event in events}
        score, limits = mean_score(events, "best_return"), self._sweep.config.eval.limits
        excesses = [excess(event.result.eval_info, limits) for event in events if event.result]
        known: dict[str, Any] = {
            "eval_return": score["best_return"],
            "eval_return_ci": score["best_return_ci"],
            "over_limits": fmean(excesses or [0]),
        }
        errors = {event.run: event.error for event in events if event.error}
        own = [error for error in errors.values() if not is_outage(error, self._sweep.record.local)]
        if states == {"finished"} and len(events) == len(trial.runs):
            known["state"] = "finished"
        elif not halted and own:
            known |= {"state": "failed", "error": own[0]}
        elif not halted and errors:
            self._interrupt(*errors.popitem())
        elif not halted and "stopped" in states:
            known["state"] = "stopped"
        return trial.model_copy(update=known)

    def _free_losers(self) -> None:
        """Deletes the replay of each trial that has ended, except that of the best so far."""
        best = trials.leader(self._trials)
        for trial in self._trials:
            if trial.run in self._freed or trial.state == "running" or trial is best:
                continue
            if not self._has_live_runs(trial):
                self._freed.add(trial.run)
                for run in self._runs(trial):
                    with suppress(SupersededError):  # Someone has just deleted or resumed it.
                        if latest_event(run).ended:
                            trials.free_rows(run)

    def _has_live_runs(self, trial: Trial) -> bool:
        return any(event and not event.ended for event in map(self._members.event_of, trial.runs))

    def _runs(self, trial: Trial) -> list[Run]:
        return list(filter(None, map(self._sweep.member, trial.runs)))


def create_trial(workspace: Workspace, record: Record, parallel: int) -> Run:
    """Stores one run of a sweep. It needs no review, since the sweep has had one."""
    with Creation(workspace, record) as creation:
        creation.complete(room_bytes(workspace.store, is_trial=True), parallel)
        return creation.store_run()


def _reopened(trial: AnyTrial) -> AnyTrial:
    unscored = {"eval_return": None, "eval_return_ci": None, "over_limits": 0}
    return trial.model_copy(update={"state": "running", "error": None, **unscored})
