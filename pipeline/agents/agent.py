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
    """The sizes, the learning rate and the network factories that an agent is built from."""

    discrete: bool
    """Whether every part of the action is discrete."""
    action_size: int
    """The number of continuous elements in an action. If there are none, it is the total number of
    discrete choices."""
    hidden: Sequence[int]
    """The widths of the hidden layers, from `agent.hidden`."""
    lr: float
    """The learning rate. If `learn.lr` is a schedule, this is its largest value, and every
    optimizer that is an attribute of the agent follows the schedule in proportion."""
    features: int
    """The width of an encoder's output."""
    encoder: Callable[[], nn.Module]
    """A function that makes a new encoder: a module that maps an `Observation` to a tensor of shape
    (batch, features)."""
    choices: Sequence[int] = ()
    """The number of choices of each discrete element of the action."""
    picks: SetPart | None = None
    """The set whose members the action picks among, under `env.picks`. Only DQN is given one."""

    def network(self, outputs: int) -> nn.Module:
        """Makes a network: an encoder, the hidden layers, and a linear layer of `outputs` units."""
        return nn.Sequential(self.encoder(), mlp(self.features, self.hidden, outputs))

    def target(self, network: nn.Module, rate: float) -> Target[nn.Module]:
        """Makes a target network, which is a copy of `network` that follows it slowly.

        Each call of the copy's `follow()` moves it the share `rate` of the way to the original.
        """
        return Target(network, rate)


class Agent(nn.Module, ABC):
    """The base class of a learning algorithm. It is a `torch.nn.Module`.

    Subclass it, implement `forward`, `priorities` and `learn`, and set `agent.kind=file.py:Class`.
    Every process of the run builds its own copy, as `Class(spec, **agent.kwargs)`.

    Only the learner's copy learns. Its `state_dict`, with buffers and target networks, is sent to
    the collectors' copies, which act and give priorities in evaluation mode, without gradients.

    Args:
        spec: The `AgentSpec` to build the networks from. It is kept as `self.spec`.
    """

    def __init__(self, spec: AgentSpec) -> None:
        super().__init__()
        self.spec = spec

    @abstractmethod
    def forward(self, obs: Observation) -> Tensor:
        """Returns the greedy actions for `obs`, in the form of `Transitions.action`.

        This is the policy that is evaluated and exported.
        """

    @abstractmethod
    def priorities(self, batch: Transitions) -> Tensor:
        """Returns an initial priority of 0 or more for each new transition in `batch`."""

    @abstractmethod
    def learn(self, batch: Transitions, weights: Tensor) -> tuple[Tensor, Metrics]:
        """Makes one update, and returns the transitions' new priorities and a dict of metrics.

        The metrics, such as `loss`, go into the progress events. A metric that is left as a tensor
        is read once for several updates, so that a GPU is not waited for after each.

        Args:
            batch: The sampled transitions.
            weights: Their importance-sampling weights. Multiply each transition's loss by its
                weight.
        """

    def act(self, obs: Observation, exploration: Tensor) -> Tensor:
        """Returns the actions that collectors take, with exploration.

        By default they are epsilon-greedy if discrete, and have Gaussian noise if continuous.

        Args:
            obs: An observation for each environment instance.
            exploration: The epsilon, or the scale of the noise, for each instance.
        """
        return self._perturbed(self(obs), obs, exploration)

    def save(self) -> dict[str, Tensor]:
        """Returns the tensors that a checkpoint needs beyond the `state_dict`.

        By default these are the state of every optimizer that is an attribute of the agent.
        """
        return {
            f"{name}.{index}.{key}": torch.as_tensor(value)
            for name, optimizer in self._optimizers().items()
            for index, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
            if value is not None
        }

    def load(self, saved: Mapping[str, Tensor]) -> None:
        """Restores what `save` returned.

        The learning rates stay as this agent was built, so that a resume can change them.
        """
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
