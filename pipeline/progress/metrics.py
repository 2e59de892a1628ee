"""Runs the user's own metrics on a collector's steps."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from replayflow.pipeline.envs.infos import keep_instances
from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.usercode.loading import load_object

Totals = Mapping[str, tuple[float, int]]
"""For each metric, the sum of its recent values and their count."""

_RECENT_CALLS = 1000


class CustomMetrics:
    """Calls each `metric(obs, action, next_obs, info)` on every step of a collector.

    A metric is a function, or a class of which each collector makes one instance. It returns a
    number, an array of them, a dict of those by name, or None.
    """

    def __init__(self, references: Iterable[str], spaces: Spaces) -> None:
        self._spaces = spaces
        self._metrics: list[tuple[str, Any]] = []
        self._recent: dict[str, deque[tuple[float, int]]] = {}
        for reference in references:
            target = load_object(reference)
            metric = target() if isinstance(target, type) else target
            if not callable(metric):
                raise InputError(f"metrics.custom: {reference} cannot be called.")
            self._metrics.append((getattr(target, "__name__", type(target).__name__), metric))

    def see(self, step: Step) -> None:
        """Calls each metric on the instances that have stepped, and keeps its finite values."""
        if not (self._metrics and step.valid.any()):
            return
        obs, next_obs = (
            self._spaces.nest({name: values[step.valid] for name, values in side.items()})
            for side in (step.obs, step.next_obs)
        )
        action = self._spaces.actions.nest({k: v[step.valid] for k, v in step.action.items()})
        for name, metric in self._metrics:
            result = metric(obs, action, next_obs, keep_instances(step.info, step.valid))
            for key, values in (result if isinstance(result, Mapping) else {name: result}).items():
                if values is not None:
                    self._note(str(key), np.asarray(values, np.float64))

    def totals(self) -> Totals:
        """Returns the sum and the count of each metric's values, over its recent calls."""
        return {
            name: (sum(total for total, _ in calls), sum(count for _, count in calls))
            for name, calls in self._recent.items()
        }

    def _note(self, name: str, values: np.ndarray[Any, Any]) -> None:
        finite = values[np.isfinite(values)]
        if finite.size:
            calls = self._recent.setdefault(name, deque(maxlen=_RECENT_CALLS))
            calls.append((float(finite.sum()), finite.size))


def pooled_means(collectors: Iterable[Totals]) -> dict[str, float | None]:
    """Returns the mean of each metric over the totals of all collectors."""
    pooled: dict[str, list[tuple[float, int]]] = {}
    for totals in collectors:
        for name, pair in totals.items():
            pooled.setdefault(name, []).append(pair)
    return {
        name: sum(t for t, _ in pairs) / sum(c for _, c in pairs) for name, pairs in pooled.items()
    }
