"""Which agent a run has: one class for each built-in algorithm, and one for the user's own.

Planning a run asks these classes without loading torch, so each imports its code only on demand.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import ValidationError

from replayflow.pipeline.agents.arguments import (
    Arguments,
    DQNArguments,
    SACArguments,
    TD3Arguments,
)
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.usercode.loading import check_arguments, load_object

if TYPE_CHECKING:
    from replayflow.pipeline.agents.agent import Agent
    from replayflow.pipeline.agents.fused.agent import FusedAgent
    from replayflow.pipeline.agents.fused.team import Team


class AgentKind(ABC):
    """What the rest of replayflow knows about an algorithm, apart from its arithmetic."""

    name: str
    """Its value of `agent.kind`."""

    @abstractmethod
    def torch_class(self) -> "type[Agent]":
        """The torch module that defines the algorithm."""

    @abstractmethod
    def read_arguments(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The checked keyword arguments that the agent is built with, given `agent.kwargs`."""

    @abstractmethod
    def check_actions(self, actions: Actions) -> None:
        """Refuses an action space that the algorithm cannot take."""


class UsersKind(AgentKind):
    """A subclass of `replayflow.Agent` that the user names as `file.py:Class`."""

    def __init__(self, reference: str) -> None:
        self.name = reference

    def torch_class(self) -> "type[Agent]":
        from replayflow.pipeline.agents.agent import Agent

        found = load_object(self.name)
        if not (isinstance(found, type) and issubclass(found, Agent)):
            raise InputError(f"agent.kind: {self.name} is not a subclass of replayflow.Agent.")
        return found

    def read_arguments(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        check_arguments(self.torch_class(), kwargs, "agent.kwargs")
        return dict(kwargs)

    def check_actions(self, actions: Actions) -> None:
        """Refuses nothing: the agent is tried on an observation instead."""


class BuiltInKind(AgentKind):
    """One of replayflow's own algorithms, which has a fused twin."""

    arguments: ClassVar[type[Arguments]]
    is_discrete: ClassVar[bool]
    """Whether it takes actions that are wholly discrete. If not, it takes all others."""

    @abstractmethod
    def fused_class(self) -> "Callable[[Any, Team], FusedAgent]":
        """Makes the fused twin of an instance of `torch_class`."""

    @abstractmethod
    def network_sizes(self, policy: int, critic: int) -> tuple[int, int]:
        """The size of its trained networks and of its target networks, given one of each kind."""

    def read_arguments(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(self.arguments(**kwargs))
        except ValidationError as error:
            first = error.errors()[0]
            key, problem = str(first["loc"][0]), first["msg"].removeprefix("Input ")
            if key not in self.arguments.model_fields:
                raise self._unknown(key) from None
            raise InputError(f"agent.kwargs.{key}: {problem}; got {first['input']!r}.") from None

    def check_actions(self, actions: Actions) -> None:
        if self.is_discrete != actions.discrete:
            fitting = [k.name for k in BUILT_IN.values() if k.is_discrete == actions.discrete]
            raise InputError(
                f"agent.kind {self.name} cannot take this environment's "
                f"{'Discrete' if actions.discrete else 'continuous'} actions. "
                f"Use {' or '.join(fitting)}."
            )

    def _unknown(self, key: str) -> InputError:
        owners = [kind.name for kind in BUILT_IN.values() if key in kind.arguments.model_fields]
        hint = (
            f" It belongs to agent.kind={owners[0]}."
            if owners
            else suggestion(key, self.arguments.model_fields)
        )
        return InputError(f"agent.kwargs.{key}: {self.name} takes no such argument.{hint}")


class DQNKind(BuiltInKind):
    """Double DQN."""

    name, arguments, is_discrete = "dqn", DQNArguments, True

    def torch_class(self) -> "type[Agent]":
        from replayflow.pipeline.agents.dqn import DQN

        return DQN

    def fused_class(self) -> "Callable[[Any, Team], FusedAgent]":
        from replayflow.pipeline.agents.fused.dqn import FusedDQN

        return FusedDQN

    def network_sizes(self, policy: int, critic: int) -> tuple[int, int]:
        return policy, policy


class TD3Kind(BuiltInKind):
    """TD3."""

    name, arguments, is_discrete = "td3", TD3Arguments, False

    def torch_class(self) -> "type[Agent]":
        from replayflow.pipeline.agents.td3 import TD3

        return TD3

    def fused_class(self) -> "Callable[[Any, Team], FusedAgent]":
        from replayflow.pipeline.agents.fused.td3 import FusedTD3

        return FusedTD3

    def network_sizes(self, policy: int, critic: int) -> tuple[int, int]:
        return policy + 2 * critic, policy + 2 * critic


class SACKind(BuiltInKind):
    """Soft actor-critic."""

    name, arguments, is_discrete = "sac", SACArguments, False

    def torch_class(self) -> "type[Agent]":
        from replayflow.pipeline.agents.sac import SAC

        return SAC

    def fused_class(self) -> "Callable[[Any, Team], FusedAgent]":
        from replayflow.pipeline.agents.fused.sac import FusedSAC

        return FusedSAC

    def network_sizes(self, policy: int, critic: int) -> tuple[int, int]:
        return policy + 2 * critic, 2 * critic


BUILT_IN: Mapping[str, BuiltInKind] = {
    kind.name: kind for kind in (DQNKind(), TD3Kind(), SACKind())
}


def agent_kind(config: Config) -> AgentKind:
    """The kind that `agent.kind` names. A name that is neither known nor a class is refused."""
    name = str(config.agent.kind)
    if not config.agent.is_built_in:
        return UsersKind(name)
    if name not in BUILT_IN:
        raise InputError(
            f"agent.kind is {', '.join(BUILT_IN)} or file.py:Class; got {name!r}."
            f"{suggestion(name, BUILT_IN)}"
        )
    return BUILT_IN[name]
