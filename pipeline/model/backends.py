"""Chooses between the fused backend and torch, and builds a model with the one that it chose.

Planning a run asks for the choice without loading torch, so the models are imported on demand.
"""

from typing import TYPE_CHECKING

from replayflow.pipeline.config import Config, ResolvedConfig
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.services.cores import usable_cores
from replayflow.pipeline.spaces.spaces import Spaces

if TYPE_CHECKING:
    from replayflow.pipeline.model.model import Model


def build_model(config: Config, spaces: Spaces, device: str = "cpu") -> "Model":
    """A role's model, which is fused wherever that applies.

    Only the learner is given a device, so the other roles may be fused beside a learner on a GPU.
    """
    from replayflow.pipeline.model.devices import choose_device

    device = str(choose_device(device))
    if device != "cpu" or not is_fused(config, spaces):
        return torch_model(config, spaces, device)
    from replayflow.pipeline.model.fused import FusedBackend
    from replayflow.pipeline.model.model import Model

    return Model(config, spaces, device, FusedBackend)


def torch_model(config: Config, spaces: Spaces, device: str = "cpu") -> "Model":
    """A model on the torch backend, whatever `learn.backend` says, which needs no compiling."""
    from replayflow.pipeline.model.model import Model

    return Model(config, spaces, device)


def is_fused(config: Config, spaces: Spaces) -> bool:
    """Whether the run's models are fused, wherever they are on the CPU."""
    return config.learn.backend != "torch" and _obstacle(config, spaces) is None


def learns_fused(config: Config, spaces: Spaces) -> bool:
    """Whether the learner's model is fused on a machine without a GPU."""
    return is_fused(config, spaces) and config.learn.device in ("cpu", "auto")


def library_threads(config: ResolvedConfig, spaces: Spaces) -> int:
    """The threads that torch and BLAS get in the learner. The fused one has threads of its own."""
    return 1 if learns_fused(config, spaces) else min(config.learn.threads, usable_cores())


def check_backend(config: Config, spaces: Spaces) -> None:
    """Refuses `learn.backend=fused` where it cannot apply."""
    if config.learn.backend != "fused":
        return
    device = config.learn.device
    obstacle = _obstacle(config, spaces) if device == "cpu" else f"learn.device={device}"
    if obstacle is not None:
        raise InputError(
            f"learn.backend=fused cannot take {obstacle}. It runs the built-in agents on the CPU, "
            "on observations without images. Set learn.backend to auto."
        )


def _obstacle(config: Config, spaces: Spaces) -> str | None:
    """What keeps the run off the fused backend, in the words of an error, or None."""
    if not config.agent.is_built_in:
        return "your own agent.kind"
    if config.agent.network is not None:
        return "your own agent.network"
    if config.agent.memory:
        return "agent.memory"
    if config.agent.filters and spaces.actions.continuous_size:
        return "agent.filters with a continuous action"
    if spaces.actions.continuous_size and spaces.actions.choices:
        return "an action with both discrete and continuous parts"
    if spaces.sets and (spaces.actions.continuous_size or config.agent.filters):
        return "a set beside a continuous action or agent.filters"
    if len(spaces.sets) > 1:
        return "several sets"
    lacking = (part for part in spaces.seen if not part.has_fused_twin)
    return next((f"the {part.describe()} {part.name}" for part in lacking), None)
