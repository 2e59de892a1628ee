"""What the flows of one run share in one process.

It travels in a context variable. Flow parameters will not do: the server stores and shows them,
and a Redis URL may hold a password.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from pipeline.config import Config
from pipeline.prepare.create import check_preload, create
from pipeline.prepare.plan import plan
from pipeline.processes.children import ForkServer
from pipeline.processes.supervisor import Supervisor
from pipeline.runs.lease import Lease
from pipeline.runs.run import Run
from pipeline.runs.workers import WorkerId
from pipeline.services.workspace import Workspace
from pipeline.store.keys import check_name


@dataclass
class Stage:
    workspace: Workspace
    lease: Lease
    forks: ForkServer
    supervisors: dict[WorkerId, Supervisor] = field(default_factory=dict)
    cancelled: bool = False

    @property
    def run(self) -> Run:
        return self.lease.run

    def start_roles(self) -> None:
        """Starts those of this machine, so that they need not wait for Prefect to be ready."""
        pools = {"learner": self.run.config.learn.pool, "collector": self.run.config.collect.pool}
        for post in posts(self.run.config):
            if not pools.get(post.role):
                self.supervisors[post] = Supervisor(self.run, post, self.forks)
                self.supervisors[post].start_ahead()

    def leave_without_prefect(self) -> None:
        """Sees out the roles of a halted run that no task has taken over, the learner with a
        checkpoint."""
        for supervisor in self.supervisors.values():
            if not supervisor.begun.is_set():
                supervisor.attempt_until_settled()


def posts(config: Config) -> list[WorkerId]:
    collectors = [WorkerId("collector", number) for number in range(config.collect.collectors)]
    return [WorkerId("learner"), *collectors, WorkerId("evaluator")]


_current: ContextVar[Stage | None] = ContextVar("replayflow_stage", default=None)


def stage_of(name: str | None) -> Stage | None:
    """The stage on which this process owns the named run."""
    stage = _current.get()
    return stage if stage is not None and stage.run.name == name else None


@contextmanager
def staged(workspace: Workspace, run: Run, forks: ForkServer) -> Iterator[Stage]:
    """Starts `run`, which this process has taken over, and owns it for the length of the block."""
    with Lease(run) as lease, closing(forks):
        stage = Stage(workspace, lease, forks)
        token = _current.set(stage)
        try:
            stage.start_roles()
            yield stage
        finally:
            for supervisor in stage.supervisors.values():
                supervisor.dismissed.set()
            _current.reset(token)


@contextmanager
def new_stage(
    config: Config, name: str | None, home: str | None, series: str | None = None
) -> Iterator[Stage]:
    """Makes a run, and owns it for the length of the block."""
    record = plan(config, check_name(name) if name else "").model_copy(update={"series": series})
    check_preload(record)
    with ExitStack() as stack:
        workspace = stack.enter_context(Workspace(home=home, create=True))
        yield stack.enter_context(staged(workspace, create(workspace, record), ForkServer()))
