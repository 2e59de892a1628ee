"""What `replayflow serve` does around its deployment: checks first, then the servers."""

import os
from collections.abc import Callable
from pathlib import Path

from replayflow.flows.server import connected_to, embedded_unless_configured
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.completion import completed, open_parent
from replayflow.pipeline.prepare.create import check_preload, default_name
from replayflow.pipeline.prepare.plan import anchor_references, plan
from replayflow.pipeline.prepare.publishing import check_publish
from replayflow.pipeline.services.prefect_server import check_users_prefect
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.store.keys import check_name

_LONGEST_DATE = "-YYYYMMDD-HHMMSS.N"


class Series:
    """Runs on a schedule. Whatever would fail each of them is refused now, not at two at night."""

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
        from replayflow.flows.schedules.deployment import (  # Prefect takes seconds to import.
            SeriesSpec,
            deployment,
        )

        self._deployment = deployment(name, cron, interval_seconds)
        self._spec = SeriesSpec(
            series=name,
            config=anchor_references(config),
            keep=keep,
            folder=Path.cwd(),
            no_proxy=os.environ.get("no_proxy"),
        )

    def serve(self, url: str | None, home: Folder | None, say: Callable[[str], None]) -> None:
        from replayflow.flows.pools import require_pools, require_reachable_redis
        from replayflow.flows.schedules.deployment import only_server, runs_of, serve, with_previous

        config = self._spec.config
        with (
            Workspace(url, home, create=True) as workspace,
            only_server(workspace, self._spec.series),
        ):
            earlier = runs_of(workspace, self._spec.series)
            first = with_previous(self._record.config, earlier)
            record = self._record.with_config(first).model_copy(
                update={"given": with_previous(config, earlier)}
            )
            completed(record, open_parent(workspace.store, record))
            with embedded_unless_configured(workspace.home) as server, connected_to(server):
                if server is not None:
                    server.wait()
                    say(f"Prefect: {server.page} (the login is in {server.login_file})")
                require_pools(config)
                require_reachable_redis(config, url)
                say(f"Serving scheduled-training/{self._spec.series}. Ctrl-C ends it.")
                serve(workspace, self._spec, self._deployment)
