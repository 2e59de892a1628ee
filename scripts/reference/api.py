"""Describes the public Python interface, from its signatures and docstrings."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

import replayflow
from replayflow.pipeline.agents.agent import AgentSpec
from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.envs.make.function import SetupInfo
from replayflow.pipeline.progress import events
from replayflow.pipeline.progress.scores import Score
from replayflow.pipeline.replay.table import Batch
from replayflow.pipeline.roles.evaluate.comparing import Compared
from replayflow.pipeline.roles.evaluate.policy import Policy
from replayflow.pipeline.runs.evaluations import Evaluation
from scripts.reference.docstrings import (
    attribute_docs,
    class_definition,
    own_bases,
    split_arguments,
)
from scripts.reference.markdown import blocks, table

SUBJECTS: dict[str, list[Any]] = {
    "Training": ["Config", "Trainer", "Job", "training_flow", "RunFailedError"],
    "Using a policy": ["load_policy", Policy],
    "Environments": ["validate_env", "FunctionEnv", SetupInfo, "ExternalEnv", "Actor"],
    "Your own algorithm": ["Agent", AgentSpec, Observation, Transitions],
    "The replay buffer": ["Replay", Batch],
    "Results and scores": [
        *(events.Result, Score, Evaluation, Compared, events.Difference, events.InfoSum),
        *(events.Estimate, events.Finding, events.Trial, events.Winner),
    ],
    "Progress events": [
        *(events.Event, events.Spread, events.ObservationSpread, events.ActionSpread),
    ],
}
"""The page's sections. A name is one of `replayflow.__all__`, and a class is one that they give."""

CONSTRUCTED = ("Trainer", "FunctionEnv", "ExternalEnv", "Agent")
"""The classes whose constructors users call. The others come from a function or a method."""
INTERNAL = {
    *("Config.copies_rows", "Config.has_first_rows", "Config.needs_evaluations_for"),
    *("Actor.record", "Trial.without_secrets"),
}
"""The members that have no underscore because other modules use them, but are not for users."""

_LINE_COLUMNS = 100


def reference() -> str:
    """Returns an index of the names, and then a section for each subject."""
    listed = {one for members in SUBJECTS.values() for one in members if isinstance(one, str)}
    assert listed == set(replayflow.__all__), "SUBJECTS must list every public name."
    index = [
        (subject, ", ".join(f"[`{name}`](#{name.lower()})" for name in map(_name, members)))
        for subject, members in SUBJECTS.items()
    ]
    sections = (
        blocks(f"## {subject}", *map(_entry, members)) for subject, members in SUBJECTS.items()
    )
    return blocks(table(("Subject", "Names"), index), *sections)


def _name(member: Any) -> str:
    return member if isinstance(member, str) else member.__name__


def _entry(member: Any) -> str:
    name = _name(member)
    found = getattr(replayflow, member) if isinstance(member, str) else member
    if not isinstance(found, type):
        function = getattr(found, "fn", found)  # A Prefect flow keeps its function there.
        return blocks(f"### {name}", _signature(name, function), _described(function))
    # A base that has an entry of its own is linked to, and not repeated.
    base = found.__base__ if any(found.__base__ in each for each in SUBJECTS.values()) else None
    bases = [found] if base else own_bases(found)
    return blocks(
        f"### {name}",
        _constructor(found) if name in CONSTRUCTED else "",
        _described(found),
        f"It also has all that [`{base.__name__}`](#{base.__name__.lower()}) has." if base else "",
        _attributes(found, bases),
        *(
            blocks(f"#### {label}", _signature(label, method), _described(method))
            for label, method in _members(found, bases)
            if not isinstance(method, property)
        ),
    )


def _members(cls: type, bases: list[type]) -> Iterator[tuple[str, Any]]:
    """Yields the label and the function or property of each public member that `bases` define."""
    for name, member in {k: v for base in bases for k, v in vars(base).items()}.items():
        label, member = f"{cls.__name__}.{name}", getattr(member, "__func__", member)
        is_public = not name.startswith(("_", "model_")) and label not in INTERNAL
        if is_public and (inspect.isfunction(member) or isinstance(member, property)):
            yield label, member


def _attributes(cls: type, bases: list[type]) -> str:
    """Returns the table of a class's fields and properties.

    The fields of a class that users construct are its arguments, and those of `Config` are the
    settings, so both are described elsewhere.
    """
    has_fields = cls.__name__ not in CONSTRUCTED and cls is not replayflow.Config
    meanings = attribute_docs(cls)
    rows = [
        (node.target.id, node.annotation, meanings[node.target.id])
        for base in (bases if has_fields else ())
        for node in class_definition(base).body
        if isinstance(node, ast.AnnAssign)
    ]
    rows += [
        (label.partition(".")[2], _definition(member.fget).returns, inspect.getdoc(member))
        for label, member in _members(cls, bases)
        if isinstance(member, property)
    ]
    cells = [(f"`{name}`", f"`{_source(kind)}`", meaning) for name, kind, meaning in rows]
    return table(("Attribute", "Type", "Meaning"), cells) if cells else ""


def _described(subject: Any) -> str:
    """Returns a docstring, with its arguments as a table."""
    text, arguments = split_arguments(inspect.cleandoc(subject.__doc__))
    rows = [(f"`{name}`", meaning) for name, meaning in arguments]
    return blocks(text, table(("Argument", "Meaning"), rows) if rows else "")


def _constructor(cls: type) -> str:
    """Returns the signature of `__init__`, which for a dataclass follows from its fields."""
    if not hasattr(cls, "__dataclass_fields__"):
        return _signature(cls.__name__, cls.__init__)
    fields = [node for node in class_definition(cls).body if isinstance(node, ast.AnnAssign)]
    return _call(cls.__name__, ["*" if one.target.id == "_" else _source(one) for one in fields])


def _signature(label: str, function: Any) -> str:
    """Returns a function's signature, with its types as the source spells them."""
    definition = _definition(function)
    given = definition.args

    def spelled(argument: ast.arg, default: ast.expr | None) -> str:
        return _source(argument) + (f" = {ast.unparse(default)}" if default else "")

    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    pairs = zip(given.args, defaults, strict=True)
    parameters = [spelled(*pair) for pair in pairs if pair[0].arg not in ("self", "cls")]
    if given.vararg or given.kwonlyargs:
        parameters.append("*" + (_source(given.vararg) if given.vararg else ""))
    parameters += map(spelled, given.kwonlyargs, given.kw_defaults)
    parameters += ["**" + _source(given.kwarg)] if given.kwarg else []
    if definition.name == "__init__":
        return _call(label, parameters)
    owner = label.partition(".")[0]
    return _call(label, parameters, " -> " + _source(definition.returns).replace("Self", owner))


def _call(label: str, parameters: list[str], ending: str = "") -> str:
    """Returns a block of code with a call on one line, or with a line for each parameter."""
    call = f"{label}({', '.join(parameters)}){ending}"
    if len(call) > _LINE_COLUMNS:
        call = "\n".join([f"{label}(", *(f"    {one}," for one in parameters), f"){ending}"])
    return f"```text\n{call}\n```"


def _definition(function: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def _source(node: ast.AST) -> str:
    """Returns an annotation as text, without the quotes of a forward reference."""
    text = ast.unparse(node)
    return text if "Literal" in text else text.replace("'", "")
