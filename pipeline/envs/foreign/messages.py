"""Reads and writes the JSON lines that a program in another language speaks.

`docs/guides/languages.md` defines them. The same messages serve a program that replayflow steps,
and one that owns its loop and talks to `replayflow actor`.
"""

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic_core import from_json

from replayflow.pipeline.envs.infos import OUTCOME_KEYS
from replayflow.pipeline.envs.masks.conventions import names_a_mask
from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.spaces.arrays import checked_array
from replayflow.pipeline.spaces.legends import named
from replayflow.pipeline.spaces.nesting import nest
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart

Message = dict[str, Any]

SPACES_FORM = '{"observation_space": {"low": [0], "high": [1]}, "action_space": {"n": 2}}'
RESET_FORM = '{"obs": ...}'
STEP_FORM = '{"obs": ..., "reward": 0.5, "terminated": false, "truncated": false}'
SPACE_KEYS = ("observation_space", "action_space")
ANSWER_KEYS = frozenset(("obs", "reward", "terminated", "truncated", "info"))
SEEDS = 2**31
"""The seeds of resets stay below this, so that they fit a signed integer of 32 bits."""

_SPACE_FORMS = {
    "n": ("start",),
    "nvec": ("start",),
    "bits": (),
    "low": ("high", "shape", "dtype", "names"),
    "set": (),
    "dict": (),
    "tuple": (),
}
"""The key that marks each form of space, and the other keys that it may have."""
_NOT_FINITE = re.compile(rb"(?<=[\s:,\[])-?(nan|inf)\b")
"""Such a number as C prints it."""
_SHOWN_CHARACTERS = 200
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Answer(NamedTuple):
    """What a program says of a reset or a step, in the order of Gymnasium's `step`."""

    obs: Any
    reward: float | None
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def write_request(key: Literal["reset", "step"], value: Any) -> bytes:
    """The line `{"KEY": VALUE}`. The value may be made of numpy's arrays and numbers."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        text = repr(value.tolist())  # It is the same as JSON, in a third of the time.
    else:
        text = _ENCODER.encode(value)
    return f'{{"{key}": {text}}}\n'.encode()


_ENCODER = json.JSONEncoder(default=lambda array: array.tolist())


def read_message(line: bytes, keys: Collection[str]) -> Message:
    """The JSON object in `line`, which may have no other keys than `keys`.

    An unknown key is refused, since a `done` that is ignored would make episodes endless.
    """
    try:
        message = from_json(line.removeprefix(BOM_UTF8))  # It takes a seventh of `json`'s time.
    except ValueError as error:
        if found := _NOT_FINITE.search(line):
            raise InputError(f"It has {found[0].decode()}; expected finite numbers.") from None
        raise InputError(f"It is no JSON ({error}).") from None
    if type(message) is not dict:
        raise InputError("It is no JSON object.")
    for key in message.keys() - keys:
        raise InputError(f"It has the unknown key {key!r}.{suggestion(key, keys)}")
    return message


def refusal(line: bytes, occasion: str, form: str, fault: InputError) -> InputError:
    """The error for a `line` that the program wrote on some `occasion`, in place of `form`."""
    advice = "" if b"{" in line[:8] else "\nAnything else that it prints belongs on standard error."
    return InputError(
        f"{occasion}, the program wrote: {shown(line)}\n{fault} Expected {form}{advice}"
    )


def shown(line: bytes) -> str:
    """The beginning of a line, for an error."""
    text = line[: _SHOWN_CHARACTERS + 1].decode(errors="replace").strip()
    return text + "..." * (len(line) > _SHOWN_CHARACTERS)


def read_spaces(message: Message) -> tuple[Space[Any], Space[Any]]:
    """The observation space and the action space in a program's first message."""
    observations, actions = (_space(message.get(key), key) for key in SPACE_KEYS)
    return observations, actions


def _space(given: Any, what: str) -> Space[Any]:
    form = next((key for key in _SPACE_FORMS if isinstance(given, dict) and key in given), None)
    if form is None:
        forms = ", ".join(f'"{key}"' for key in _SPACE_FORMS)
        raise InputError(f"{what} must be an object with one of the keys {forms}.")
    for key in given.keys() - {form, *_SPACE_FORMS[form]}:
        raise InputError(f"{what} has {key!r}, which a space with {form!r} does not take.")
    try:
        return _space_of_form(form, given, what)
    except InputError:
        raise
    except (ValueError, TypeError, AssertionError, AttributeError, OverflowError) as error:
        raise InputError(f"{what} is no valid space: {str(error).rstrip('.')}.") from None


