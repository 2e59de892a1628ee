"""The fused twins of the networks over a set, which spend nothing on its padding.

The members of all the samples are gathered into one matrix, with a column for each. Their number
differs from batch to batch, so these networks make their own tapes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from replayflow.pipeline.agents.fused.batches import copy_into
from replayflow.pipeline.agents.fused.compiler import (
    Integers,
    Matrix,
    Vector,
    helper,
    with_compiled_methods,
)
from replayflow.pipeline.agents.fused.network import Network, Pass
from replayflow.pipeline.spaces.sets import MEMBER_FEATURES, POOLED_FEATURES


class Members(NamedTuple):
    """The members of some samples' sets. An empty set has its first slot here, with a flag of 0."""

    edges: Integers
    """The columns of each sample lie between two of these."""
    slots: Integers
    """The slot of each column."""
    numbers: Matrix
    """What those slots hold, as (width, columns). The first row has the flags."""


@with_compiled_methods
class Pooling(NamedTuple):
    """The twin of a `DefaultEncoder` with one set, whose other parts are only flattened.

    The set has the last rows of the observations.
    """

    slots: int
    slot_width: int
    layers: Network
    width: int = POOLED_FEATURES
    """How many of the last features depend on parameters."""

    def encode(self, parameters: Vector, obs: Matrix) -> "Pooled":
        """The features of `obs`: its other parts, and then those of its set."""
        others = len(obs) - self.slots * self.slot_width
        members = _gathered(obs[others:], self.slot_width)
        features = np.zeros((others + POOLED_FEATURES, obs.shape[1]), float32)
        copy_into(obs[:others].ravel(), features.ravel())
        encoded = _over_members(self.layers.within(parameters), members, features[:others])
        _pool(members, encoded.outputs, features[others:])
        return Pooled(members, encoded, features)


@with_compiled_methods
class Pooled(NamedTuple):
    """A pass through a `Pooling`."""

    members: Members
    encoded: Pass
    features: Matrix

    def encode_backward(self, of_features: Matrix, gradient: Vector) -> None:
        """Fills in the encoder's part of `gradient`, given that of the set's own features."""
        edges, flags, outputs = self.members.edges, self.members.numbers[0], self.encoded.outputs
        maxima = self.features[len(self.features) - 1 - MEMBER_FEATURES :]
        of_outputs = np.zeros(outputs.shape, float32)
        for unit in range(MEMBER_FEATURES):
            for i in range(len(edges) - 1):
                of_each = of_features[unit, i] / (edges[i + 1] - edges[i])
                of_maximum = of_features[MEMBER_FEATURES + unit, i]
                for column in range(edges[i], edges[i + 1]):
                    if flags[column] and outputs[unit, column] > 0:
                        of_outputs[unit, column] = of_each
                        if outputs[unit, column] == maxima[unit, i]:
                            of_outputs[unit, column] += of_maximum
                            of_maximum = float32(0)  # Equal members share one maximum.
        self.encoded.backward(of_outputs, gradient, 0)


@with_compiled_methods
class MemberQ(NamedTuple):
    """The twin of `MemberValues`."""

    encoder: Pooling
    network: Network
    head_size: int

    def evaluate(self, parameters: Vector, obs: Matrix, room: Vector) -> "MemberPass":
        """The head's outputs for each slot. Those for padding are 0."""
        pooled, size, samples = self.encoder.encode(parameters, obs), self.head_size, obs.shape[1]
        forward = _over_members(self.network.within(parameters), pooled.members, pooled.features)
        (edges, slots, _), outputs = pooled.members, forward.outputs
        by_choice = np.zeros((size, self.encoder.slots * samples), float32)
        for unit in range(size):
            # Without dueling these two are the same row, so that the baseline is 0.
            values, advantages = outputs[unit], outputs[len(outputs) - size + unit]
            for i in range(samples):
                baseline = float32(0)
                for column in range(edges[i], edges[i + 1]):
                    baseline += values[column] - advantages[column]
                baseline /= float32(edges[i + 1] - edges[i])
                for column in range(edges[i], edges[i + 1]):
                    by_choice[unit, slots[column] * samples + i] = advantages[column] + baseline
        return MemberPass(pooled, forward, by_choice)


