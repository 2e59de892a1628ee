"""Chooses between the fused learner and torch. It imports either only to build a model."""

from typing import TYPE_CHECKING

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Spaces

if TYPE_CHECKING:
    from replayflow.pipeline.model.model import Model


def build_model(config: Config, spaces: Spaces, device: str = "cpu") -> "Model":
    """A role's model. Collectors and the evaluator are fused beside a learner on a GPU, too."""
    from replayflow.pipeline.model.devices import choose_device

    device = str(choose_device(device))
    if device != "cpu" or not is_fused(config, spaces):
        return torch_model(config, spaces, device)
    from replayflow.pipeline.model.fused import FusedModel

    return FusedModel(config, spaces)


def torch_model(config: Config, spaces: Spaces, device: str = "cpu") -> "Model":
    from replayflow.pipeline.model.model import Model
    from replayflow.pipeline.model.recurrent import RecurrentModel

    return (RecurrentModel if config.agent.memory else Model)(config, spaces, device)


def is_fused(config: Config, spaces: Spaces) -> bool:
    """Whether the run's models are fused, wherever they are on the CPU."""
    return config.learn.backend != "torch" and _obstacle(config, spaces) is None


def check_backend(config: Config, spaces: Spaces) -> None:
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
    return next((f"the image {p.name}" for p in spaces.seen if p.is_image), None)
