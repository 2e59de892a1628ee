"""The interface that an algorithm implements to train with replayflow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.networks.layers import Target, mlp
from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.spaces.sets import SetPart

Metrics = Mapping[str, float | Tensor]
Learning = Callable[[], tuple[NDArray[np.float32], dict[str, float]]]
"""Sees a stack of updates to its end. It returns their priorities, and each metric's mean."""


@dataclass(frozen=True)
class AgentSpec:
    """The sizes, rate and network factories that an agent is built from."""

    discrete: bool
    """Whether every part of the action is discrete."""
    action_size: int
    """How many continuous numbers an action has, or without any, how many choices."""
    hidden: Sequence[int]
    """The widths of the hidden layers."""
    lr: float
    """The learning rate, or the largest of its schedule."""
    features: int
    """The width of an encoder's output."""
    encoder: Callable[[], nn.Module]
    """Makes a new module from an `Observation` to (batch, features)."""
    choices: Sequence[int] = ()
    """How many choices each discrete element of the action has."""
    picks: SetPart | None = None
    """The set whose members the action picks among, under `env.picks`. Only DQN is given one."""

    def network(self, outputs: int) -> nn.Module:
        """A new network: an encoder, the hidden layers, and a linear layer of `outputs` units."""
        return nn.Sequential(self.encoder(), mlp(self.features, self.hidden, outputs))

    def target(self, network: nn.Module, rate: float) -> Target[nn.Module]:
        """A target copy of `network`. Its `follow()` moves it `rate` of the way to the original."""
        return Target(network, rate)


class Agent(nn.Module, ABC):
    """An algorithm. It is built as `Agent(spec, **agent.kwargs)`, once in every process.

    The learner's copy learns. Its `state_dict`, buffers and target networks included, travels to
    the collectors' copies, which act and give priorities in evaluation mode, without gradients.
    """

    def __init__(self, spec: AgentSpec) -> None:
        super().__init__()
        self.spec = spec

    @abstractmethod
    def forward(self, obs: Observation) -> Tensor:
        """Returns the greedy actions, in the form of `Transitions.action`. This gets exported."""

    @abstractmethod
    def priorities(self, batch: Transitions) -> Tensor:
        """Returns a priority of 0 or more for each new transition."""

    @abstractmethod
    def learn(self, batch: Transitions, weights: Tensor) -> tuple[Tensor, Metrics]:
        """Makes one update, in which each sample's loss is multiplied by its importance weight.

        Returns the new priorities, and metrics for the progress events, such as `loss`. A metric
        that is left as a tensor is read once for several updates, so that a GPU is not waited for
        after each.
        """

    def act(self, obs: Observation, exploration: Tensor) -> Tensor:
        """Returns exploring actions. `exploration` has each instance's epsilon or noise scale."""
        return self._perturbed(self(obs), obs, exploration)

    def save(self) -> dict[str, Tensor]:
        """Returns what learning needs beyond the `state_dict`: by default, optimizers' state."""
        return {
            f"{name}.{index}.{key}": torch.as_tensor(value)
            for name, optimizer in self._optimizers().items()
            for index, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
            if value is not None
        }

    def load(self, saved: Mapping[str, Tensor]) -> None:
        """Undoes `save`. Rates stay as this agent was built, so that a resume can change them."""
        for name, optimizer in self._optimizers().items():
            state: dict[int, dict[str, Tensor]] = {}
            for label, value in saved.items():
                if label.startswith(f"{name}."):
                    _, index, key = label.split(".", 2)
                    state.setdefault(int(index), {})[key] = value
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})

    def _perturbed(self, action: Tensor, obs: Observation, exploration: Tensor) -> Tensor:
        """`action` with exploration added.

        The continuous elements get Gaussian noise. With probability epsilon, each discrete element
        is replaced by a random legal choice.
        """
        count, scale = len(action), exploration[:, None]
        size = 0 if self.spec.discrete else self.spec.action_size
        vectors, parts = action.reshape(count, -1), []
        continuous, indices = vectors[:, :size], vectors[:, size:]
        if size:
            parts.append((continuous + scale * torch.randn(count, size)).clamp(-1, 1))
        if indices.numel() and self.spec.choices:
            random = obs.best_action(torch.rand(count, sum(self.spec.choices))).reshape(count, -1)
            parts.append(torch.where(torch.rand(random.shape) < scale, random, indices))
        return torch.cat(parts, dim=1).reshape(action.shape)

    def _optimizers(self) -> dict[str, torch.optim.Optimizer | Adam]:
        """The optimizers among its attributes, by name."""
        return {k: v for k, v in vars(self).items() if isinstance(v, torch.optim.Optimizer | Adam)}


class BuiltInAgent(Agent):
    """One of replayflow's own algorithms, which offers more than a user's `Agent` has to.

    That lets the model normalize its rewards, report its values, give it a memory, and hold it to
    recorded actions.
    """

    @property
    @abstractmethod
    def value_optimizer(self) -> Adam:
        """The optimizer of the networks that estimate values."""

    @abstractmethod
    def greedy_value(self, obs: Observation) -> Tensor:
        """Returns its estimate of each greedy action's value, as (batch,)."""

    @abstractmethod
    def rescale_values(self, factor: float) -> None:
        """Multiplies all its values by `factor`, after the unit of reward has changed."""

    @abstractmethod
    def learn(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        """Makes one update. `imitation` weighs the term that holds it to each recorded action."""
