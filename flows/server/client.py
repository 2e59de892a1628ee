"""What an owner's process needs of Prefect's client, beyond what Prefect documents."""

from contextlib import suppress
from typing import Any, Self

from prefect import Flow
from prefect.context import refresh_global_settings_context
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from pydantic_core import to_jsonable_python

from replayflow.pipeline.progress.events import Result
from replayflow.pipeline.store.passwords import redact_within


class RedactingFlow(Flow[..., Result]):
    """A flow whose parameters Prefect stores without their secrets, and without `owner`."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        shown = {name: value for name, value in parameters.items() if name != "owner"}
        plain = to_jsonable_python(shown, inf_nan_mode="strings", serialize_unknown=True)
        return dict(redact_within(plain))

    def with_options(self, **options: Any) -> Self:
        copy = super().with_options(**options)
        copy.__class__ = type(self)
        return copy  # type: ignore[return-value]


def adopt_environment() -> None:
    """Gives Prefect's own threads, which have no context, the settings now in the environment."""
    refresh_global_settings_context()


def flush_records() -> None:
    """Sends queued events and logs, for a process that leaves without running exit handlers."""
    with suppress(Exception):
        EventsWorker.drain_all(timeout=5)
        APILogWorker.drain_all(timeout=5)
