"""What an algorithm implements to train with replayflow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.networks.layers import Target, mlp

Metrics = Mapping[str, float | Tensor]


class Observation(NamedTuple):
    """A batch of observations, ready for a network."""

    parts: dict[str, Tensor]
    """Float32, by name: `obs`, or `obs.KEY`. Discrete values are one-hot, images 0 to 1."""
    legal: Tensor | None
    """Which discrete choices are allowed, if the environment says."""

    def best_action(self, values: Tensor) -> Tensor:
        """The legal action of the highest value, from one value for each choice."""
        return self._allowed(values).argmax(dim=1)

    def _allowed(self, values: Tensor) -> Tensor:
        return values if self.legal is None else values.masked_fill(~self.legal, -torch.inf)


class JointObservation(Observation):
    """For an action of several parts. `best_action` gives a pick for each discrete element."""

    slots: Tensor
    """As `Actions.slots`. It is no field, so that the tuple keeps its length."""

    def best_action(self, values: Tensor) -> Tensor:
        return self._allowed(values)[:, self.slots].argmax(dim=2) + self.slots[:, 0]


class Transitions(NamedTuple):
    """A batch of n-step transitions, whose target is `reward + discount * value(next_obs)`."""

    obs: Observation
    action: Tensor
    """Discrete: an index from 0. Otherwise a vector: the amounts in [-1, 1], then for each
    discrete element an index into all the choices."""
    reward: Tensor
    next_obs: Observation
    discount: Tensor


@dataclass(frozen=True)
class AgentSpec:
    """What an agent is built from."""

    discrete: bool
    """Whether every part of the action is."""
    action_size: int
    """How many continuous numbers an action has, or without any, how many choices."""
    hidden: Sequence[int]
    lr: float
    features: int
    """The width of an encoder's output."""
    encoder: Callable[[], nn.Module]
    """Makes a new module from an `Observation` to (batch, features)."""
    choices: Sequence[int] = ()
    """How many choices each discrete element of the action has."""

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
        return self._perturbed(self(obs), obs, exploration)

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

    def _perturbed(self, action: Tensor, obs: Observation, exploration: Tensor) -> Tensor:
        """Noise on the amounts. Each discrete element is drawn anew with probability epsilon."""
        count, scale = len(action), exploration[:, None]
        vectors, amounts = (
            action.reshape(count, -1),
            0 if self.spec.discrete else self.spec.action_size,
        )
        parts, picks = [], vectors[:, amounts:]
        if amounts:
            parts.append((vectors[:, :amounts] + scale * torch.randn(count, amounts)).clamp(-1, 1))
        if picks.numel() and self.spec.choices:
            random = obs.best_action(torch.rand(count, sum(self.spec.choices))).reshape(count, -1)
            parts.append(torch.where(torch.rand(random.shape) < scale, random, picks))
        return torch.cat(parts, dim=1).reshape(action.shape)

    def _optimizers(self) -> dict[str, torch.optim.Optimizer | Adam]:
        return {k: v for k, v in vars(self).items() if isinstance(v, torch.optim.Optimizer | Adam)}
