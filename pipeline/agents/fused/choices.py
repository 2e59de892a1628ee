"""The fused twins of `ByChoice`, `of_action` and `Observation.best_action`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.agents.fused.compiler import (
    Indices,
    Integers,
    Mask,
    Matrix,
    Vector,
    helper,
    with_compiled_methods,
)
from replayflow.pipeline.agents.fused.imitation import is_legal
from replayflow.pipeline.agents.networks.layers import ByChoice


@with_compiled_methods
class Choices(NamedTuple):
    """The choices of an action's discrete elements, and where a network's outputs have them.

    A matrix that is by choice has the shape (head.size, choices x samples). So a head reads each
    choice of each sample as it would read a sample.
    """

    edges: Integers
    """The choices of each element lie between two of these."""
    head_size: int
    factors: Vector
    """The weight of each group of outputs in the baseline. It is empty without dueling."""

    def arrange(self, outputs: Matrix) -> Matrix:
        """Arranges a network's outputs by choice, and with dueling adds the baseline."""
        size, count, samples = self.head_size, self.edges[-1], outputs.shape[1]
        first = len(outputs) // size - count
        by_choice = np.zeros((size, count, samples), np.float32)
        for unit in range(size):
            baseline = np.zeros(samples, np.float32)
            for group, factor in enumerate(self.factors):
                _add(outputs[group * size + unit], factor, baseline)
            for choice in range(count):
                _add(outputs[(first + choice) * size + unit], 1.0, by_choice[unit, choice])
                _add(baseline, 1.0, by_choice[unit, choice])
        return by_choice.reshape((size, -1))

    def arrange_backward(self, of_by_choice: Matrix) -> Matrix:
        """The gradient of the outputs that `arrange` was given, from that of its result."""
        size, count, first = self.head_size, self.edges[-1], min(len(self.factors), 1)
        of_choices = of_by_choice.reshape((size, count, -1))
        of_outputs = np.zeros(((first + count) * size, of_choices.shape[2]), np.float32)
        for unit in range(size):
            of_baseline = np.zeros(of_choices.shape[2], np.float32)
            for choice in range(count):
                _add(of_choices[unit, choice], 1.0, of_outputs[(first + choice) * size + unit])
                _add(of_choices[unit, choice], 1.0, of_baseline)
            for group, factor in enumerate(self.factors):
                _add(of_baseline, factor, of_outputs[group * size + unit])
        return of_outputs

    def of_action(self, by_choice: Matrix, indices: NDArray[Any]) -> Matrix:
        """The sum of the outputs for each element's choice. `indices` is (elements, samples)."""
        elements, samples = indices.shape
        outputs = np.zeros((self.head_size, samples), np.float32)
        for unit in range(self.head_size):
            for element in range(elements):
                for i in range(samples):
                    outputs[unit, i] += by_choice[unit, int(indices[element, i]) * samples + i]
        return outputs

    def of_action_backward(self, of_outputs: Matrix, indices: Matrix, of_by_choice: Matrix) -> None:
        """Adds the gradient that comes through `of_action` to `of_by_choice`."""
        elements, samples = indices.shape
        for unit in range(self.head_size):
            for element in range(elements):
                for i in range(samples):
                    column = int(indices[element, i]) * samples + i
                    of_by_choice[unit, column] += of_outputs[unit, i]

    def best(self, values: Matrix, legal: Mask) -> Indices:
        """Each element's legal choice of the highest value, given those as (choices, samples)."""
        indices = np.empty((len(self.edges) - 1, values.shape[1]), np.int64)
        for element in range(len(indices)):
            for i in range(values.shape[1]):
                indices[element, i], highest = self.edges[element], -np.inf
                for choice in range(self.edges[element], self.edges[element + 1]):
                    if values[choice, i] > highest and is_legal(legal, i, choice):
                        indices[element, i], highest = choice, values[choice, i]
        return indices


def fused_choices(choices: Sequence[int], head_size: int, dueling: bool) -> Choices:
    """The twin of `ByChoice` with these arguments."""
    factors = ByChoice(choices, head_size, dueling).factors / len(choices)
    return Choices(np.cumsum([0, *choices]), head_size, factors.numpy())


@helper
def _add(values: Vector, factor: float, total: Vector) -> None:
    """Adds `values` times `factor` to `total`."""
    for i in range(len(total)):
        total[i] += np.float32(factor) * values[i]
