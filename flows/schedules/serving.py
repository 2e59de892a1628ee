"""The command `serve`: it checks the settings, starts the servers, and serves the deployment."""

import os
from collections.abc import Callable
from pathlib import Path

from replayflow.flows.schedules.series import SeriesSpec, only_server, runs_of, with_previous
from replayflow.flows.server import connected_to, embedded_unless_configured
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.completion import completed, open_parent
from replayflow.pipeline.prepare.create import check_preload, default_name
from replayflow.pipeline.prepare.judging import check_judging
from replayflow.pipeline.prepare.plan import anchor_references, plan
from replayflow.pipeline.prepare.publishing import check_publish
from replayflow.pipeline.services.prefect_server import check_users_prefect
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.store.keys import check_name

_LONGEST_DATE = "-YYYYMMDD-HHMMSS.N"


class Scheduler:
    """Trains runs on a schedule. What would fail every one of them is refused before the first."""

    def __init__(
        self,
        config: Config,
        name: str | None,
        keep: int | None,
        cron: str | None,
        interval_seconds: float | None,
    ) -> None:
        if (cron is None) == (interval_seconds is None):
            raise InputError("Give one of --cron and --interval.")
        name = check_name(name or default_name(config))
        check_name(name + _LONGEST_DATE)
        self._record = plan(config)
        check_preload(self._record)
        check_publish(self._record.config, self._record.spaces)
        check_users_prefect()
        # Prefect takes seconds to import, so the quick refusals come before it.
        from replayflow.flows.schedules.deployment import deployment

        self._deployment = deployment(name, cron, interval_seconds)
        self._spec = SeriesSpec(
            series=name,
            config=anchor_references(config),
            keep=keep,
            folder=Path.cwd(),
            no_proxy=os.environ.get("no_proxy"),
        )

    def serve(self, url: str | None, home: Folder | None, say: Callable[[str], None]) -> None:
        """Makes the checks that need Redis and Prefect, and then serves until interrupted."""
        from replayflow.flows.pools import require_usable_pools
        from replayflow.flows.schedules.deployment import serve

        series = self._spec.series
        with Workspace(url, home, create=True) as workspace, only_server(workspace, series):
            self._rehearse_next_run(workspace)
            with embedded_unless_configured(workspace.home) as server, connected_to(server):
                if server is not None:
                    server.wait()
                    say(f"Prefect: {server.page} (the login is in {server.login_file})")
                require_usable_pools(self._spec.config, url)
                say(f"Serving scheduled-training/{series}. Ctrl-C ends it.")
                serve(workspace, self._spec, self._deployment)

    def _rehearse_next_run(self, workspace: Workspace) -> None:
        """Refuses a `--from` whose spaces, weights or rows the next run could not take over.

        It completes that run's record as its creation will, and stores nothing.
        """
        planned, earlier = self._record, runs_of(workspace, self._spec.series)
        assert planned.given is not None
        record = planned.with_config(with_previous(planned.config, earlier))
        record = record.model_copy(update={"given": with_previous(planned.given, earlier)})
        completed(record, open_parent(workspace.store, record))
        check_judging(record, workspace.store)
