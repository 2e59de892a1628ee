"""Turns the environment's arrays into an agent's `Observation`."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.networks.encoders import preprocessor_for
from replayflow.pipeline.agents.transitions import Observation
from replayflow.pipeline.model.normalization.standardization import Standardize, standardizer_for
from replayflow.pipeline.spaces.arrays import Arrays
from replayflow.pipeline.spaces.spaces import Spaces

_LEGAL = "legal"


class Preprocessor(nn.Module):
    """Makes an `Observation` from raw parts, in two stages. It never reads an `aux` part.

    The first stage standardizes, and reads the action mask. It is on the CPU, since it may need
    float64, which some devices lack. The second stage is each other part's own preprocessor. It is
    on the agent's device, so that images and discrete values travel there in their compact form.
    """

    index_table: Tensor | None

    def __init__(self, spaces: Spaces, standardizes: bool) -> None:
        """`standardizes` is `env.normalize_obs`."""
        super().__init__()
        self._spaces, self._device, actions = spaces, torch.device("cpu"), spaces.actions
        is_joint = actions.choices and actions.vector_shape
        table = torch.tensor(actions.index_table()) if is_joint else None
        self.register_buffer("index_table", table, False)
        stds = spaces.standardized if standardizes else {}
        self.standardized = {
            p.name: standardizer_for(p, stds[p.name]) for p in spaces.seen if p.name in stds
        }
        self.names = [part.name for part in spaces.seen]
        self.steps = nn.ModuleList(
            self.standardized.get(part.name) or preprocessor_for(part) for part in spaces.seen
        )

    def forward(self, raw: Mapping[str, Tensor]) -> Observation:
        """Runs both stages on the CPU, as an exported policy does."""
        return self.on_device(self._on_cpu(raw))

    def move_to(self, device: torch.device) -> None:
        """Moves the second stage to the agent's device."""
        self._device = device
        self.index_table = None if self.index_table is None else self.index_table.to(device)
        for step in self.steps:
            if not isinstance(step, Standardize):
                step.to(device)

    def to_device(self, arrays: Arrays, prefix: str = "") -> dict[str, Tensor]:
        """Runs the first stage on the parts named with this `prefix`, and moves the result."""
        raw = {p.name: torch.from_numpy(arrays[prefix + p.name]) for p in self._spaces.inputs}
        return {name: values.to(self._device) for name, values in self._on_cpu(raw).items()}

    def on_device(self, moved: Mapping[str, Tensor]) -> Observation:
        """Runs the second stage on what `to_device` gave."""
        parts = {}
        for name, step in zip(self.names, self.steps, strict=True):
            values = moved[name] if name in self.standardized else step(moved[name])
            parts[name] = values.unsqueeze(1) if values.ndim == 1 else values
        return self.observation(parts, moved.get(_LEGAL))

    def observation(self, parts: dict[str, Tensor], legal: Tensor | None) -> Observation:
        """An `Observation` of parts that are ready, for this environment's actions."""
        return Observation(parts, legal, self.index_table)

    def _on_cpu(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        parts = {name: raw[name] for name in self.names}
        parts |= {name: step(raw[name]) for name, step in self.standardized.items()}
        parts = {k: v.float() if v.dtype == torch.float64 else v for k, v in parts.items()}
        legal = self._spaces.legal(raw, torch)
        return parts if legal is None else parts | {_LEGAL: legal}
