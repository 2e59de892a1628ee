"""Lays settings from several places, such as a file and the flags, over one another.

An error names the place that the wrong value came from.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from replayflow.pipeline.config.life import Life
from replayflow.pipeline.errors import InputError, suggestion

ModelT = TypeVar("ModelT", bound=BaseModel)
Layer = tuple[str, Mapping[str, Any]]
"""The settings from one place, after the name that an error gives that place. Their keys may be
nested, dotted or both."""

_USERS_TABLES = ("kwargs", "eval.limits")
"""The endings of the settings whose keys are the user's own names, and so keep their case."""


def settings_of(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yields the dotted key and the field of every setting in `model` and its sections."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from settings_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def combine(model: type[ModelT], layers: Iterable[Layer]) -> ModelT:
    """Lays `layers` over one another, and validates the result as a `model`.

    A later layer wins, and its `kwargs` and limits are merged at every depth. A null for a setting
    that is `Life.OPEN_IF_NULL` removes the earlier layers' value, so that it counts as not given.
    """
    known = dict(settings_of(model))
    tree: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for source, layer in layers:
        seen: set[tuple[str, ...]] = set()
        for key, inner, value in _entries(layer, known, source):
            path = (*key.split("."), *inner)
            if path in seen:
                raise _error(source, f"{'.'.join(path)} is given twice.")
            seen.add(path)
            sources[key] = source
            if value is None and not inner and Life.OPEN_IF_NULL in Life.of(known[key]):
                _holder(tree, path).pop(path[-1], None)
            else:
                _put(tree, path, value, merges=key.endswith(_USERS_TABLES) and bool(inner))
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise _explain(error, sources) from None


def validated(model: type[ModelT], settings: BaseModel) -> ModelT:
    """Converts `settings` to a `model`, which may require values that they could leave open."""
    try:
        return model.model_validate(settings.model_dump(exclude_unset=True))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{key} cannot be unset in a run that exists. Give it a value.") from None


def _entries(
    layer: Mapping[Any, Any], known: Mapping[str, FieldInfo], source: str, prefix: str = ""
) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    """Yields each value of a layer, after its setting's key and its path inside that setting.

    For example, `env.kwargs.wind.speed = 2` gives `("env.kwargs", ("wind", "speed"), 2)`.
    """
    for name, value in layer.items():
        written = f"{prefix}{name}".strip().split(".")
        words = [word.lower().replace("-", "_") for word in written]
        dotted = ".".join(words)
        if dotted == "env" and not isinstance(value, Mapping | None):
            words = written = ["env", "id"]
        key = next((k for k in (words[0], ".".join(words[:2])) if k in known), None)
        if key is None:
            if not any(setting.startswith(f"{dotted}.") for setting in known):
                raise _error(source, f"unknown setting {dotted!r}.{_nearest(dotted, known)}")
            if not isinstance(value, Mapping | None):
                raise _error(source, f"{dotted} is a section of settings; got {value!r}.")
            yield from _entries(value or {}, known, source, f"{dotted}.")
        elif key.endswith(_USERS_TABLES):
            inner = tuple(written[2:])
            if not inner and isinstance(value, Mapping):
                yield from ((key, (str(k),), v) for k, v in value.items())
            else:
                yield key, inner, {} if value is None and not inner else value
        else:
            if isinstance(value, Mapping):
                value = {str(k).lower(): v for k, v in value.items()}
            yield key, tuple(words[key.count(".") + 1 :]), value


def _nearest(dotted: str, known: Iterable[str]) -> str:
    """A sentence that suggests the setting which an unknown key may have meant, or nothing."""
    by_last_word = {key.rpartition(".")[2]: key for key in known}
    misplaced = by_last_word.get(dotted.rpartition(".")[2])
    if misplaced:
        return f" Did you mean {misplaced!r}?"
    return suggestion(dotted, [*known, *{key.partition(".")[0] for key in known}])


def _holder(tree: dict[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
    """The dictionary inside `tree` that holds the last word of `path`. It is made if need be."""
    for word in path[:-1]:
        if not isinstance(tree.get(word), dict):
            tree[word] = {}
        tree = tree[word]
    return tree


def _put(tree: dict[str, Any], path: tuple[str, ...], value: Any, merges: bool) -> None:
    """Sets the value at `path`. With `merges`, a dictionary is merged into one that is there."""
    table, name = _holder(tree, path), path[-1]
    table[name] = merged({name: table.get(name)}, {name: value})[name] if merges else copied(value)


def _explain(error: ValidationError, sources: Mapping[str, str]) -> InputError:
    """Turns pydantic's first complaint into an error that names the setting and its layer."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"])) + "."
    key = next((key for key in sources if place.startswith(f"{key}.")), None)
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if key is None:
        return InputError(problem)
    got = repr(first["input"])
    got = got if len(got) <= 60 else f"{got[:57]}..."
    return _error(sources[key], f"{key}: {problem}; got {got}.")


def _error(source: str, message: str) -> InputError:
    return InputError(f"{source}: {message}" if source else message)


Tree = TypeVar("Tree")


def copied(tree: Tree) -> Tree:
    """A copy of nested dictionaries, lists and tuples, for code that may change its arguments.

    Any other object is shared: a registration may hold one that cannot be copied.
    """
    value: Any = tree
    if type(value) is dict:
        value = {key: copied(inner) for key, inner in value.items()}
    elif type(value) in (list, tuple):
        value = type(value)(map(copied, value))
    return value  # type: ignore[no-any-return]


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `under` with `over` laid on it.

    Two dictionaries under one key are merged in turn. Anything else replaces what was there, and
    so does an empty dictionary.
    """
    tree = copied(dict(under))
    for key, value in over.items():
        is_nested = isinstance(value, dict) and value and isinstance(tree.get(key), dict)
        tree[key] = merged(tree[key], value) if is_nested else copied(value)
    return tree


def same(one: Any, other: Any) -> bool:
    """Whether two settings are equal, where a NaN among the arguments equals another."""
    return bool(one == other) or repr(one) == repr(other)
