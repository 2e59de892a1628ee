"""Reinforcement learning with prioritized replay in Redis.

The names in `__all__` are the whole public interface. Each is loaded on first use, so importing
this package loads no large library. Every process of a run begins by importing it.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from replayflow.flows.trainer import Trainer
    from replayflow.flows.training import training_flow
    from replayflow.pipeline.agents.agent import Agent
    from replayflow.pipeline.config import Config
    from replayflow.pipeline.envs.check.checks import validate_env
    from replayflow.pipeline.envs.make.external import ExternalEnv
    from replayflow.pipeline.envs.make.function import FunctionEnv
    from replayflow.pipeline.errors import RunFailedError
    from replayflow.pipeline.job import Job
    from replayflow.pipeline.replay.standalone import Replay
    from replayflow.pipeline.roles.collect.actor import Actor
    from replayflow.pipeline.roles.evaluate.policy import load_policy

__all__ = [
    "Actor",
    "Agent",
    "Config",
    "ExternalEnv",
    "FunctionEnv",
    "Job",
    "Replay",
    "RunFailedError",
    "Trainer",
    "load_policy",
    "training_flow",
    "validate_env",
]

_MODULES = {
    "Actor": "replayflow.pipeline.roles.collect.actor",
    "Agent": "replayflow.pipeline.agents.agent",
    "Config": "replayflow.pipeline.config",
    "ExternalEnv": "replayflow.pipeline.envs.make.external",
    "FunctionEnv": "replayflow.pipeline.envs.make.function",
    "Job": "replayflow.pipeline.job",
    "Replay": "replayflow.pipeline.replay.standalone",
    "RunFailedError": "replayflow.pipeline.errors",
    "Trainer": "replayflow.flows.trainer",
    "load_policy": "replayflow.pipeline.roles.evaluate.policy",
    "training_flow": "replayflow.flows.training",
    "validate_env": "replayflow.pipeline.envs.check.checks",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'replayflow' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__


@wrapt.when_imported("gymnasium")
def _register_environments(gymnasium: ModuleType) -> None:
    """Registers the environment that ships with replayflow, once someone imports Gymnasium."""
    module = "replayflow.pipeline.envs.make.double_integrator"
    gymnasium.register(
        "replayflow/DoubleIntegrator-v0",
        entry_point=f"{module}:make_one",
        vector_entry_point=f"{module}:make_vector",
        max_episode_steps=500,
    )
