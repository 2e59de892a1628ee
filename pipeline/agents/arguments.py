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
    """The TD error, in units of the normalized reward, up to which the loss is quadratic. Beyond it
    the loss is linear."""
    heteroscedastic: Annotated[bool, Life.WEIGHTS] = False
    """Gives each value network a second output, which learns the usual size of its TD error, and
    weights each transition's loss more where that is small."""


class DQNArguments(Arguments):
    """The arguments of `dqn`."""

    dueling: Annotated[bool, Life.WEIGHTS] = True
    """Learns a state's value and the actions' advantages as separate outputs."""
    target_rate: _Rate = 0.15
    """The share of the way to the online network that the target network moves at each of its
    updates (tau)."""


class TD3Arguments(Arguments):
    """The arguments of `td3`."""

    target_rate: _Rate = 0.1
    """The share of the way to the online networks that the target networks move at each of their
    updates (tau)."""
    policy_delay: _Count = 2
    """The number of critic updates for each update of the actor and the target networks."""
    target_noise: _Size = 0.2
    """The standard deviation of the noise that smooths the target's action, on the scale where
    actions run from -1 to 1."""
    noise_clip: _Size = 0.5
    """The size at which the noise of `target_noise` is clipped."""


class SACArguments(Arguments):
    """The arguments of `sac`."""

    target_rate: _Rate = 0.02
    """The share of the way to the online critics that the target critics move at each of their
    updates (tau)."""
    temperature: Annotated[float, Field(gt=0)] = 0.1
    """The initial weight of the entropy bonus. It is tuned during training."""
    target_entropy: float | None = None
    """The entropy that the temperature is tuned towards. Null means minus the number of continuous
    elements in the action."""
    entropy_fall: _Size = 0.0
    """How far the target entropy falls while the learning rate goes from its largest value to 0.
    The default is 0 if you give `target_entropy`."""
    actor_every: _Count = 1
    """The number of critic updates for each update of the actor and the target critics."""
    pessimism: _Size = 1.0
    """How the two critics are combined in the target: 0 takes their mean, and 1 their minimum."""
