"""The flags that several commands share, and the functions that act on them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from replayflow.pipeline.config import Config
    from replayflow.pipeline.services.workspace import Workspace
    from replayflow.pipeline.views.terminal.output import Output


def text(flag: str, metavar: str, help: str) -> Any:
    """Declares a flag that takes a value.

    Numbers are taken as text too, so that a flag reads `1e6` and `100_000` as a setting does.
    """
    return Option(flag, metavar=metavar, help=help)


Text = str | None
RunName = Annotated[str, Argument(metavar="RUN")]
Env = Annotated[
    Text,
    Argument(
        metavar="[ENV]", help="A Gymnasium id, module:name, file.py:name, exec:COMMAND or FILE.fmu."
    ),
]
Home = Annotated[Text, text("--home", "DIR", "Or REPLAYFLOW_HOME. Default: ./.replayflow")]
Redis = Annotated[Text, text("--redis", "URL", "Or REPLAYFLOW_REDIS_URL. Default: embedded.")]
Json = Annotated[bool, Option("--json", help="Print JSON only, one object a line.")]
File = Annotated[Text, text("--config", "FILE", "Settings in TOML, YAML or JSON.")]
Set = Annotated[list[str] | None, text("--set", "KEY=VALUE", "Change a setting. Repeats.")]
Name = Annotated[Text, text("--run", "NAME", "Default: the environment's name and the date.")]
Seed = Annotated[Text, text("--seed", "N", "Default: 0.")]
Collectors = Annotated[Text, text("--collectors", "N", "Collector processes.")]
Steps = Annotated[Text, text("--steps", "N", "End at this many environment steps in all.")]
Updates = Annotated[Text, text("--learner-steps", "N", "End at this many updates.")]
MaxTime = Annotated[Text, text("--max-time", "SPAN", "End after a time such as 90s or 8h.")]
Target = Annotated[Text, text("--target-return", "X", "End once evaluation reaches this.")]
From = Annotated[Text, text("--from", "RUN", "Start from this run's checkpoint and replay.")]
Preload = Annotated[
    Text, text("--preload", "SOURCE", "Recorded data: FILE.csv, .tsv, .parquet, .npz or minari:ID.")
]
Baseline = Annotated[
    Text, text("--baseline", "POLICY", "What to beat, such as your rule as file.py:name.")
]
Publish = Annotated[Text, text("--publish", "FILE", "Export here, if better than what is here.")]
MinGain = Annotated[Text, text("--min-gain", "X", "By how much it must be better.")]
Detach = Annotated[bool, Option("--detach", help="Return at once, and go on in the background.")]
Checkpoint = Annotated[
    str, text("--checkpoint", "best|last|N", "Or the snapshot nearest to N steps.")
]
Fresh = Annotated[bool, Option("--fresh-replay", help="With --from: leave its rows behind.")]
Force = Annotated[bool, Option("--force", help="Replace the recorded data that is at --out.")]
Local = Annotated[bool, Option("--local", help="One process, no Prefect, reproducible.")]

_SETTING_FLAGS = (
    *("env", "seed", "steps", "learner_steps", "max_time", "target_return"),
    *("from_run", "preload", "publish", "min_gain"),
)
_SECTION_FLAGS = {"collectors": "collect.collectors", "baseline": "eval.baseline"}


def config_of(context: typer.Context) -> "Config":
    """The settings that a command's `--config`, `--set` and other flags give, in that order."""
    from replayflow.pipeline.config import Config

    given = {name: value for name, value in context.params.items() if value is not None}
    flags = {name: given[name] for name in _SETTING_FLAGS if name in given}
    if given.get("fresh_replay"):
        flags["fresh_replay"] = True
    flags |= {key: given[name] for name, key in _SECTION_FLAGS.items() if name in given}
    return Config.load(given.get("file"), set=given.get("changes", ()), **flags)


def open_workspace(url: str | None, home: str | None, create: bool = False) -> "Workspace":
    """Opens the workspace that `--redis` and `--home` name."""
    from replayflow.pipeline.services.workspace import Workspace

    return Workspace(url, home, create=create)


def open_output(as_json: bool) -> "Output":
    """Takes over standard output for the command's results, which are JSON with `--json`."""
    from replayflow.pipeline.views.terminal.output import Output

    return Output(as_json)


def wrote(output: "Output", *paths: Path) -> None:
    """Reports the files that a command has written."""
    output.result({"files": [str(path) for path in paths]}, None)
    output.say(f"Wrote {' and '.join(map(str, paths))}.")


def place_flags(context: typer.Context) -> str:
    """This command's `--home` and `--redis`, which another one needs to find the same run."""
    given = {flag: context.params[flag] for flag in ("home", "redis") if context.params[flag]}
    return "".join(f" --{flag} {shlex.quote(value)}" for flag, value in given.items())
