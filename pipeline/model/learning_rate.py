"""Holds an agent's optimizers to a schedule in `learn.lr`."""

from replayflow.pipeline.agents.agent import Agent
from replayflow.pipeline.config import Schedule
from replayflow.pipeline.config.settings import LearnSettings
from replayflow.pipeline.errors import InputError


class LearningRate:
    """Agents are built with the schedule's largest rate. An optimizer that took a tenth of that
    keeps a tenth throughout. Nothing is stored: the rate follows from the run's count of steps."""

    def __init__(self, settings: LearnSettings, agent: Agent) -> None:
        self._settings = settings
        is_scheduled = isinstance(settings.lr, Schedule)
        self._optimizers = list(agent._optimizers().values()) if is_scheduled else []
        self._built_with = [[group["lr"] for group in o.param_groups] for o in self._optimizers]
        if is_scheduled and not self._optimizers:
            raise InputError(
                "learn.lr is a schedule, but the agent has no optimizer among its attributes."
            )

    def set(self, steps: int) -> float:
        """Gives the optimizers the rate for this count of steps, and returns it."""
        if not isinstance(self._settings.lr, Schedule):
            return self._settings.lr
        share = self._settings.lr.at(steps) / self._settings.largest_lr
        for optimizer, rates in zip(self._optimizers, self._built_with, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * share
        return self._settings.lr.at(steps)