def _space_of_form(form: str, given: Message, what: str) -> Space[Any]:
    value = given[form]
    match form:
        case "n":
            return spaces.Discrete(_whole(value).item(), start=_whole(given.get("start", 0)).item())
        case "nvec":
            starts = _whole(given.get("start", 0))
            return spaces.MultiDiscrete(_whole(value), start=starts + 0 * _whole(value))
        case "bits":
            return spaces.MultiBinary(_whole(value).tolist())
        case "low":
            return _box(given)
        case "set":
            return spaces.Sequence(_space(value, f"{what}.set"), stack=True)
        case "tuple":
            return spaces.Tuple(_space(one, f"{what}.{i}") for i, one in enumerate(value))
    # Many languages write an object's keys in no fixed order.
    return spaces.Dict([(key, _space(one, f"{what}.{key}")) for key, one in sorted(value.items())])


def _whole(value: Any) -> NDArray[np.int64]:
    """Whole numbers, which a language that has only floats may have written as `3.0`."""
    numbers = np.array(value)
    if numbers.dtype.kind not in "iuf" or (numbers % 1).any():
        raise ValueError(f"{value!r} is not made of whole numbers")
    return numbers.astype(np.int64)


def _box(given: Message) -> spaces.Box:
    if "high" not in given:
        raise ValueError('it has "low" but no "high". Give null for no bound')
    low, high = (np.array(given[end], np.float64) for end in ("low", "high"))  # Null becomes NaN.
    shape = _whole(given.get("shape", np.broadcast_shapes(low.shape, high.shape, (1,))))
    dtype: Any = np.dtype(given.get("dtype", "float32"))
    whole = np.iinfo(dtype) if dtype.kind in "iu" else None
    ends = (whole.min, whole.max) if whole else (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    least, most = (np.full(shape, end, dtype) for end in ends)
    for bound, values in ((least, low), (most, high)):
        is_given = np.isfinite(values)
        if dtype.kind != "f":
            for value in _whole(values[is_given]):
                if not ends[0] <= int(value) <= ends[1]:
                    raise ValueError(f"the bound {value} does not fit {dtype}")
        np.copyto(bound, np.where(is_given, values, 0), casting="unsafe", where=is_given)
    return named(spaces.Box(least, most, dtype=dtype), given.get("names", ()))


def read_answer(message: Message, parts: Sequence[Part]) -> Answer:
    """Checks the message of a reset or a step, whose observation has these `parts`."""
    reward, info = message.get("reward"), message.get("info") or {}
    if "obs" not in message:
        raise InputError('It has no "obs".')
    if reward is not None and not (type(reward) in (float, int) and abs(reward) < 1e300):
        raise InputError('Its "reward" is no finite number.')
    if type(info) is not dict:
        raise InputError('Its "info" is no object.')
    terminated, truncated = message.get("terminated", False), message.get("truncated", False)
    if terminated not in (True, False) or truncated not in (True, False):
        raise InputError('"terminated" and "truncated" must be true or false.')
    obs = _observation(message["obs"], parts)
    return Answer(obs, reward, bool(terminated), bool(truncated), info and _with_nans(info))


def _with_nans(info: Message) -> Message:
    """`info` with NaN for each null, which is how JavaScript writes a number that is not finite.

    A cost that has diverged would otherwise be left out of its sum. A null outcome or mask is none.
    """
    for key, value in info.items():
        if type(value) is dict:
            _with_nans(value)
        elif value is None and not (key in OUTCOME_KEYS or names_a_mask(key)):
            info[key] = math.nan
    return info


def _observation(given: Any, parts: Sequence[Part]) -> Any:
    """An observation as a Python simulator would give it: arrays, nested in dicts and tuples."""
    if not parts[0].path:
        return _values(parts[0], given)
    obs = nest([(part.path, _values(part, part.find(given, "Its"))) for part in parts])
    for key in filter(names_a_mask, given.keys() - obs if isinstance(given, dict) else ()):
        raise InputError(f"Its obs has {key!r}, which the observation space lacks.")
    return obs


def _values(part: Part, given: Any) -> Any:
    if type(part) is SetPart:  # `isinstance` is slow on a pydantic model.
        if type(given) is not list:
            raise InputError(f"Its {part.name} is no list of members.")
        members = [_array(one, part.member_shape, part.member_dtype, part.name) for one in given]
        return np.array(members, part.member_dtype).reshape(-1, *part.member_shape)
    values = _array(given, part.shape, part.dtype, part.name)
    return values if part.shape else values[()]


def _array(given: Any, shape: tuple[int, ...], dtype: str, name: str) -> NDArray[Any]:
    """The numbers of one array, which may also come as a flat list, or alone if there is one."""
    is_list = type(given) is list
    if is_list and shape == (len(given),) and dtype == "float32":
        try:  # The usual case, in a quarter of the time. `contextlib.suppress` would double that.
            if sum(map(abs, given)) < _LARGEST_FLOAT32:
                return np.array(given, np.float32)
        except TypeError:
            pass
    is_flat = not (is_list and given and type(given[0]) is list)
    if is_list and None in given:  # JavaScript writes a NaN so.
        raise InputError(f"Its {name} has a null; expected finite numbers.")
    expected = (math.prod(shape),) if is_flat else shape
    values = checked_array(given if is_list else [given], expected, dtype, f"Its {name}")
    return values.reshape(shape)
