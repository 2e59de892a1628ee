"""The parameters of an exported C function, with what its header says of each."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from replayflow.pipeline.model.exporting import SLOTS
from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.model.recurrent_state import STATE
from replayflow.pipeline.spaces.actions import ContinuousPart, DiscretePart
from replayflow.pipeline.spaces.legends import Legend
from replayflow.pipeline.spaces.masks import INFO_MASK
from replayflow.pipeline.spaces.observations import BinaryPart, CategoricalPart, GridPart
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart

_COARSEST_FLOAT = 1e-3
"""An input is a double if a float would round it by more than this many standard deviations."""
_FLOAT_EPSILON = 2.0**-24
_MOST_LISTED = 256


class Parameter(NamedTuple):
    """One array that the function takes."""

    key: str
    """The name of its part, which is the user's text."""
    ctype: str
    shape: tuple[int, ...]
    meaning: str
    elements: list[tuple[str, str | None, str]]
    """The places, the name and the bounds of each element, or of all that are alike."""
    is_input: bool = True
    name: str = ""
    """Its name in C."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def parameters_of(networks: Networks, legends: Mapping[str, Legend]) -> dict[str, Parameter]:
    """The function's parameters by key: the inputs, the recurrent state, and then the outputs."""
    spaces = networks.spaces
    found = [one for part in spaces.inputs for one in _inputs(networks, part, legends)]
    if networks.memory is not None:
        meaning = (
            "the policy's memory. Set it to zeros at the start of each episode, and then leave it "
            "to this function, which updates it"
        )
        found.append(Parameter(STATE, "float", (networks.memory.state_width,), meaning, [], False))
    found += (_output(part, legends.get(part.name, Legend())) for part in spaces.actions.parts)
    named: dict[str, Parameter] = {}
    for one in found:
        # Each key begins with obs, action or state, so no name is a word of C or of its library.
        name = re.sub("[^a-z0-9]+", "_", one.key.lower()).strip("_")[:48]
        while name in (other.name for other in named.values()):
            name += "_2"
        named[one.key] = one._replace(name=name)
    return named


def _inputs(networks: Networks, part: Part, legends: Mapping[str, Legend]) -> Iterator[Parameter]:
    legend, spaces = legends.get(part.name), networks.spaces
    if isinstance(part, SetPart):
        meaning = f"a set, in {part.slots} slots. The elements of each member are"
        elements = _elements(legend, part.width - 1)
        shape = (part.slots, *part.member_shape)
        yield Parameter(part.name, _real_type(networks, part), shape, meaning, elements)
        meaning = "1 for each slot that holds a member, and 0 for each that is to be ignored"
        yield Parameter(part.name + SLOTS, "uint8_t", (part.slots,), meaning, [])
    elif isinstance(part, CategoricalPart):
        elements = _elements(Legend(low=part.starts, high=part.allowed_values[1]), len(part.sizes))
        yield Parameter(part.name, "int32_t", part.shape, "discrete values", elements)
    elif part in spaces.mask_parts:
        meaning = "the action mask, in the form that the simulator gives it"
        if part.name == INFO_MASK or part.shape == (sum(spaces.actions.choices),):
            meaning = (
                "the action mask: 1 for each choice that is allowed, and 0 for the others. It has "
                "the choices of the action's discrete elements in order, and must allow one of each"
            )
        yield Parameter(part.name, "uint8_t", part.shape, meaning, [])
    elif isinstance(part, BinaryPart | GridPart) or part.dtype == "bool":
        yield Parameter(part.name, "uint8_t", part.shape, "flags, each 0 or 1", [])
    else:
        ctype = "uint8_t" if part.is_image else _real_type(networks, part)
        meaning = "pixels" if part.is_image else "numbers, in the simulator's own units"
        yield Parameter(
            part.name, ctype, part.shape, meaning, _elements(legend, math.prod(part.shape))
        )


def _real_type(networks: Networks, part: Part) -> str:
    """`float`, unless the part is so far from 0 that a float would lose its variation."""
    step = networks.preprocess.standardized.get(part.name)
    if step is None or step.mean.element_size() == 4:
        return "float"
    is_coarse = step.mean.abs() * _FLOAT_EPSILON > step.deviation * _COARSEST_FLOAT
    return "double" if (is_coarse & (step.deviation > 0)).any() else "float"


def _output(part: DiscretePart | ContinuousPart, legend: Legend) -> Parameter:
    low, high = (bound.ravel().tolist() for bound in part.bounds())
    elements = _elements(Legend(low=low, high=high, names=legend.names), part.width)
    if isinstance(part, ContinuousPart):
        meaning = "whole numbers" if part.rounded else "numbers, in the simulator's own units"
        return Parameter(part.name, "float", part.shape, meaning, elements, False)
    meaning = "the chosen member's slot, or the first if there is none" if part.picks else "choices"
    return Parameter(part.name, "int32_t", part.shape, meaning, elements, False)


def _elements(legend: Legend | None, size: int) -> list[tuple[str, str | None, str]]:
    """A row for each element, or one for all if there are many, or if nothing tells them apart."""
    if legend is None:
        return [("all", None, "the run has no record of their bounds")]
    rows = [legend.element(index) for index in range(size)]
    if size > _MOST_LISTED or (size > 1 and len(set(rows)) == 1):
        return [("all", None, _bounds(*legend.widest()))]
    return [(f"[{at}]", name, _bounds(low, high)) for at, (name, low, high) in enumerate(rows)]


def _bounds(low: float | None, high: float | None) -> str:
    if low is None:
        return "unbounded" if high is None else f"at most {high:.7g}"
    return f"at least {low:.7g}" if high is None else f"from {low:.7g} to {high:.7g}"
