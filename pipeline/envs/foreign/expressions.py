"""Turns a formula over an FMU's variables, such as `-abs(tank.T - setpoint)`, into a function.

A formula is written as in Python, but may hold only arithmetic, comparisons and the functions
below, so a settings file runs no code. A variable's name is written as the FMU has it, as in
`der(h)` or `pipe[2].T`. A name that is no such expression goes in quotes.
"""

import ast
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from replayflow.pipeline.errors import InputError, suggestion

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{one.__name__: one for one in (abs, min, max, sum)},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
}
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Subscript)
_OPERATORS = (ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load)


class Formula:
    """A function from the values of an FMU's variables, by name, to a number."""

    def __init__(self, text: str, known: Collection[str], setting: str) -> None:
        """`known` are the names that it may use, and `setting` names it in errors."""
        self._setting, reader = setting, _Reader(known, setting)
        try:
            tree = ast.parse(f"(\n{text}\n)", mode="eval")  # It may span lines, with comments.
            tree.body = reader.visit(tree.body)
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise InputError(f"{setting}: cannot read {text!r}: {error}.") from None
        self._code = compile(ast.fix_missing_locations(tree), setting, "eval")
        self.names = list(reader.used)
        """The variables that it reads."""

    def __call__(self, values: Mapping[str, Any]) -> float:
        try:
            result = float(eval(self._code, {"__builtins__": FUNCTIONS, "values": values}))
            if not math.isfinite(result):
                raise ValueError(f"it gives {result}")
        except (ArithmeticError, ValueError, TypeError, IndexError) as error:
            given = ", ".join(f"{name} = {values[name]}" for name in self.names)
            raise InputError(f"{self._setting} fails for {given}: {error}.") from None
        return result


class _Reader(ast.NodeTransformer):
    """Replaces each variable by `values[NAME]`, and refuses all that a formula may not hold."""

    def __init__(self, known: Collection[str], setting: str) -> None:
        self._by_spelling = {name.replace(" ", ""): name for name in known}
        self._known, self._setting = known, setting
        self.used: dict[str, None] = {}

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _OPERATORS):
            if isinstance(node, ast.BitXor):
                raise InputError(f"{self._setting}: write a power as x ** 2, and not as x ^ 2.")
            return node
        constant = node.value if isinstance(node, ast.Constant) else None
        if isinstance(constant, int | float):
            # With floats, no power can take for ever.
            return ast.Constant(float(constant))
        text = constant if isinstance(constant, str) else ast.unparse(node)
        name = text if text in self._known else self._by_spelling.get(text.replace(" ", ""))
        if name is not None:
            self.used[name] = None
            return ast.Subscript(ast.Name("values", ast.Load()), ast.Constant(name), ast.Load())
        match node:
            case ast.Call(ast.Name(id=function), arguments, []) if function in FUNCTIONS:
                return ast.Call(node.func, [*map(self.visit, arguments)], [])
            case ast.Subscript(array, ast.Constant(int()) as place):
                return ast.Subscript(self.visit(array), place, ast.Load())
            case _ if isinstance(node, _OPERATIONS):
                return self.generic_visit(node)
        raise InputError(
            f"{self._setting}: {text!r} is no variable of the FMU.{suggestion(text, self._known)} "
            f"A formula may also call {', '.join(FUNCTIONS)}."
        )
