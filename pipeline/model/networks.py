"""Builds the torch modules that a run's settings describe: all that its weights consist of."""

import copy
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from replayflow.pipeline.agents.agent import Agent, AgentSpec, BuiltInAgent
from replayflow.pipeline.agents.kinds import agent_kind
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder, UserEncoder, by_key
from replayflow.pipeline.agents.networks.layers import first_layers
from replayflow.pipeline.agents.networks.memory import Memory
from replayflow.pipeline.agents.transitions import Observation
from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.seeding import Stream, derive_seed
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.normalization.preprocessing import Preprocessor
from replayflow.pipeline.model.normalization.rewards import RewardUnit, RunningRewardUnit
from replayflow.pipeline.model.recurrent_state import code_width
from replayflow.pipeline.spaces.spaces import Observations, Spaces
from replayflow.pipeline.usercode.loading import load_object

EncoderFactory = Callable[[], nn.Module]


class Networks(nn.Module):
    """An agent, its memory if it has one, and the scales of its observations and rewards.

    Its `state_dict` is what a run stores and publishes as its weights, so the names of its four
    children are part of the stored format. Every process builds the same initial weights from the
    run's seed.
    """

    def __init__(self, config: Config, spaces: Spaces, example: Observations, device: str) -> None:
        """`example` is any batch of observations, from which the layers get their sizes."""
        super().__init__()
        self.spaces, self.device = spaces, torch.device(device)
        self._is_built_in = config.agent.is_built_in
        self.preprocess = Preprocessor(spaces, bool(config.env.normalize_obs))
        self.reward_unit = (
            RunningRewardUnit(spaces.actions.discrete) if self._is_built_in else RewardUnit()
        )
        seen = self.preprocess({name: torch.from_numpy(values) for name, values in example.items()})
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(config.seed, Stream.NETWORK))
            self.memory, self.agent = _build(config, spaces, seen)
        # The scales stay on the CPU, since they need float64, which some devices lack.
        self.preprocess.move_to(self.device)
        self.agent.to(self.device)
        if self.memory is not None:
            self.memory.to(self.device)
        self.eval()

    @property
    def built_in_agent(self) -> BuiltInAgent | None:
        """The agent, unless it is the user's own, of which only `Agent`'s methods are asked."""
        return cast(BuiltInAgent, self.agent) if self._is_built_in else None

    def feature_columns(self) -> dict[str, slice]:
        """Where each flattened part of the observation lies among the `input_layers`' inputs.

        It is empty with the user's own agent or encoder, whose layers are unknown.
        """
        encoders = (module for module in self.modules() if isinstance(module, DefaultEncoder))
        encoder = next(encoders, None) if self._is_built_in else None
        return {} if encoder is None else encoder.flattened_columns()

    def input_layers(self) -> list[tuple[Tensor, Tensor]]:
        """The weight and bias of each layer whose input begins with the encoder's features."""
        layers: list[tuple[Tensor, Tensor]] = [(x.weight, x.bias) for x in first_layers(self.agent)]
        return layers if self.memory is None else [*layers, self.memory.input_layer()]

    def on_device(self, values: NDArray[Any]) -> Tensor:
        """An array as a tensor on the agent's device."""
        return to_tensor(values).to(self.device)


def to_tensor(values: NDArray[Any]) -> Tensor:
    """An array as a tensor. Float64 becomes float32, since Apple's GPUs lack it."""
    return torch.from_numpy(values.astype(np.float32) if values.dtype == np.float64 else values)


def _build(config: Config, spaces: Spaces, example: Observation) -> tuple[Memory | None, Agent]:
    """A new memory, if the settings ask for one, and a new agent."""
    new_encoder = _encoder_factory(config, spaces, example)
    if not (width := config.agent.memory):
        return None, _agent(config, spaces, new_encoder, _feature_count(new_encoder(), example))
    encoder = new_encoder()
    features = _feature_count(encoder, example)
    memory = Memory(encoder, features, code_width(spaces.actions), width)
    # The agent is the usual one, and sees the memory's features as its observation.
    agent = _agent(config, spaces, lambda: UserEncoder(nn.Identity()), features + width)
    # The memory learns from the values' loss alone, as a shared encoder does in Yarats et al. 2021.
    cast(BuiltInAgent, agent).value_optimizer.parameters += memory.parameters()
    return memory, agent


def _agent(config: Config, spaces: Spaces, new_encoder: EncoderFactory, features: int) -> Agent:
    kind = agent_kind(config)
    kwargs = kind.read_arguments(config.agent.kwargs)
    spec = AgentSpec(
        discrete=spaces.actions.discrete,
        action_size=spaces.actions.size,
        hidden=config.agent.hidden,
        lr=config.learn.largest_lr,
        features=features,
        encoder=new_encoder,
        choices=spaces.actions.choices,
        picks=next((part for part in spaces.sets if part.name == spaces.actions.picks), None),
    )
    return kind.torch_class()(spec, **copy.deepcopy(kwargs))


def _encoder_factory(config: Config, spaces: Spaces, example: Observation) -> EncoderFactory:
    """A function that makes a new encoder: the default one, or that of `agent.network`."""
    if config.agent.network is None:
        return lambda: DefaultEncoder(spaces.seen, config.agent)
    factory = load_object(config.agent.network)
    shapes = by_key({name: tuple(values.shape[1:]) for name, values in example.parts.items()})

    def make() -> nn.Module:
        module = factory(shapes)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"agent.network gave a {type(module).__name__}; expected an nn.Module."
            )
        encoder = UserEncoder(module).eval()
        encoder(example)  # This gives lazy layers their sizes, without which they cannot be copied.
        return encoder.train()

    return make


def _feature_count(encoder: nn.Module, example: Observation) -> int:
    """The width of an encoder's output. It refuses one whose output is not (batch, features)."""
    with torch.no_grad():
        features = encoder.eval()(example)
    count = len(next(iter(example.parts.values())))
    if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == count):
        got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(
            f"agent.network returned {got} for {count} observations; expected ({count}, features)."
        )
    return features.shape[1]
