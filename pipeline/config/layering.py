"""Lays sources of settings over one another, and blames each mistake on its source."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from replayflow.pipeline.config.life import Life
from replayflow.pipeline.config.merging import copied, merged
from replayflow.pipeline.errors import InputError, suggestion

ModelT = TypeVar("ModelT", bound=BaseModel)
Layer = tuple[str, Mapping[str, Any]]
"""The name of a source, for messages, and its settings: nested, dotted or both."""


def settings_of(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting of a model, under its dotted key."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from settings_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def combine(model: type[ModelT], layers: Iterable[Layer]) -> ModelT:
    """Validates the layers as one. A later layer wins, and its `kwargs` are merged deeply."""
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
            _put(tree, path, value, merges=key.endswith("kwargs") and bool(inner))
            if value is None and not inner and Life.OPEN_IF_NULL in Life.of(known[key]):
                del tree[path[0]][path[1]]
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise _explain(error, sources) from None


def validated(model: type[ModelT], settings: BaseModel) -> ModelT:
    """`settings` as a `model`, which may require values that they are allowed to leave open."""
    try:
        return model.model_validate(settings.model_dump(exclude_unset=True))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{key} cannot be unset in a run that exists. Give it a value.") from None


def _entries(
    layer: Mapping[Any, Any], known: Mapping[str, FieldInfo], source: str, prefix: str = ""
) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    """Each value, with its setting's key and its path inside that setting."""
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
        elif key.endswith("kwargs"):
            # These are the names of the user's own arguments, so their case is kept.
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
    by_last_word = {key.rpartition(".")[2]: key for key in known}
    misplaced = by_last_word.get(dotted.rpartition(".")[2])
    if misplaced:
        return f" Did you mean {misplaced!r}?"
    return suggestion(dotted, [*known, *{key.partition(".")[0] for key in known}])


def _put(tree: dict[str, Any], path: tuple[str, ...], value: Any, merges: bool) -> None:
    for word in path[:-1]:
        if not isinstance(tree.get(word), dict):
            tree[word] = {}
        tree = tree[word]
    name = path[-1]
    tree[name] = merged({name: tree.get(name)}, {name: value})[name] if merges else copied(value)


def _explain(error: ValidationError, sources: Mapping[str, str]) -> InputError:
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
