"""Reads what an FMU declares, and refuses one that cannot be stepped on this machine."""

import importlib.util
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from replayflow.pipeline.errors import InputError, describe, suggestion

TIME = "time"
_NO_BOUND = 1e30
_NOT_NUMBERS = ("String", "Binary", "Clock")


@dataclass(frozen=True)
class Variable:
    """One of an FMU's variables that holds numbers or truth values."""

    name: str
    reference: int
    type: str
    """The word by which FMI's functions get and set it, such as `Real` or `Float64`."""
    size: int
    """The number of its elements. Only FMI 3 has arrays."""
    is_array: bool
    causality: str
    is_tunable: bool
    has_start: bool
    """Whether it can be given a value before the simulation begins."""
    start: str | None
    low: float | None
    high: float | None
    unit: str | None
    description: str | None

    @classmethod
    def of(cls, declared: Any, is_fmi3: bool) -> Self:
        """Reads one of FMPy's variables. What it does not declare, its type may."""

        def attribute(name: str) -> Any:
            own = getattr(declared, name, None)
            return getattr(declared.declaredType, name, None) if own is None else own

        kind, (low, high) = declared.type, map(attribute, ("min", "max"))
        if kind == "Boolean":
            low, high = 0, 1
        elif kind == "Enumeration":
            kind, items = "Int64" if is_fmi3 else "Integer", attribute("items") or ()
            values = [int(item.value) for item in items]
            low, high = low or min(values, default=None), high or max(values, default=None)
        is_given = declared.variability != "constant" and declared.initial in ("exact", "approx")
        return cls(
            name=declared.name,
            reference=declared.valueReference,
            type=kind,
            size=math.prod(declared.shape or ()),
            is_array=bool(declared.shape),
            causality=declared.causality,
            is_tunable=declared.causality == "parameter" and declared.variability == "tunable",
            has_start=declared.causality == "input"
            or (is_given and declared.causality != "structuralParameter"),
            start=declared.start,
            low=_bound(low),
            high=_bound(high),
            unit=attribute("unit"),
            description=declared.description,
        )

    @property
    def is_whole(self) -> bool:
        """Whether it takes only whole numbers, as a truth value does too."""
        return self.type != "Real" and not self.type.startswith("Float")


def _bound(declared: Any) -> float | None:
    """A declared bound, or None if there is none. Some tools write a type's own limit for none."""
    return None if declared is None or abs(float(declared)) > _NO_BOUND else float(declared)


class FmuFile:
    """An FMU for co-simulation, of FMI 2 or 3."""

    def __init__(self, path: Path) -> None:
        if not importlib.util.find_spec("fmpy"):
            raise InputError(f"{path} needs the fmu extra: pip install fmpy")
        import fmpy

        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        try:
            # Many tools write descriptions that break a rule of the schema, and simulate well.
            declared = fmpy.read_model_description(path, validate=False)
            platforms = fmpy.supported_platforms(str(path))
        except Exception as error:
            raise InputError(f"{path} is no FMU that can be read: {describe(error)}") from None
        if declared.fmiVersion.startswith("1") or declared.coSimulation is None:
            kind = "co-simulation" if declared.coSimulation else "no co-simulation"
            raise InputError(
                f"{path} is of FMI {declared.fmiVersion}, and offers {kind}. Export it for "
                "co-simulation, with FMI 2 or 3, which puts a solver inside it."
            )
        if fmpy.platform not in platforms:
            remedy = f"Compile its sources: fmpy compile {path}" if "c-code" in platforms else ""
            raise InputError(
                f"{path} has no binary for {fmpy.platform}; it has {', '.join(platforms) or 'none'}"
                f". {remedy or 'Export it for this platform.'}"
            )
        self.path, self.declared = path, declared
        self.is_fmi3 = declared.fmiVersion.startswith("3")
        self.variables = {
            one.name: Variable.of(one, self.is_fmi3)
            for one in declared.modelVariables
            if one.type not in _NOT_NUMBERS and one.causality != "independent"
        }
        """Its variables by name. The time is none of them, since the importer keeps that."""

    def variable(self, name: str, setting: str) -> Variable:
        """The variable of this name, which `setting` has asked for."""
        if name not in self.variables:
            raise InputError(
                f"{setting}: {self.path.name} has no variable {name!r} that holds numbers."
                f"{suggestion(name, self.variables)}"
            )
        return self.variables[name]

    def experiment(self, name: str) -> float | None:
        """A value of its default experiment, such as `stopTime`, if it declares that."""
        value = getattr(self.declared.defaultExperiment, name, None)
        return None if value is None else float(value)