@with_compiled_methods
class MemberPass(NamedTuple):
    """A pass through a `MemberQ`."""

    pooled: Pooled
    last: Pass
    by_choice: Matrix

    def propagate(self, of_by_choice: Matrix, gradient: Vector) -> None:
        """Fills `gradient`, given that of `by_choice`."""
        (edges, slots, _), size = self.pooled.members, len(of_by_choice)
        of_outputs, samples = np.zeros(self.last.outputs.shape, float32), len(edges) - 1
        for unit in range(size):
            of_values, of_advantages = of_outputs[unit], of_outputs[len(of_outputs) - size + unit]
            for i in range(samples):
                of_baseline = float32(0)
                for column in range(edges[i], edges[i + 1]):
                    of_advantages[column] = of_by_choice[unit, slots[column] * samples + i]
                    of_baseline += of_advantages[column] / float32(edges[i + 1] - edges[i])
                for column in range(edges[i], edges[i + 1]):
                    of_values[column] += of_baseline
                    of_advantages[column] -= of_baseline
        of_inputs = self.last.backward(of_outputs, gradient, POOLED_FEATURES)
        of_features = np.zeros((POOLED_FEATURES, samples), float32)
        for row in range(POOLED_FEATURES):
            for i in range(samples):
                for column in range(edges[i], edges[i + 1]):
                    of_features[row, i] += of_inputs[row, column]
        self.pooled.encode_backward(of_features, gradient)


@helper
def _gathered(sets: Matrix, width: int) -> Members:
    """The members of `sets`, which are (slots x width, samples)."""
    count, samples = len(sets) // width, sets.shape[1]
    edges, slots = np.zeros(samples + 1, np.int64), np.zeros(count * samples, np.int64)
    for i in range(samples):
        end = edges[i]
        for slot in range(count):
            if sets[slot * width, i]:
                slots[end] = slot
                end += 1
        edges[i + 1] = max(end, edges[i] + 1)
    numbers = np.empty((width, edges[-1]), float32)
    for i in range(samples):
        for column in range(edges[i], edges[i + 1]):
            for row in range(width):
                numbers[row, column] = sets[slots[column] * width + row, i]
    return Members(edges, slots, numbers)


@helper
def _over_members(network: Network, members: Members, features: Matrix) -> Pass:
    """Passes each member through `network`, with its sample's `features` after its numbers."""
    (edges, _, numbers), (width, columns) = members, members.numbers.shape
    inputs, samples = (
        np.empty((width + len(features), columns), float32),
        np.empty(columns, np.int64),
    )
    for i in range(len(edges) - 1):
        for column in range(edges[i], edges[i + 1]):
            samples[column] = i
    copy_into(numbers.ravel(), inputs.ravel())
    for row in range(len(features)):
        for column in range(columns):
            inputs[width + row, column] = features[row, samples[column]]
    return network.forward(inputs, np.empty(network.tape_rows * columns, float32))


@helper
def _pool(members: Members, outputs: Matrix, features: Matrix) -> None:
    """Fills `features`, which are 0, with what `SetEncoder` makes of the members' `outputs`."""
    edges, flags = members.edges, members.numbers[0]
    for i in range(len(edges) - 1):
        if flags[edges[i]]:
            count = edges[i + 1] - edges[i]
            features[-1, i] = math.log(1 + count)
            for unit in range(MEMBER_FEATURES):
                total = maximum = float32(0)
                for column in range(edges[i], edges[i + 1]):
                    # A NaN passes into the total, so that a divergence shows.
                    total += float32(0) if outputs[unit, column] < 0 else outputs[unit, column]
                    maximum = max(maximum, outputs[unit, column])
                features[unit, i], features[MEMBER_FEATURES + unit, i] = total / count, maximum
