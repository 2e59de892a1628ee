"""Translates torch modules into calls of the C kernels.

A kernel's weights have the inputs on their first axis. Its inner loop then runs over the outputs,
which a compiler can vectorize without reordering a sum, and an input of 0 costs nothing.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import singledispatch
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.networks.encoders import (
    DefaultEncoder,
    GridEncoder,
    ImageEncoder,
    LightImageEncoder,
)
from replayflow.pipeline.agents.networks.memory import Memory
from replayflow.pipeline.agents.networks.sets import SetEncoder
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.c.code import Code, Vector, literal
from replayflow.pipeline.spaces.observations import PlanarPart
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import MEMBER_FEATURES, POOLED_FEATURES, SetPart


class Members(NamedTuple):
    """A set, whose members are preprocessed one at a time, so that the stack stays small."""

    part: SetPart
    mask: str
    """The parameter that marks the slots which hold members."""
    preprocess: Callable[[Vector], object]
    """Adds the statements that put the numbers of the member in `slot` into a vector."""

    @contextmanager
    def each(self, code: Code, context: list[Vector]) -> Iterator[Vector]:
        """Loops over the members. Yields a network's input: a flag, the member, and `context`."""
        width = self.part.width
        given = code.joined("member", code.buffer("slot", width, zeroed=True), *context)
        code.line(f"{given}[0] = 1.0f;")
        with code.block(f"for (int32_t slot = 0; slot < {self.part.slots}; slot++)"):
            code.line(f"if (!{self.mask}[slot]) continue;")
            self.preprocess(given.part(1, width - 1))
            yield given


def dense(code: Code, given: Vector, weight: Tensor, bias: Tensor) -> Vector:
    """A linear layer, whose `weight` is (outputs, inputs) as in torch."""
    result = code.buffer("layer", len(weight))
    weights, biases = code.constant("weight", weight.T), code.constant("bias", bias)
    code.run("dense", given, given.size, weights, biases, result.size, result)
    return result


def layers(code: Code, given: Vector, modules: Iterable[nn.Module]) -> Vector:
    """Flat layers in a row. The first must be linear, since the others work in place."""
    for module in modules:
        match module:
            case nn.Linear():
                given = dense(code, given, module.weight, module.bias)
            case nn.LayerNorm():
                gain, shift = (
                    code.constant("gain", module.weight),
                    code.constant("shift", module.bias),
                )
                code.run("layer_norm", given, given.size, gain, shift, literal(module.eps))
            case nn.ReLU():
                code.run("relu", given, given.size)
            case _:
                raise _no_translation(module)
    return given


def some_outputs(code: Code, given: Vector, network: nn.Sequential, rows: slice) -> Vector:
    """A network that ends in a linear layer, of which only some outputs are needed to act."""
    *hidden, last = network
    assert isinstance(last, nn.Linear)
    return dense(code, layers(code, given, hidden), last.weight[rows], last.bias[rows])


def encode(code: Code, encoder: DefaultEncoder, parts: Mapping[str, Vector | Members]) -> Vector:
    """The features that `encoder` makes of the preprocessed `parts`."""
    features = []
    for part, module in zip(encoder.seen, encoder.parts, strict=True):
        features.append(_encode_part(module, code, cast(Vector, parts[part.name]), part))
    context = list(features)
    for part, module in zip(encoder.seen_sets, encoder.sets, strict=True):
        assert isinstance(module, SetEncoder)
        features.append(_pool(code, module, cast(Members, parts[part.name]), context))
    return code.joined("features", *features)


def _pool(code: Code, encoder: SetEncoder, members: Members, context: list[Vector]) -> Vector:
    pooled = code.buffer("pooled", POOLED_FEATURES, zeroed=True)
    with members.each(code, context) as given:
        code.run("pool", layers(code, given, encoder.layers), MEMBER_FEATURES, pooled)
    code.run("end_pool", pooled, MEMBER_FEATURES)
    return pooled


