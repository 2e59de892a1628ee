"""Has numba compile the twins, with the types that their annotations give.

Compiled code is of three kinds:

- A `kernel` is called from Python, and releases the interpreter lock.
- A `routine` is a long loop that all agents share. It is compiled once, and kernels call it by its
  symbol. numba would otherwise optimize another copy of it for each caller, and each caller's
  caller, which takes most of a minute and lets the copies round differently.
- A `helper`, or a method of a class `with_compiled_methods`, becomes a part of its caller. Python
  can call it too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from inspect import isfunction
from pickle import UnpicklingError
from types import MethodType
from typing import Annotated, Any, TypeVar, cast, get_origin, get_type_hints

import numba
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  np.dot needs it, and forked roles then share it.
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload_method, register_jitable
from numpy.typing import NDArray

from replayflow.pipeline.agents.fused.cache import locked_cache

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

Vector = Annotated[NDArray[np.float32], types.float32[::1]]
Matrix = Annotated[NDArray[np.float32], types.float32[:, ::1]]
WideMatrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Cube = Annotated[NDArray[np.float32], types.float32[:, :, ::1]]
Integers = Annotated[NDArray[np.int64], types.int64[::1]]
Indices = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Mask = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]
Masks = Annotated[NDArray[np.bool_], types.boolean[:, :, ::1]]

# A division by zero gives infinity or NaN, as in torch.
_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
# In a routine, sums may be reordered, which lets them use vector instructions. NaN and infinity
# keep their meaning, unlike under the whole of fastmath, so a divergence reaches the checks.
_ROUTINE_OPTIONS = _OPTIONS | {"fastmath": {"reassoc", "contract", "nsz"}}

_ROUTINES: list[Any] = []
"""The compiled routines, whose code would otherwise be freed."""
_METHOD_NAMES: set[str] = set()


def kernel(method: Function) -> Function:
    """Compiles a twin's bound `method`, or loads it from the user's cache."""
    bound = cast(MethodType, method)
    return cast(
        Function, partial(_kernel(bound.__func__, numba.typeof(bound.__self__)), bound.__self__)
    )


def routine(function: Function) -> Function:
    """Compiles or loads a function that returns nothing. Only compiled code can call the result."""
    signature, symbol = types.void(*_argument_types(function)), f"replayflow_{function.__name__}"
    compiled = _through_cache(partial(numba.cfunc, signature, **_ROUTINE_OPTIONS), function)
    _ROUTINES.append(compiled)
    binding.add_symbol(symbol, compiled.address)
    together = types.StarArgTuple(signature.args)

    def emit_call(context: Any, builder: Any, _: Any, packed: Any) -> Any:
        values = cgutils.unpack_tuple(builder, packed[0])
        declared = ir.FunctionType(
            context.get_value_type(types.void), [value.type for value in values]
        )
        return builder.call(
            cgutils.get_or_insert_function(builder.module, declared, symbol), values
        )

    return cast(Function, intrinsic(lambda _, *given: (types.void(together), emit_call)))


def routine_part(function: Function) -> Function:
    """Makes a function that only routines call a part of them."""
    return cast(Function, numba.njit(forceinline=True, **_ROUTINE_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Lets compiled code call `function`."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def with_compiled_methods(named_tuple: Class) -> Class:
    """Lets compiled code call the methods of a named tuple's class.

    numba has one table of names for all such classes. So the methods that compiled code calls by
    one name must have the same parameters, and no field may have a method's name.
    """
    for name, member in vars(named_tuple).items():
        if isfunction(member) and member.__module__ == named_tuple.__module__:
            _dispatch_by_class(name, member)
    return named_tuple


def _dispatch_by_class(name: str, example: Callable[..., Any]) -> None:
    """Has a compiled call of the method `name` go to the function in the named tuple's class."""

    @wraps(example)  # numba reads the parameters from it.
    def choose(self: Any, *_: Any) -> Any:
        return getattr(self.instance_class, name)

    if name not in _METHOD_NAMES:
        _METHOD_NAMES.add(name)
        overload_method(types.BaseNamedTuple, name, jit_options=_OPTIONS, strict=False)(choose)


@cache
def _kernel(function: Callable[..., Any], self_type: Any) -> Any:
    signature = (self_type, *_argument_types(function))
    return _through_cache(partial(numba.njit, signature, nogil=True, **_OPTIONS), function)


def _argument_types(annotated: Any) -> list[Any]:
    """The numba types of a function's annotated arguments, or of a named tuple's fields."""
    hints = get_type_hints(annotated, include_extras=True)
    return [_numba_type(hint) for name, hint in hints.items() if name != "return"]


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    if issubclass(hint, tuple):
        return types.BaseTuple.from_types(_argument_types(hint), hint)
    return numba.typeof(hint())


def _through_cache(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Applies `decorator(cache=...)` to `function`, with our folder as numba's cache."""
    with locked_cache() as folder:
        if folder is None:
            return decorator(cache=False)(function)
        with _cache_in(str(folder)):
            try:
                return decorator(cache=True)(function)
            except (EOFError, UnpicklingError):  # A power cut has left a file short.
                for file in folder.rglob(f"*.{function.__qualname__}-*"):
                    file.unlink()
                return decorator(cache=True)(function)


@contextmanager
def _cache_in(folder: str) -> Iterator[None]:
    """Points numba at `folder`, and then back, for the sake of a simulator's own kernels."""
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        yield
    finally:
        config.CACHE_DIR = usual
