"""Builds the agent that the settings describe."""

import copy
from collections.abc import Callable

import torch
from torch import nn

from replayflow.pipeline.agents.agent import Agent, AgentSpec, Observation
from replayflow.pipeline.agents.kinds import agent_kind
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder, UserEncoder, by_key
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.usercode.loading import load_object


def build_agent(
    config: Config,
    spaces: Spaces,
    example: Observation,
    encoder: Callable[[], nn.Module] | None = None,
) -> Agent:
    """`example` is any batch of observations: the encoder's sizes are read off it."""
    kind = agent_kind(config)
    kwargs = kind.read_arguments(config.agent.kwargs)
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
    return kind.torch_class()(spec, **copy.deepcopy(kwargs))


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
