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
RunName = Annotated[str, Argument(metavar="RUN", help="Its name, as `replayflow runs` lists it.")]
Env = Annotated[
    Text,
    Argument(
        metavar="ENV",
        help="The environment: a Gymnasium id, module:name, file.py:name, exec:COMMAND, FILE.fmu, "
        "or a FILE.json of spaces.",
    ),
]
Home = Annotated[
    Text,
    text("--home", "DIR", "The folder of your runs. Default: REPLAYFLOW_HOME, or ./.replayflow."),
]
Redis = Annotated[
    Text,
    text("--redis", "URL", "The Redis server. Default: REPLAYFLOW_REDIS_URL, or the embedded one."),
]
Json = Annotated[bool, Option("--json", help="Print JSON only, one object a line.")]
File = Annotated[Text, text("--config", "FILE", "Read settings from a TOML, YAML or JSON file.")]
Set = Annotated[list[str] | None, text("--set", "KEY=VALUE", "Change a setting. May be repeated.")]
Name = Annotated[
    Text, text("--run", "NAME", "Give it this name. Default: the environment's name and the date.")
]
Seed = Annotated[Text, text("--seed", "N", "The random seed. Default: 0.")]
Collectors = Annotated[
    Text, text("--collectors", "N", "The number of collector processes. Default: 1.")
]
Steps = Annotated[Text, text("--steps", "N", "End at this many environment steps in all.")]
Updates = Annotated[Text, text("--learner-steps", "N", "End at this many updates.")]
MaxTime = Annotated[Text, text("--max-time", "SPAN", "End after a time such as 90s or 8h.")]
Target = Annotated[
    Text, text("--target-return", "X", "End once the policy's mean return reaches this.")
]
From = Annotated[Text, text("--from", "RUN", "Start from this run's checkpoint and replay.")]
Preload = Annotated[
    Text,
    text(
        "--preload",
        "SOURCE",
        "Start with recorded data: FILE.csv, .tsv, .parquet, .npz or minari:ID.",
    ),
]
Baseline = Annotated[
    Text, text("--baseline", "POLICY", "The policy to beat, such as your rule as file.py:name.")
]
Publish = Annotated[
    Text, text("--publish", "FILE", "Export the policy to this file if it beats the one there.")
]
MinGain = Annotated[
    Text, text("--min-gain", "X", "With --publish, the margin by which it must be better.")
]
Detach = Annotated[bool, Option("--detach", help="Return at once, and go on in the background.")]
Checkpoint = Annotated[
    str,
    text(
        "--checkpoint",
        "best|last|N",
        "The best weights, the last, or the snapshot nearest to N steps.",
    ),
]
Fresh = Annotated[
    bool, Option("--fresh-replay", help="With --from, take that run's weights without its replay.")
]
Force = Annotated[bool, Option("--force", help="Replace the recorded data that is at --out.")]
Local = Annotated[
    bool, Option("--local", help="Train reproducibly in one process, without Prefect.")
]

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
