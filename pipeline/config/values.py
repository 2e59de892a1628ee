"""The types of the settings, which accept values as people type them, such as `1e6` or `8h`."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from replayflow.pipeline.config import limits
from replayflow.pipeline.config.objects import reference_to

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"


class Grouped(float):
    """A float that was written like 100.000, which is a hundred thousand in much of the world.

    A count refuses such a value as ambiguous, where it would otherwise be read as 100.
    """


def is_grouped(text: str) -> bool:
    """Whether `text` is written like 100.000."""
    return re.fullmatch(r"[1-9]\d{0,2}\.000", text.strip()) is not None


def read_float(text: str) -> float:
    """Parses a float, and marks it as `Grouped` if it is written like 100.000."""
    return Grouped(text) if is_grouped(text) else float(text)


def _integer(value: Any) -> Any:
    value = _number(value)
    if isinstance(value, Grouped):
        raise ValueError("a point before three zeros is ambiguous: write it as 100 or 100_000")
    return value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    if isinstance(value, str):
        if "," in value:
            raise ValueError("a comma is ambiguous in a number: write it as 0.5 or 100_000")
        for parse in (int, read_float):
            try:
                return parse(value)
            except ValueError:
                continue
    return value


def _seconds(value: Any) -> Any:
    """Reads a number of seconds, or a span such as `1h30m`."""
    value = _number(value)
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError("should be seconds, or a span such as 90s, 45m, 8h, 1h30m or 2d")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_SPAN, text))


def _items(value: Any) -> Any:
    """Reads a list that is given as one number, or as text with commas between its items."""
    if isinstance(value, str):
        if re.search(r"(^\d,\d{3}|\d,0\d\d)(,|$)", value.strip()):
            raise ValueError("a comma is ambiguous here: write it as [1024] or [64, 128]")
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Integer = Annotated[int, BeforeValidator(_integer)]
Count = Annotated[Integer, Field(ge=0)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Seconds = Annotated[float, Field(gt=0, le=1e9, allow_inf_nan=False), BeforeValidator(_seconds)]
AS_LIST = BeforeValidator(_items)
ANY_CASE = BeforeValidator(_word)


def one_of(forms: str) -> WrapValidator:
    """Replaces pydantic's complaint about each member of a union with one that lists them."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {forms}") from None

    return WrapValidator(validate)


def _reference(value: Any) -> Any:
    """Turns a class or a function that is given in Python into the text that names it."""
    is_data = isinstance(value, str | int | float | list | dict | None)
    return value if is_data else reference_to(value)


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_json(value: Any) -> Any:
    """Turns tuples into lists and `Grouped` into plain floats, as storing them as JSON would."""
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(inner) for inner in value]
    return float(value) if isinstance(value, float) else value


def by_dotted_name(value: Any) -> Any:
    """Flattens nested tables, and leaves out each name whose last value is null."""

    def leaves(table: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, inner in table.items():
            is_table = isinstance(inner, Mapping)
            yield from leaves(inner, f"{prefix}{key}.") if is_table else [(f"{prefix}{key}", inner)]

    if not isinstance(value, Mapping):
        raise ValueError("should be a table such as {cost = 5}")
    return {name: one for name, one in dict(leaves(value, "")).items() if one is not None}


Kwargs = Annotated[dict[str, JsonValue], BeforeValidator(_as_json)]
Steps = Annotated[Integer, Field(ge=1, le=limits.STEPS)]
RowCount = Annotated[Integer, Field(ge=1, le=limits.CAPACITY_ROWS)]
Episodes = Annotated[Integer, Field(ge=0, le=limits.EPISODES)]
Seed = Annotated[Integer, Field(ge=0, lt=2**63)]
Share = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0)]
Scale = Annotated[Number, Field(ge=0)]
Reference = Annotated[str, Field(min_length=1), BeforeValidator(_reference)]
File = Annotated[str, Field(min_length=1), BeforeValidator(_path)]
Column = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Columns = Annotated[tuple[Column, ...], AS_LIST]
PolicyName = Annotated[Reference, BeforeValidator(_path)]
Limits = Annotated[
    dict[str, Number], Field(max_length=limits.INFO_NUMBERS), BeforeValidator(by_dotted_name)
]


