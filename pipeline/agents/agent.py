"""What an algorithm implements to train with replayflow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pipeline.agents.adam import Adam
from pipeline.agents.networks import Target, mlp

Metrics = Mapping[str, float | Tensor]


class Observation(NamedTuple):
    """A batch of observations, ready for a network."""

    parts: dict[str, Tensor]
    """Float32, by name: `obs`, or `obs.KEY`. Discrete values are one-hot, images 0 to 1."""
    legal: Tensor | None
    """Which discrete actions are allowed, if the environment says."""

    def best_action(self, values: Tensor) -> Tensor:
        """The legal action of the highest value, from one value for each action."""
        if self.legal is not None:
            values = values.masked_fill(~self.legal, -torch.inf)
        return values.argmax(dim=1)


class Transitions(NamedTuple):
    """A batch of n-step transitions, whose target is `reward + discount * value(next_obs)`."""

    obs: Observation
    action: Tensor
    """Discrete: an index from 0. Continuous: a flat vector in [-1, 1]."""
    reward: Tensor
    next_obs: Observation
    discount: Tensor


@dataclass(frozen=True)
class AgentSpec:
    """What an agent is built from."""

    discrete: bool
    action_size: int
    """How many choices there are, or how many numbers make an action."""
    hidden: Sequence[int]
    lr: float
    features: int
    """The width of an encoder's output."""
    encoder: Callable[[], nn.Module]
    """Makes a new module from an `Observation` to (batch, features)."""

    def network(self, outputs: int) -> nn.Module:
        """A new encoder, the hidden layers, and a linear output."""
        return nn.Sequential(self.encoder(), mlp(self.features, self.hidden, outputs))

    def target(self, network: nn.Module, rate: float) -> Target:
        """A copy in evaluation mode. Its `follow()` moves it `rate` of the way to `network`."""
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
        """The greedy actions, in the form of `Transitions.action`. This is what gets exported."""

    @abstractmethod
    def priorities(self, batch: Transitions) -> Tensor:
        """One priority, 0 or more, for each new transition."""

    @abstractmethod
    def learn(self, batch: Transitions, weights: Tensor) -> tuple[Tensor, Metrics]:
        """One update, with each sample's loss multiplied by its weight.

        Returns the new priorities, and metrics. `loss` goes into the progress events. Left as a
        tensor, it is read once for several updates, so that a GPU is not waited for after each.
        """

    def act(self, obs: Observation, exploration: Tensor) -> Tensor:
        """Exploring actions. Each instance has its own epsilon, or scale of Gaussian noise."""
        greedy: Tensor = self(obs)
        if not self.spec.discrete:
            return (greedy + exploration[:, None] * torch.randn_like(greedy)).clamp(-1, 1)
        random = obs.best_action(torch.rand(len(greedy), self.spec.action_size))
        return torch.where(torch.rand(len(greedy)) < exploration, random, greedy)

    def save(self) -> dict[str, Tensor]:
        """What learning needs beyond the `state_dict`: by default, its optimizers' state."""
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

    def _optimizers(self) -> dict[str, torch.optim.Optimizer | Adam]:
        return {k: v for k, v in vars(self).items() if isinstance(v, torch.optim.Optimizer | Adam)}
