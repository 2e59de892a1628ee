"""The three kinds of thing that can be trained: a single run, a group and a sweep.

`kind_of` tells them apart. The code that creates, resumes or owns one goes through its `RunKind`,
and does not ask which it has.
"""

import time
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from replayflow.pipeline.batches.conductor import NewStrategy
from replayflow.pipeline.batches.planning import require_optuna
from replayflow.pipeline.batches.seeds import Seeds
from replayflow.pipeline.config import changed
from replayflow.pipeline.config.sweeps import SweepPlan
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.capacity import room_bytes
from replayflow.pipeline.prepare.create import Creation, create, named
from replayflow.pipeline.prepare.preload import Meter
from replayflow.pipeline.prepare.resume import (
    ResumeRequest,
    announce_start,
    mend_replay,
    reconfigured,
    require_resumable,
    take_over_as_asked,
)
from replayflow.pipeline.runs import reports
from replayflow.pipeline.runs.lease import still_live, take_over
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event, settled_standing
from replayflow.pipeline.runs.trials import awaits_verdict
from replayflow.pipeline.services.workspace import Workspace

_STOPPING_SECONDS = 60


class RunKind(Protocol):
    """What differs between a single run, a group and a sweep."""

    @property
    def parallel(self) -> int:
        """How many runs train at a time."""

    @property
    def starts_roles(self) -> bool:
        """Whether its owner starts the roles itself, rather than a further owner for each run."""

    def create(self, workspace: Workspace, record: Record, meter: Meter) -> Run:
        """Stores a planned `record`, which this process then owns. An error stores nothing."""

    def resume(self, run: Run, request: ResumeRequest) -> Run | None:
        """Takes `run` over in a new term. Returns None if it has nothing left to do."""

    def strategy(self) -> NewStrategy | None:
        """What chooses a batch's members and judges its outcome. A single run has none."""


def kind_of(record: Record) -> RunKind:
    """The kind of a stored run."""
    if record.sweep is not None:
        return Sweep(record.sweep, record.parallel)
    return Group(len(record.members), record.parallel) if record.members else SingleRun()


class SingleRun:
    """One learner with its replay. Each member of a batch is one too."""

    parallel = 1
    starts_roles = True

    def create(self, workspace: Workspace, record: Record, meter: Meter) -> Run:
        return create(workspace, record, meter)

    def resume(self, run: Run, request: ResumeRequest) -> Run | None:
        require_resumable(run)
        if request.has_changes and awaits_verdict(run):
            raise InputError(
                f"The sweep {run.record.group!r} has yet to score {run.name!r}, so its settings "
                "cannot change. Train --from it instead."
            )
        if (taken := take_over_as_asked(run, [run], request)) is None:
            return None
        run, [config] = taken
        return announce_start(reconfigured(run, config, request.fresh_replay))

    def strategy(self) -> None:
        return None


@dataclass(frozen=True)
class Group:
    """`runs` runs that differ only in their seeds. They are all stored at the start."""

    runs: int
    parallel: int
    starts_roles = False

    def create(self, workspace: Workspace, record: Record, meter: Meter) -> Run:
        record = named(workspace.store, record)
        members = tuple(f"{record.name}-{index}" for index in range(self.runs))
        with Creation(workspace, record, meter, members) as creation:
            creation.complete(room_bytes(workspace.store, self.runs), self.parallel)
            creation.review()
            group = creation.store_batch(self.parallel)
            for seed, name in enumerate(members, group.config.seed):
                creation.store_member(name, seed)
            return group.revised(ready=True)

    def resume(self, run: Run, request: ResumeRequest) -> Run | None:
        require_resumable(run)
        members = run.members()
        if (taken := take_over_as_asked(run, members, request)) is None:
            return None
        group, configs = taken
        for member, config in zip(members, configs, strict=True):
            was_resumed_alone = member.term and not latest_event(member).ended
            if not was_resumed_alone:
                reconfigured(member, config, request.fresh_replay)
        return _restarted(group.revised(config=changed(configs[0], {"seed": group.config.seed})))

    def strategy(self) -> NewStrategy:
        return Seeds


@dataclass(frozen=True)
class Sweep:
    """A search over settings. Its runs are only named at the start, and stored in their turn."""

    plan: SweepPlan
    parallel: int
    starts_roles = True

    def create(self, workspace: Workspace, record: Record, meter: Meter) -> Run:
        record = named(workspace.store, record).model_copy(update={"sweep": self.plan})
        with Creation(workspace, record, meter, self.plan.run_names(record.name)) as creation:
            creation.complete(room_bytes(workspace.store), self.parallel)
            creation.review()
            return creation.store_batch(self.parallel).revised(ready=True)

    def resume(self, run: Run, request: ResumeRequest) -> Run | None:
        require_optuna()
        require_resumable(run)
        if request.has_changes:
            raise InputError(
                f"{run.name!r} is a sweep, whose trials would not compare after a change. "
                "Resume it as it is, or train --from one of its runs."
            )
        if latest_event(run).state == "finished":
            return None
        request.check(run.config)
        deadline = time.monotonic() + _STOPPING_SECONDS
        for member in run.members():
            # Runs with owners of their own outlive a killed sweep, while they write a checkpoint.
            while not settled_standing(member).event.ended:
                if time.monotonic() > deadline:
                    raise still_live(member)
                time.sleep(0.2)
            mend_replay(member)
            # Roles read the stored record, whose paths may be from before the project was moved.
            member.revised()
        return _restarted(take_over(run))

    def strategy(self) -> NewStrategy:
        from replayflow.pipeline.batches.search import Search  # It needs Optuna, which is an extra.

        return partial(Search, self.plan)


def _restarted(batch: Run) -> Run:
    """Notes a resumed batch's source files, and replaces the event that ended its last term."""
    batch = batch.revised(files=batch.record.hash_files())
    anew = {"state": "starting", "error": None, "progress": 0.0, "best": None, "trials": None}
    reports.publish(batch, latest_event(batch).model_copy(update=anew))
    return batch
