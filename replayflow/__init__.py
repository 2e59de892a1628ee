"""Reinforcement learning with prioritized replay in Redis.

The names in `__all__` are the whole public interface. Each is loaded on first use, so importing
this package loads neither torch nor Prefect.
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flows.trainer import Trainer
    from flows.training import training_flow
    from pipeline.agents.agent import Agent
    from pipeline.config import Config
    from pipeline.envs.checks import validate_env
    from pipeline.envs.external import ExternalEnv
    from pipeline.envs.function import FunctionEnv
    from pipeline.errors import RunFailedError
    from pipeline.job import Job
    from pipeline.replay.standalone import Replay
    from pipeline.roles.actor import Actor
    from pipeline.roles.policy import load_policy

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
    "Actor": "pipeline.roles.actor",
    "Agent": "pipeline.agents.agent",
    "Config": "pipeline.config",
    "ExternalEnv": "pipeline.envs.external",
    "FunctionEnv": "pipeline.envs.function",
    "Job": "pipeline.job",
    "Replay": "pipeline.replay.standalone",
    "RunFailedError": "pipeline.errors",
    "Trainer": "flows.trainer",
    "load_policy": "pipeline.roles.policy",
    "training_flow": "flows.training",
    "validate_env": "pipeline.envs.checks",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'replayflow' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _refuse_shadowing() -> None:
    """Our other packages have common names, and a script's own folder is searched first."""
    for package in ("pipeline", "flows"):
        spec = importlib.util.find_spec(package)
        ours = Path(__file__).resolve().parent.parent / package / "__init__.py"
        if spec is not None and spec.origin is not None and Path(spec.origin).resolve() != ours:
            raise ImportError(
                f"{spec.origin} shadows replayflow's own {package!r} package. "
                "Rename it, or start Python with -P to keep its folder off the search path."
            )


_refuse_shadowing()
importlib.import_module("pipeline.envs.registration")
