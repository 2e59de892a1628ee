"""Declares the built-in agents' `agent.kwargs`, so that they can be checked without torch.

A new run's preset replaces some of these defaults. An argument that declares `Life.WEIGHTS` is
inherited by `--from` even under another preset.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from replayflow.pipeline.config import Life

_Rate = Annotated[float, Field(gt=0, le=1)]
_Count = Annotated[int, Field(ge=1)]
_Size = Annotated[float, Field(ge=0)]


class Arguments(BaseModel):
    """The arguments that every built-in agent takes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    huber_width: Annotated[float, Field(gt=0, le=1e9)] = 1.0
    """The TD error up to which the loss is squared."""
    heteroscedastic: Annotated[bool, Life.WEIGHTS] = False


class DQNArguments(Arguments):
    """The arguments of `dqn`."""

    dueling: Annotated[bool, Life.WEIGHTS] = True
    target_rate: _Rate = 0.15


class TD3Arguments(Arguments):
    """The arguments of `td3`."""

    target_rate: _Rate = 0.1
    policy_delay: _Count = 2
    target_noise: _Size = 0.2
    noise_clip: _Size = 0.5


class SACArguments(Arguments):
    """The arguments of `sac`."""

    target_rate: _Rate = 0.02
    temperature: Annotated[float, Field(gt=0)] = 0.1
    target_entropy: float | None = None
    entropy_fall: _Size = 0.0
    actor_every: _Count = 1
    pessimism: _Size = 1.0