SETTINGS_MODEL = ConfigDict(
    extra="forbid", frozen=True, use_attribute_docstrings=True, ser_json_inf_nan="constants"
)
"""How every group of settings behaves: it is frozen, and refuses unknown keys."""


_ASSUMED_RUN_STEPS = 1_000_000


class Schedule(BaseModel):
    """A value that goes in a straight line from `start` to `end` over `steps`, and then stays.

    `steps` counts environment steps, or updates in an offline run. If it is "run", the schedule
    ends at the run's limit on those, so it stretches when a resume raises that limit. A run that
    has no such limit counts as one of a million steps.
    """

    model_config = SETTINGS_MODEL

    start: Scale
    end: Scale
    steps: Annotated[
        Annotated[Literal["run"], ANY_CASE] | Steps, one_of("a whole number from 1 up, or run")
    ]

    def length(self, limit: int | None) -> int:
        """The number of steps that it takes in a run with this `limit`."""
        return (limit or _ASSUMED_RUN_STEPS) if self.steps == "run" else self.steps

    def at(self, steps: int, limit: int | None) -> float:
        """The value once `steps` have passed, in a run with this `limit`."""
        return self.start + (self.end - self.start) * min(steps / self.length(limit), 1)

    def after(self, steps: int, limit: int | None) -> "Schedule | float":
        """The rest of the schedule once `steps` have passed, or its last value if it is over.

        The rest of a schedule over the whole run spans the whole of the next run.
        """
        if self.steps == "run":
            return Schedule(start=self.at(steps, limit), end=self.end, steps="run")
        if steps >= self.steps:
            return self.end
        return Schedule(start=self.at(steps, limit), end=self.end, steps=self.steps - steps)


def number_or_schedule(bounds: Any) -> BeforeValidator:
    """Validates a number within `bounds`, or a schedule whose highest value is within them."""
    number: TypeAdapter[float] = TypeAdapter(Annotated[Number, bounds])

    def validate(value: Any) -> float | Schedule:
        if not isinstance(value, Mapping | Schedule):
            return number.validate_python(value)
        if dict(value).keys() != Schedule.model_fields.keys():
            raise ValueError("should be a number, or all of {start, end, steps}")
        schedule = Schedule.model_validate(value)
        number.validate_python(max(schedule.start, schedule.end))
        return schedule

    return BeforeValidator(validate)


class WrapperSettings(BaseModel):
    """One entry of `env.wrappers`."""

    model_config = SETTINGS_MODEL

    id: Reference
    kwargs: Kwargs = {}


def _wrappers(value: Any) -> Any:
    """Reads one wrapper or several, each a name or a table, as a list of tables."""
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    listed = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [one if isinstance(one, Mapping | WrapperSettings) else {"id": one} for one in listed]


Wrappers = Annotated[
    tuple[WrapperSettings, ...],
    one_of("a list of module:Name, file.py:name or {id, kwargs}"),
    BeforeValidator(_wrappers),
]


NULL = "<null>"
"""The text that stands for null in TOML, which has none. A user's text that looks like it is
written with one more pair of brackets."""
_MARKED = re.compile(r"<+null>+")


def without_nulls(tree: Any) -> Any:
    """A copy of nested settings that TOML can hold, with `NULL` in place of each None."""
    if isinstance(tree, dict):
        return {key: without_nulls(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return list(map(without_nulls, tree))
    if tree is None:
        return NULL
    return f"<{tree}>" if isinstance(tree, str) and _MARKED.fullmatch(tree) else tree


def with_nulls(tree: Any) -> Any:
    """The inverse of `without_nulls`."""
    if isinstance(tree, dict):
        return {key: with_nulls(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(with_nulls, tree))
    if tree == NULL:
        return None
    return tree[1:-1] if isinstance(tree, str) and _MARKED.fullmatch(tree) else tree
