"""Describes every command, with its arguments and options, from the Typer app."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer.main

from replayflow.cli import app
from scripts.reference.markdown import blocks, table, with_code_flags

SHARED = ("--json", "--home", "--redis")
"""The flags that the page's introduction explains. A command's section only names them."""


def reference() -> str:
    """Returns a section for each command, in the order of `replayflow --help`."""
    return blocks(*(_section(*each) for each in _commands(typer.main.get_command(app))))


def _commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each command of `group` and of the groups in it, with the words that call it."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _section(name: str, command: Any) -> str:
    own = [one for one in command.params if one.opts[0] not in SHARED]
    shared = [f"`{one.opts[0]}`" for one in command.params if one not in own]
    needed = [_spelling(one) for one in own if one.required or _is_argument(one)]
    rows = [(f"`{_spelling(one)}`", _meaning(one)) for one in own]
    return blocks(
        f"### {name}",
        f"```text\n{' '.join(['replayflow', name, *needed, '[OPTIONS]'])}\n```",
        with_code_flags(inspect.cleandoc(command.help)),
        table(("Argument or option", "Meaning"), rows) if rows else "",
        f"Shared options: {', '.join(shared)}." if shared else "",
    )


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _spelling(parameter: Any) -> str:
    """Returns how a parameter is typed, such as `RUN` or `--steps N`."""
    if _is_argument(parameter):
        return parameter.metavar if parameter.required else f"[{parameter.metavar}]"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar}"


def _meaning(parameter: Any) -> str:
    """Returns a parameter's help, and its default unless the help states that."""
    text, default = with_code_flags(parameter.help), parameter.default
    if default is None or default is False or "Default:" in text:
        return text
    return f"{text} Default: {'on' if default is True else default}."
