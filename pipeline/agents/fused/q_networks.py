"""The fused twins of DQN's networks, from observations to a value head's outputs by choice."""

from typing import NamedTuple, cast

from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.agents.fused.choices import Choices
from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, with_compiled_methods
from replayflow.pipeline.agents.fused.encoder import Encoded, Encoder, fused_encoder
from replayflow.pipeline.agents.fused.network import Network, Pass
from replayflow.pipeline.agents.fused.parameters import FusedAdam
from replayflow.pipeline.agents.fused.sets import MemberQ, Pooled, Pooling
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder
from replayflow.pipeline.agents.networks.sets import SetEncoder


@with_compiled_methods
class ChoiceQ(NamedTuple):
    """The twin of an encoder, an `Mlp` and a `ByChoice`."""

    encoder: Encoder | Pooling
    network: Network
    choices: Choices

    def evaluate(self, parameters: Vector, obs: Matrix, room: Vector) -> "ChoicePass":
        """The head's outputs for each choice, from the online or the target `parameters`."""
        encoded = self.encoder.encode(parameters, obs)
        forward = self.network.within(parameters).forward(encoded.features, room)
        return ChoicePass(self, encoded, forward, self.choices.arrange(forward.outputs))


@with_compiled_methods
class ChoicePass(NamedTuple):
    """A pass through a `ChoiceQ`."""

    q: ChoiceQ
    encoded: Encoded | Pooled
    last: Pass
    by_choice: Matrix

    def propagate(self, of_by_choice: Matrix, gradient: Vector) -> None:
        """Fills `gradient`, given that of `by_choice`."""
        of_outputs = self.q.choices.arrange_backward(of_by_choice)
        of_features = self.last.backward(of_outputs, gradient, self.q.encoder.width)
        self.encoded.encode_backward(of_features, gradient)


def fused_q(agent: DQN, optimizer: FusedAdam, choices: Choices) -> ChoiceQ | MemberQ:
    """The twin of `agent.q`, whose parameters `optimizer` has."""
    (encoder,) = (one for one in agent.q.modules() if isinstance(one, DefaultEncoder))
    network = optimizer.network(agent.q)
    if not encoder.sets:
        return ChoiceQ(fused_encoder(encoder), network, choices)
    (part,), (module,) = encoder.seen_sets, encoder.sets
    layers = optimizer.layers(cast(SetEncoder, module).layers)
    pooling = Pooling(part.slots, part.width, layers)
    if agent.spec.picks is None:
        return ChoiceQ(pooling, network, choices)
    return MemberQ(pooling, network, agent.head.size)
