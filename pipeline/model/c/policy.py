"""Translates a greedy policy, from raw observations to actions, into the body of a C function."""

import math
from collections.abc import Mapping
from functools import partial
from typing import TypeVar

import numpy as np
from torch import nn

from replayflow.pipeline.agents.actor_critic import ActorCritic, MixedCritics
from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder, OneHot
from replayflow.pipeline.agents.networks.layers import Mlp
from replayflow.pipeline.agents.networks.sets import MemberValues
from replayflow.pipeline.model.c.code import Code, Vector, literal
from replayflow.pipeline.model.c.networks import Members, encode, remember, some_outputs
from replayflow.pipeline.model.c.signature import Parameter
from replayflow.pipeline.model.exporting import SLOTS
from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.model.normalization.standardization import CLIP_DEVIATIONS, Standardize
from replayflow.pipeline.model.recurrent_state import STATE, code_width
from replayflow.pipeline.spaces.actions import ContinuousPart, DiscretePart
from replayflow.pipeline.spaces.observations import ImagePart
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart

Found = TypeVar("Found", bound=nn.Module)


def translate(networks: Networks, parameters: Mapping[str, Parameter]) -> Code:
    """The code of a built-in agent with the built-in encoder."""
    return _Translation(networks, parameters).code


class _Translation:
    """Writes the stages of a policy in order: preprocessing, memory, the agent and the action."""

    def __init__(self, networks: Networks, parameters: Mapping[str, Parameter]) -> None:
        self.code = code = Code()
        self._spaces, self._parameters = networks.spaces, parameters
        code.comment("Preprocess the observation.")
        steps = zip(self._spaces.seen, networks.preprocess.steps, strict=True)
        self._parts = {part.name: self._preprocessed(part, step) for part, step in steps}
        self._recalled = last_action = None
        if (memory := networks.memory) is not None:
            code.comment("Update the memory.")
            state, width = Vector(STATE, memory.state_width), code_width(self._spaces.actions)
            self._recalled = remember(code, memory, self._features(memory), state)
            last_action = state.part(state.size - width, width)
        agent = networks.agent
        assert isinstance(agent, DQN | ActorCritic)
        continuous, values = self._dqn(agent) if isinstance(agent, DQN) else self._actor(agent)
        code.comment("Give the action in the simulator's terms.")
        self._act(continuous, values, last_action)

    def _preprocessed(self, part: Part, step: nn.Module) -> Vector | Members:
        name = self._parameters[part.name].name
        if isinstance(part, SetPart):
            element = self._element(part, step, f"{name}[slot * {part.width - 1} + i]")
            mask = self._parameters[part.name + SLOTS].name
            return Members(part, mask, partial(self.code.fill, expression=element))
        size = part.features() if isinstance(step, OneHot) else math.prod(part.shape)
        return self.code.fill(
            self.code.buffer("seen", size), self._element(part, step, f"{name}[i]")
        )

    def _element(self, part: Part, step: nn.Module, raw: str) -> str:
        """The expression for element `i` of a preprocessed part, given that for a `raw` one."""
        code, parameter = self.code, self._parameters[part.name]
        if isinstance(step, Standardize):
            ctype = "float" if step.mean.element_size() == 4 else "double"
            centred = f"{raw} - {code.constant('mean', step.mean, ctype)}[i]"
            centred = centred if ctype == "float" else f"(float)((double){centred})"
            deviation = f"{code.constant('deviation', step.deviation)}[i]"
            score = code.call("standardized", centred, deviation, literal(CLIP_DEVIATIONS))
            return f"{literal(step.std)} * {score}"
        if isinstance(step, OneHot):
            elements = code.constant("element", step.element, "int32_t")
            values = code.constant("value", step.value, "int32_t")
            return f"(float)({parameter.name}[{elements}[i]] == {values}[i])"
        scale = f" / {literal(part.brightest)}" if isinstance(part, ImagePart) else ""
        return f"(float){raw}{scale}"

    def _features(self, network: nn.Module) -> Vector:
        """What the encoder in `network` gives. With memory, the agent's networks have none."""
        return self._recalled or encode(self.code, _inside(network, DefaultEncoder), self._parts)

    def _dqn(self, agent: DQN) -> tuple[None, Vector]:
        """The value of each choice, less a term that all share."""
        code, size = self.code, agent.head.size
        code.comment("Value each choice.")
        features, network = self._features(agent.q), _inside(agent.q, Mlp)
        advantages = slice(size * agent.arguments.dueling, None, size)
        if not isinstance(agent.q, MemberValues):
            return None, some_outputs(code, features, network, advantages)
        members = self._parts[str(self._spaces.actions.picks)]
        assert isinstance(members, Members)
        values = code.buffer("values", members.part.slots, zeroed=True)
        with members.each(code, [features]) as given:
            code.line(f"{values}[slot] = {some_outputs(code, given, network, advantages)}[0];")
        return None, values

    def _actor(self, agent: ActorCritic) -> tuple[Vector, Vector | None]:
        """The continuous elements from -1 to 1, and the first critic's values of the choices."""
        code, critics, size = self.code, agent.critics, agent.critics.head.size
        code.comment("Run the actor.")
        actor, means = agent.get_submodule("actor"), slice(agent.spec.action_size)
        continuous = some_outputs(code, self._features(actor), _inside(actor, Mlp), means)
        code.fill(continuous, f"tanhf({continuous}[i])")
        if not isinstance(critics, MixedCritics):
            return continuous, None
        code.comment("Value each discrete choice beside these continuous elements.")
        given = code.joined("features", self._features(critics), continuous)
        return continuous, some_outputs(code, given, critics.first, slice(size, None, size))

    def _legal(self) -> Vector | None:
        """A flag for each choice that says whether it is legal, or None if all always are."""
        code, spaces, tests = self.code, self._spaces, []
        if spaces.mask_parts:
            given = [self._parameters[part.name] for part in spaces.mask_parts]
            each = [
                code.fill(code.buffer("mask", one.size), f"(float){one.name}[i]") for one in given
            ]
            flags = code.joined("mask", *each)
            if spaces.mask_columns is None:
                tests.append(f"{flags}[i] != 0.0f")
            else:
                columns = code.constant("column", spaces.mask_columns[0], "int32_t")
                forbidding = code.constant("forbidding", spaces.mask_columns[1])
                tests.append(f"{flags}[{columns}[i]] != {forbidding}[i]")
        if spaces.actions.picks:
            tests.append(f"{self._parameters[spaces.actions.picks + SLOTS].name}[i]")
        if not tests:
            return None
        legal = code.buffer("legal", sum(spaces.actions.choices))
        return code.fill(legal, f"{' && '.join(tests)} ? 1.0f : 0.0f")

    def _act(self, continuous: Vector | None, values: Vector | None, codes: Vector | None) -> None:
        """Writes the outputs, and with memory the action's code into `codes`."""
        actions, legal = self._spaces.actions, self._legal()
        element = choice = 0
        for part in actions.parts:
            if isinstance(part, ContinuousPart):
                assert continuous is not None
                own = continuous.part(element, part.width)
                self._scale(part, own, codes and codes.part(element, part.width))
                element += part.width
            else:
                assert values is not None
                count = sum(part.sizes)
                own_codes = codes and codes.part(actions.continuous_size + choice, count)
                own_legal = legal and legal.part(choice, count)
                self._choose(part, values.part(choice, count), own_legal, own_codes)
                choice += count

    def _scale(self, part: ContinuousPart, values: Vector, codes: Vector | None) -> None:
        """Does what `part.to_env` does, in doubles like it, and for `codes` `part.normalized`."""
        code, output = self.code, Vector(self._parameters[part.name].name, part.width)
        low, high = (
            f"{code.constant(end, getattr(part, end), 'double')}[i]" for end in ("low", "high")
        )
        code.fill(output, code.call("scaled", f"{values}[i]", low, high, int(part.rounded)))
        if codes is not None:
            code.fill(codes, code.call("unscaled", f"{output}[i]", low, high, int(part.rounded)))

    def _choose(
        self, part: DiscretePart, values: Vector, legal: Vector | None, codes: Vector | None
    ) -> None:
        code, output = self.code, self._parameters[part.name].name
        offsets = np.cumsum((0, *part.sizes)).tolist()
        for element, (start, size) in enumerate(zip(part.starts, part.sizes, strict=True)):
            at = offsets[element]
            best = code.call(
                "best", values.part(at, size), legal.part(at, size) if legal else 0, size
            )
            code.line(f"{output}[{element}] = {best}{f' + {start}' if start else ''};")
            if codes is not None:
                code.fill(codes.part(at, size), f"(float)({output}[{element}] == {start} + i)")


def _inside(network: nn.Module, kind: type[Found]) -> Found:
    """The first module of this `kind` in `network`."""
    return next(module for module in network.modules() if isinstance(module, kind))