def remember(code: Code, memory: Memory, encoded: Vector, state: Vector) -> Vector:
    """Steps the LSTM in `state`, and returns the features that the agent sees."""
    of_input, of_output, input_bias, output_bias = memory.lstm.parameters()
    width = memory.lstm.hidden_size
    output, last_action = state.part(0, width), state.part(2 * width, state.size - 2 * width)
    given = code.joined("recalled", encoded, last_action, output)
    gates = dense(code, given, torch.cat([of_input, of_output], dim=1), input_bias + output_bias)
    code.run("lstm", gates, width, output, state.part(width, width))
    return code.joined("features", encoded, output)


class _Maps(NamedTuple):
    """Feature maps, laid out as (height, width, channels)."""

    values: Vector
    height: int
    width: int

    @property
    def channels(self) -> int:
        return self.values.size // (self.height * self.width)


@singledispatch
def _encode_part(encoder: nn.Module, code: Code, values: Vector, part: Part) -> Vector:
    if not isinstance(encoder, nn.Flatten):
        raise _no_translation(encoder)
    return values


@_encode_part.register
def _encode_grid(encoder: GridEncoder, code: Code, values: Vector, part: PlanarPart) -> Vector:
    return _convolve(code, _planes_last(code, values, part), encoder.filters).values


@_encode_part.register
def _encode_image(encoder: ImageEncoder, code: Code, values: Vector, part: PlanarPart) -> Vector:
    end = [type(layer) for layer in encoder.layers].index(nn.Flatten)
    maps = _convolutions(code, _planes_last(code, values, part), list(encoder.layers)[:end])
    return layers(code, maps, list(encoder.layers)[end + 1 :])


@_encode_part.register
def _encode_lightly(
    encoder: LightImageEncoder, code: Code, values: Vector, part: PlanarPart
) -> Vector:
    planes, means = _planes_last(code, values, part), code.buffer("means", part.planes)
    centred = code.buffer("centred", values.size)
    code.run("centre_planes", planes.values, math.prod(part.sides), part.planes, means, centred)
    maps = _convolutions(code, planes._replace(values=centred), encoder.convolutions)
    return layers(code, code.joined("features", maps, means), encoder.projection)


def _planes_last(code: Code, values: Vector, part: PlanarPart) -> _Maps:
    before, places = math.prod(part.shape[: part.height_axis]), math.prod(part.sides)
    if before > 1:
        planes = code.buffer("planes", values.size)
        code.run("transpose", values, before, places, part.planes // before, planes)
        values = planes
    return _Maps(values, *part.sides)


def _convolutions(code: Code, maps: _Maps, modules: Iterable[nn.Module]) -> Vector:
    """Convolutions that each have a ReLU after them, flattened with the channels first."""
    for module in modules:
        maps = _convolve(code, maps, module) if isinstance(module, nn.Conv2d) else maps
    flat = code.buffer("flat", maps.values.size)
    code.run("transpose", maps.values, maps.height * maps.width, maps.channels, 1, flat)
    return flat


def _convolve(code: Code, maps: _Maps, layer: nn.Conv2d) -> _Maps:
    """A convolution with square filters, and a ReLU."""
    side, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
    height, width = ((one + 2 * padding - side) // stride + 1 for one in (maps.height, maps.width))
    result = code.buffer("maps", height * width * layer.out_channels)
    weights = code.constant("weight", layer.weight.permute(2, 3, 1, 0))
    shape = (maps.height, maps.width, maps.channels, side, stride, padding, layer.out_channels)
    code.run("convolve", maps.values, *shape, weights, code.constant("bias", layer.bias), result)
    code.run("relu", result, result.size)
    return _Maps(result, height, width)


def _no_translation(module: nn.Module) -> InputError:
    return InputError(f"The export in C cannot hold a {type(module).__name__}. Export as .onnx.")
