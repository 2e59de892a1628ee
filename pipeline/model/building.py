"""Builds the agent that the settings describe."""

import copy
from collections.abc import Callable, Mapping

import torch
from torch import nn

from replayflow.pipeline.agents.agent import Agent, AgentSpec, Observation
from replayflow.pipeline.agents.arguments import read_arguments
from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder, UserEncoder, by_key
from replayflow.pipeline.agents.sac import SAC
from replayflow.pipeline.agents.td3 import TD3
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.usercode.loading import check_arguments, load_object

BUILT_IN: Mapping[str, type[Agent]] = {"dqn": DQN, "td3": TD3, "sac": SAC}


def build_agent(
    config: Config,
    spaces: Spaces,
    example: Observation,
    encoder: Callable[[], nn.Module] | None = None,
) -> Agent:
    """`example` is any batch of observations: the encoder's sizes are read off it."""
    kind, kwargs = str(config.agent.kind), config.agent.kwargs
    if kind in BUILT_IN:
        factory, kwargs = BUILT_IN[kind], read_arguments(kind, kwargs)
    else:
        factory = load_object(kind)
        if not (isinstance(factory, type) and issubclass(factory, Agent)):
            raise InputError(f"agent.kind: {kind} is not a subclass of replayflow.Agent.")
        check_arguments(factory, kwargs, "agent.kwargs")
    encoder = encoder or encoder_factory(config, spaces, example)
    spec = AgentSpec(
        discrete=spaces.actions.discrete,
        action_size=spaces.actions.size,
        hidden=config.agent.hidden,
        lr=config.learn.largest_lr,
        features=feature_count(encoder(), example),
        encoder=encoder,
        choices=spaces.actions.choices,
    )
    return factory(spec, **copy.deepcopy(kwargs))


def encoder_factory(
    config: Config, spaces: Spaces, example: Observation
) -> Callable[[], nn.Module]:
    if config.agent.network is None:
        return lambda: DefaultEncoder(spaces.seen, config.agent.filters)
    factory = load_object(config.agent.network)
    shapes = by_key({name: tuple(values.shape[1:]) for name, values in example.parts.items()})

    def make() -> nn.Module:
        module = factory(shapes)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"agent.network gave a {type(module).__name__}; expected an nn.Module."
            )
        encoder = UserEncoder(module).eval()
        encoder(example)  # Lazy layers get their sizes, so that they can be copied.
        return encoder.train()

    return make


def feature_count(encoder: nn.Module, example: Observation) -> int:
    with torch.no_grad():
        features = encoder.eval()(example)
    count = len(next(iter(example.parts.values())))
    if not (isinstance(features, torch.Tensor) and features.ndim == 2 and len(features) == count):
        got = (
            tuple(features.shape) if isinstance(features, torch.Tensor) else type(features).__name__
        )
        raise InputError(
            f"agent.network returned {got} for {count} observations; expected ({count}, features)."
        )
    return features.shape[1]
