"""What an owner's process needs of Prefect's client, beyond what Prefect documents."""

import logging
from contextlib import suppress
from typing import Any, Self

from prefect import Flow
from prefect.events.worker import EventsWorker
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
        """A copy that still redacts. Prefect's own method would return a plain `Flow`."""
        copy = super().with_options(**options)
        copy.__class__ = type(self)
        return copy  # type: ignore[return-value]


def flush_records() -> None:
    """Sends queued events and logs, for a process that leaves without running exit handlers.

    A task's states travel as events, so a task whose last one is lost is shown as running for ever.
    """
    with suppress(Exception):
        EventsWorker.drain_all(timeout=5)
    logging.shutdown()  # It flushes every handler, including the one that sends logs to Prefect.
