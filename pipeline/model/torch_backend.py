"""What a backend does, and the backend that runs any agent in torch, on any device."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Real
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, diverged
from replayflow.pipeline.model.batchers import Batcher, Batches, Floats
from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.spaces.spaces import Observations


class Backend(ABC):
    """Does an agent's arithmetic. Its priorities and metrics are in the agent's unit of reward."""

    name: ClassVar[str]
    """Its value of `learn.backend`."""
    learns_in_background: ClassVar[bool] = False
    """Whether `start_learning` returns before the updates are done."""

    def __init__(self, config: Config, networks: Networks, batcher: Batcher) -> None:
        self._networks, self._batcher = networks, batcher

    @abstractmethod
    def act(self, obs: Observations, exploration: Floats | None) -> NDArray[Any]:
        """Returns the agent's action vectors, which are greedy if `exploration` is None."""

    @abstractmethod
    def priorities(self, batch: Batches) -> Floats:
        """Returns the priority of each row of one batch."""

    @abstractmethod
    def start_learning(self, batches: Batches, weights: Floats) -> Learning:
        """Begins an update from each batch.

        `weights` is (batches, terms, rows). Its first term weighs the TD loss, and its second, if
        it has one, the imitation loss. The priorities are (batches, rows).
        """

    def busy_until(self) -> float:
        """The `time.perf_counter` at which background work ended, or infinity while it goes on."""
        return 0

    def dump_weights(self) -> bytes:
        """The networks' state as a safetensors file."""
        return dump_tensors(self._networks.state_dict())

    def load_weights(self, weights: bytes) -> None:
        """Undoes `dump_weights`, whichever backend's it was."""
        try:
            self._networks.load_state_dict(safetensors.torch.load(weights))
        except RuntimeError as error:
            problem = str(error).splitlines()[1].strip()[:300]
            raise InputError(f"The stored weights do not fit the agent: {problem}") from None


class TorchBackend(Backend):
    """Calls the agent's own methods, and checks what they return, since it may be the user's."""

    name = "torch"

    @torch.no_grad()
    def act(self, obs: Observations, exploration: Floats | None) -> NDArray[Any]:
        agent, seen = self._networks.agent, self._batcher.observation(obs)
        if exploration is None:
            return np.asarray(agent(seen).numpy())
        return agent.act(seen, torch.from_numpy(exploration)).numpy()

    @torch.no_grad()
    def priorities(self, batch: Batches) -> Floats:
        self._set_training(False)
        (transitions,) = batch.transitions()
        priorities = _one_each(self._networks.agent.priorities(transitions), len(batch.reward))
        return batch.by_row(priorities.cpu().numpy())

    @torch.enable_grad()  # A simulator may have turned gradients off.
    def start_learning(self, batches: Batches, weights: Floats) -> Learning:
        """Does an update for each batch, and waits for the device only after the last."""
        self._set_training(True)
        priorities, reports = [], []
        for batch, terms in zip(batches.transitions(), batches.by_transition(weights), strict=True):
            match self._networks.agent.learn(batch, *terms):
                case (given, Mapping() as metrics):
                    priorities.append(_one_each(given, len(batch.reward)))
                    reports.append(_numbers(metrics, self._networks.device))
                case _:
                    raise InputError(
                        "The agent's learn must return the priorities and a dict of metrics."
                    )
        means = {
            name: fmean(torch.stack(some).tolist()) for name, some in _by_name(reports).items()
        }
        by_row = batches.by_row(torch.cat(priorities).cpu().numpy()).reshape(len(weights), -1)
        return lambda: (by_row, means)

    def _set_training(self, is_training: bool) -> None:
        if self._networks.training != is_training:  # Setting it visits every module.
            self._networks.train(is_training)


def _by_name(reports: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Gathers each metric's values from the updates that reported it."""
    gathered: dict[str, list[Any]] = {}
    for report in reports:
        for name, value in report.items():
            gathered.setdefault(name, []).append(value)
    return gathered


def dump_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Tensors as a safetensors file. A NaN is an error, so that none reaches a checkpoint."""
    # They are copied, since safetensors refuses tensors that share memory, as tied weights do.
    own = {k: v.detach().to("cpu", copy=True).contiguous() for k, v in tensors.items()}
    for name, values in own.items():
        if values.is_floating_point() and np.isnan(values.float().numpy()).any():
            raise diverged(name)
    return safetensors.torch.save(own)


def _numbers(metrics: Mapping[Any, Any], device: torch.device) -> dict[str, Tensor]:
    """Copies of those metrics that are one number each."""
    tensors = {
        str(name): torch.as_tensor(value).detach().to(device, torch.float32, copy=True)
        for name, value in metrics.items()
        if isinstance(value, Tensor | Real)
        or (isinstance(value, np.ndarray) and value.dtype.kind in "fiu")
    }
    return {name: value.reshape(()) for name, value in tensors.items() if value.numel() == 1}


def _one_each(priorities: Tensor, count: int) -> Tensor:
    """A checked copy of an agent's priorities. It may fill the same tensor in its next update."""
    values = torch.as_tensor(priorities).detach().to(torch.float32, copy=True)
    if values.shape != (count,):
        got = tuple(values.shape)
        raise InputError(f"The agent gave priorities of shape {got}; expected ({count},).")
    return values
