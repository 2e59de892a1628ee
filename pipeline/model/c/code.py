"""Collects the body of a C function, with the constants and the kernels that it needs."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from replayflow.pipeline.spaces.arrays import as_array

DTYPES = {"float": np.float32, "double": np.float64, "int32_t": np.int32, "uint8_t": np.uint8}
"""The numpy dtype of each C type that an export uses."""


class Vector(NamedTuple):
    """Some floats in the C function: an expression for their address, and their number."""

    address: str
    size: int

    def __str__(self) -> str:
        return self.address

    def part(self, start: int, size: int) -> "Vector":
        """The `size` floats from `start` on."""
        return Vector(f"({self.address} + {start})" if start else self.address, size)


def literal(value: Any, ctype: str = "float") -> str:
    """The shortest C literal that is exactly `value` in this type."""
    return str(DTYPES[ctype](value)) + "f" * (ctype == "float")


def initializer(values: ArrayLike, ctype: str) -> str:
    """The braces that initialize an array with `values`, flattened."""
    text = ", ".join(literal(value, ctype) for value in np.ravel(values))
    if len(text) <= 40:
        return f"{{{text}}}"
    # textwrap would take a minute for a large network.
    words, width = text.split(" "), 6 if ctype == "float" else 4 if ctype == "double" else 16
    lines = (" ".join(words[at : at + width]) for at in range(0, len(words), width))
    return "{\n    " + "\n    ".join(lines) + "\n}"


class Code:
    """The statements of one function. Its buffers are on the stack, so it is re-entrant."""

    def __init__(self) -> None:
        self.constants: list[str] = []
        self.kernels: set[str] = set()
        """The names of the template's functions that it calls."""
        self.constant_bytes = self.stack_bytes = 0
        self._lines: list[str] = []
        self._depth, self._names = 1, Counter[str]()

    @property
    def body(self) -> str:
        return "\n".join(self._lines).strip("\n")

    def line(self, statement: str) -> None:
        """Adds a statement, and breaks it if it is long."""
        indent = "    " * self._depth
        self._lines += textwrap.wrap(
            statement,
            100,
            initial_indent=indent,
            subsequent_indent=indent + "    ",
            break_long_words=False,
            break_on_hyphens=False,
        )

    def comment(self, text: str) -> None:
        """Begins a new paragraph with a comment, which must hold no text of the user's."""
        self._lines.append("")
        self.line(f"/* {text} */")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Puts the statements that are added meanwhile into braces after `head`."""
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def name(self, stem: str) -> str:
        """A name that nothing else in the file has."""
        self._names[stem] += 1
        return f"{stem}{self._names[stem]}"

    def constant(self, stem: str, values: Any, ctype: str = "float") -> str:
        """Declares a constant array of `values`, flattened, and returns its name."""
        name, array = self.name(stem), as_array(values).astype(DTYPES[ctype])
        self.constant_bytes += array.nbytes
        declaration = f"static const {ctype} {name}[{array.size}]"
        self.constants.append(f"{declaration} = {initializer(array, ctype)};")
        return name

    def buffer(self, stem: str, size: int, zeroed: bool = False) -> Vector:
        """Declares so many floats on the stack."""
        vector = Vector(self.name(stem), size)
        self.stack_bytes += 4 * size
        self.line(f"float {vector}[{size}]{' = {0}' * zeroed};")
        return vector

    def call(self, kernel: str, *arguments: object) -> str:
        """Returns the expression that calls one of the template's functions."""
        self.kernels.add(kernel)
        return f"{kernel}({', '.join(map(str, arguments))})"

    def run(self, kernel: str, *arguments: object) -> None:
        """Adds that call as a statement."""
        self.line(f"{self.call(kernel, *arguments)};")

    def fill(self, vector: Vector, expression: str) -> Vector:
        """Sets each element of `vector` to an `expression` of its index `i`, and returns it."""
        self.line(f"for (int32_t i = 0; i < {vector.size}; i++) {vector}[i] = {expression};")
        return vector

    def joined(self, stem: str, *vectors: Vector) -> Vector:
        """The `vectors` side by side, in a new buffer if there are several."""
        if len(vectors) == 1:
            return vectors[0]
        whole, start = self.buffer(stem, sum(one.size for one in vectors)), 0
        for one in vectors:
            self.run("copy", one, one.size, whole.part(start, one.size))
            start += one.size
        return whole
