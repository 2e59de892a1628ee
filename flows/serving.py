"""What `replayflow serve` does around its deployment: checks first, then the servers."""

from collections.abc import Callable

from flows.server import connected_to, embedded_unless_configured
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.launch.creating import check_preload, default_name
from pipeline.launch.planning import anchor_references, plan
from pipeline.launch.prefect_server import check_users_prefect
from pipeline.runs.run import Run
from pipeline.store.keys import check_name
from pipeline.store.site import Folder, Site


class Series:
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
        self._name = check_name(name or default_name(config))
        check_name(f"{self._name}-YYYYMMDD-HHMMSS")
        check_preload(plan(config))
        check_users_prefect()
        self._config = anchor_references(config)
        from flows.schedules import deployment

        self._deployment = deployment(self._config, self._name, keep, cron, interval_seconds)

    def serve(self, url: str | None, home: Folder | None, say: Callable[[str], None]) -> None:
        from flows.schedules import PREVIOUS, serve

        with Site(url, home, create=True) as site:
            if self._config.from_run not in (None, PREVIOUS):
                Run.open(site.store, str(self._config.from_run))
            with embedded_unless_configured(site) as server, connected_to(server):
                if server is not None:
                    server.wait()
                    say(f"Prefect: {server.page} (the login is in {server.login_file})")
                say(f"Serving scheduled-training/{self._name}. Ctrl-C ends it.")
                serve(site, self._deployment)
