"""The `replayflow` command. Each subcommand parses, calls and prints.

Imports are inside the subcommands, so that `--help` loads nothing but Typer.
"""

import gc
import shlex
import sys
import time
import warnings
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from pipeline.config import Config
    from pipeline.runs.job import Job
    from pipeline.services.workspace import Workspace
    from pipeline.views.output import Output

app = typer.Typer(
    help="Reinforcement learning with prioritized replay that survives crashes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
replay_app = typer.Typer(help="Look into a replay.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(replay_app, name="replay")


def _text(flag: str, metavar: str, help: str) -> Any:
    """Numbers are taken as text too, so that flags read `1e6` and `100_000` as settings do."""
    return Option(flag, metavar=metavar, help=help)


Text = str | None
RunName = Annotated[str, Argument(metavar="RUN")]
Env = Annotated[
    Text, Argument(metavar="[ENV]", help="A Gymnasium id, module:name or file.py:name.")
]
Home = Annotated[Text, _text("--home", "DIR", "Or REPLAYFLOW_HOME. Default: ./.replayflow")]
Redis = Annotated[Text, _text("--redis", "URL", "Or REPLAYFLOW_REDIS_URL. Default: embedded.")]
Json = Annotated[bool, Option("--json", help="Print JSON only, one object a line.")]
File = Annotated[Text, _text("--config", "FILE", "Settings in TOML, YAML or JSON.")]
Set = Annotated[list[str] | None, _text("--set", "KEY=VALUE", "Change a setting. Repeats.")]
Name = Annotated[Text, _text("--run", "NAME", "Default: the environment's name and the date.")]
Seed = Annotated[Text, _text("--seed", "N", "Default: 0.")]
Collectors = Annotated[Text, _text("--collectors", "N", "Collector processes.")]
Steps = Annotated[Text, _text("--steps", "N", "End at this many environment steps in all.")]
Updates = Annotated[Text, _text("--learner-steps", "N", "End at this many updates.")]
MaxTime = Annotated[Text, _text("--max-time", "SPAN", "End after a time such as 90s or 8h.")]
Target = Annotated[Text, _text("--target-return", "X", "End once evaluation reaches this.")]
From = Annotated[Text, _text("--from", "RUN", "Start from this run's checkpoint and replay.")]
Preload = Annotated[
    Text, _text("--preload", "SOURCE", "Start with recorded data: FILE.npz, minari:ID or a folder.")
]
Publish = Annotated[Text, _text("--publish", "FILE", "Export here, if better than what is here.")]
MinGain = Annotated[Text, _text("--min-gain", "X", "By how much it must be better.")]
Detach = Annotated[bool, Option("--detach", help="Return at once, and go on in the background.")]
Checkpoint = Annotated[str, _text("--checkpoint", "best|last", "Which weights.")]

_SETTING_FLAGS = (
    *("env", "seed", "steps", "learner_steps", "max_time", "target_return"),
    *("from_run", "preload", "publish", "min_gain"),
)


@app.command()
def train(
    context: typer.Context,
    env: Env = None,
    run: Name = None,
    file: File = None,
    changes: Set = None,
    seed: Seed = None,
    collectors: Collectors = None,
    steps: Steps = None,
    learner_steps: Updates = None,
    max_time: MaxTime = None,
    target_return: Target = None,
    runs: Annotated[int | None, _text("--runs", "K", "Train a group of K seeds.")] = None,
    parallel: Annotated[int, _text("--parallel", "P", "How many of them at a time.")] = 1,
    from_run: From = None,
    preload: Preload = None,
    publish: Publish = None,
    min_gain: MinGain = None,
    local: Annotated[
        bool, Option("--local", help="One process, no Prefect, reproducible.")
    ] = False,
    detach: Detach = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Train an agent. The first limit met ends the run."""
    from flows.owner_process import warm_owner

    output = _output(as_json)
    with warm_owner(home, local, runs is not None) as owner:
        from flows.trainer import Trainer

        options: dict[str, Any] = {"run": run, "url": redis, "home": home, "local": local}
        trainer = Trainer(_config(context), runs=runs, parallel=parallel, **options)
        job = trainer._start(owner, detach)
    _attend(job, output, context, detach)


@app.command()
def resume(
    context: typer.Context,
    run: RunName,
    steps: Annotated[Text, _text("--steps", "N", "A new total of environment steps.")] = None,
    changes: Set = None,
    detach: Detach = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Go on with a run or group from what is stored."""
    from flows.trainer import Trainer
    from pipeline.config import Config

    output, total = _output(as_json), Config.load(steps=steps).steps
    job = Trainer.resume(run, steps=total, set=changes or (), url=redis, home=home, detach=detach)
    _attend(job, output, context, detach)


@app.command()
def stop(run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """Stop a run or group cleanly, with a checkpoint."""
    from pipeline.errors import RunFailedError
    from pipeline.runs.job import Job

    output, job = _output(as_json), Job.attach(run, url=redis, home=home)
    job.cancel()
    *_, last = job
    with suppress(RunFailedError):
        job.result()
    output.result(last, f"{run} has {last.state}, at {last.env_steps:,} steps.")


@app.command()
def watch(
    context: typer.Context,
    run: RunName,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Follow a run or group. Ctrl-C leaves it running."""
    from pipeline.runs.job import Job
    from pipeline.views.terminal import attend

    output, job = _output(as_json), Job.attach(run, url=redis, home=home)
    raise typer.Exit(attend(job, output, _place_flags(context), owned=False))


@app.command()
def status(run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """Show a run's latest event and its workers."""
    from pipeline.runs.run import Run
    from pipeline.runs.status import latest_event
    from pipeline.runs.workers import live_workers
    from pipeline.views import listings

    with _workspace(redis, home) as workspace:
        found = Run.open(workspace.store, run)
        event = latest_event(found)
        workers = [worker for one in (found, *found.members()) for worker in live_workers(one)]
    data = {**event.model_dump(mode="json"), "workers": [worker.model_dump() for worker in workers]}
    _output(as_json).result(data, listings.status(event, workers))


@app.command("runs")
def list_runs(as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """List the runs, the groups and the replays that stand alone."""
    from pipeline.runs.catalog import latest_events, standalone_replays
    from pipeline.services.workspace import NoHomeError
    from pipeline.views import listings

    output, found, replays = _output(as_json), [], {}
    with suppress(NoHomeError), _workspace(redis, home) as workspace:
        found, replays = latest_events(workspace.store), standalone_replays(workspace.store)
    for _, event in found:
        output.result(event, None)
    for name, size in replays.items():
        output.result(listings.replay_entry(name, size), None)
    output.result(None, listings.run_list(found, replays))


@app.command()
def logs(run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """Show what a run's roles have printed, and why they were restarted."""
    from pipeline.runs.run import Run
    from pipeline.runs.workers import read_logs
    from pipeline.views import listings

    output = _output(as_json)
    with _workspace(redis, home) as workspace:
        for line in read_logs(Run.open(workspace.store, run)):
            output.result(line._asdict(), listings.log_line(*line))


@app.command()
def delete(
    run: RunName,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Remove a run, a group or a replay, with all its keys and files."""
    from pipeline.runs import catalog

    def confirm() -> None:
        if not (yes or sys.stdin.isatty()):
            raise typer.BadParameter("there is no terminal to ask at, so give --yes.")
        if not yes:
            typer.confirm(f"Delete {run} for good?", abort=True, err=True)

    with _workspace(redis, home) as workspace:
        catalog.delete(workspace, run, confirm)
    _output(as_json).result({"deleted": run}, f"Deleted {run}.")


@app.command()
def evaluate(
    run: RunName,
    episodes: Annotated[Text, _text("--episodes", "N", "Greedy episodes to play.")] = "20",
    seed: Seed = None,
    checkpoint: Checkpoint = "best",
    out: Annotated[
        Path | None,
        _text("--out", "PLACE", "Save the episodes: FILE.npz, minari:ID or a new folder."),
    ] = None,
    changes: Set = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Score a run's greedy policy, on seeds apart from training's."""
    from pipeline.config import Config
    from pipeline.runs.run import Run
    from pipeline.views import listings

    output, asked = _output(as_json), Config.load(seed=seed or 0, set={"eval.episodes": episodes})
    with _workspace(redis, home) as workspace:
        found = Run.open(workspace.store, run)
        from pipeline.roles import policy

        summary = policy.evaluate(
            found, checkpoint, asked.eval.episodes, asked.seed, out, changes or ()
        )
    output.result(summary, listings.figures(summary.model_dump(exclude_none=True)))


@app.command()
def report(
    runs: Annotated[list[str], Argument(metavar="RUN...")],
    out: Annotated[Path, _text("--out", "FILE", "An .html page, or a .csv.")] = Path("report.html"),
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Chart and compare runs and groups."""
    from pipeline.runs.run import Run
    from pipeline.views.report import write_report

    with _workspace(redis, home) as workspace:
        write_report([Run.open(workspace.store, name) for name in dict.fromkeys(runs)], out)
    _wrote(_output(as_json), out)


@app.command()
def export(
    run: RunName,
    out: Annotated[Path, _text("--out", "FILE", "A .pt2 or .onnx file.")],
    checkpoint: Checkpoint = "best",
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Write a run's policy to a file that works without replayflow."""
    from pipeline.agents.formats import check_policy_file
    from pipeline.runs.run import Run

    output = _output(as_json)
    check_policy_file(out)
    with _workspace(redis, home) as workspace:
        found = Run.open(workspace.store, run)
        from pipeline.agents.exporting import export_policy
        from pipeline.roles.policy import load_model

        model = load_model(found, checkpoint)
    _wrote(output, out, export_policy(model, out))


@app.command("check-env")
def check_env(
    context: typer.Context,
    env: Env = None,
    file: File = None,
    changes: Set = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Exercise an environment, and name what is wrong with it."""
    from pipeline.envs import checks
    from pipeline.views import listings

    output = _output(as_json)
    findings = checks.check_env(_config(context), thorough=True)
    output.result(findings, listings.findings(findings))


@app.command("config")
def show_config(
    context: typer.Context,
    env: Env = None,
    file: File = None,
    changes: Set = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Print the settings that train would use, as TOML."""
    from pipeline.prepare.plan import plan
    from pipeline.views import listings

    output, config = _output(as_json), _config(context)
    if config.env.id is not None:
        config = plan(config).config
    output.result(config, listings.settings(config))


@app.command()
def server(
    listen: Annotated[Text, _text("--listen", "HOST:PORT", "Open Redis to other machines.")] = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Keep the home's Redis and Prefect up, and print their URLs."""
    from flows.server import embedded_unless_configured, users_api_url
    from pipeline.services.listener import Listener, parse_address
    from pipeline.views import listings

    output, address = _output(as_json), None if listen is None else parse_address(listen)
    with ExitStack() as stack:
        workspace = stack.enter_context(_workspace(redis, home, create=True))
        listener = address and stack.enter_context(closing(Listener(workspace, *address)))
        prefect = stack.enter_context(embedded_unless_configured(workspace.home))
        if prefect:
            prefect.wait()
        # While it is open to other machines, the socket asks for the password too.
        urls = {
            "redis": workspace.store.url if listener else workspace.shown_url,
            "redis_listen": listener.url if listener else None,
        }
        urls |= prefect.addresses() if prefect else {"prefect_api": users_api_url()}
        output.result(urls, listings.addresses(urls))
        while True:
            time.sleep(1)
            if listener:
                listener.open()


@app.command()
def collect(
    run: RunName,
    collectors: Annotated[int, Option(min=1, max=1024, metavar="N", help="Processes to add.")] = 1,
    env: Annotated[Text, _text("--env", "ENV", "Where the environment is on this machine.")] = None,
    changes: Set = None,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Add collectors to a live run, from any machine. Ctrl-C takes them away again."""
    from pipeline.processes.guests import Guests
    from pipeline.runs.run import Run

    output = _output(False)
    with _workspace(redis, home) as workspace:
        guests = Guests(Run.open(workspace.store, run), env, changes or ())
        output.say(f"Joining {run} with {collectors} collector(s).")
        guests.collect(collectors)
    output.say(f"{run} needs no more steps.")


@app.command()
def serve(
    context: typer.Context,
    env: Env = None,
    cron: Annotated[Text, _text("--cron", "SPEC", "When to train, in UTC: '0 2 * * *'.")] = None,
    interval: Annotated[
        float | None, Option(min=1, metavar="SECONDS", help="Or how often.")
    ] = None,
    keep: Annotated[int | None, Option(min=1, metavar="N", help="Keep the newest N runs.")] = None,
    run: Annotated[Text, _text("--run", "NAME", "What the dated names start with.")] = None,
    file: File = None,
    changes: Set = None,
    seed: Seed = None,
    collectors: Collectors = None,
    steps: Steps = None,
    learner_steps: Updates = None,
    max_time: MaxTime = None,
    target_return: Target = None,
    from_run: Annotated[Text, _text("--from", "RUN", "A run to start from, or 'previous'.")] = None,
    preload: Preload = None,
    publish: Publish = None,
    min_gain: MinGain = None,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Train on a schedule, as a Prefect deployment."""
    from flows.series import Series

    output = _output(False)
    Series(_config(context), run, keep, cron, interval).serve(redis, home, output.say)


@replay_app.command("inspect")
def inspect_replay(
    run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None
) -> None:
    """Show size, memory, counters, and the spread of priorities and ages."""
    from pipeline.replay.scanning import inspect
    from pipeline.replay.table import Table
    from pipeline.views import listings

    with _workspace(redis, home) as workspace:
        figures = inspect(Table.open(workspace.store, run))
    _output(as_json).result(figures, listings.figures(figures))


@replay_app.command("export")
def export_replay(
    run: RunName,
    out: Annotated[Path, _text("--out", "FILE.npz", "Where to write.")],
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Write every row and its priority, oldest first."""
    from pipeline.replay import npz
    from pipeline.replay.table import Table

    with _workspace(redis, home) as workspace:
        npz.export_replay(Table.open(workspace.store, run), out)
    _wrote(_output(as_json), out)


def _config(context: typer.Context) -> "Config":
    from pipeline.config import Config

    given = {name: value for name, value in context.params.items() if value is not None}
    flags = {name: given[name] for name in _SETTING_FLAGS if name in given}
    if "collectors" in given:
        flags["collect.collectors"] = given["collectors"]
    return Config.load(given.get("file"), set=given.get("changes", ()), **flags)


def _workspace(url: str | None, home: str | None, create: bool = False) -> "Workspace":
    from pipeline.services.workspace import Workspace

    return Workspace(url, home, create=create)


def _output(as_json: bool) -> "Output":
    from pipeline.views.output import Output

    return Output(as_json)


def _wrote(output: "Output", *paths: Path) -> None:
    output.result({"files": [str(path) for path in paths]}, None)
    output.say(f"Wrote {' and '.join(map(str, paths))}.")


def _place_flags(context: typer.Context) -> str:
    """The flags that another command needs to find the same run."""
    given = {flag: context.params[flag] for flag in ("home", "redis") if context.params[flag]}
    return "".join(f" --{flag} {shlex.quote(value)}" for flag, value in given.items())


def _attend(job: "Job", output: "Output", context: typer.Context, detach: bool) -> None:
    from pipeline.views.summary import command_line
    from pipeline.views.terminal import attend

    flags = _place_flags(context)
    if not detach or (first := next(iter(job))).ended:
        raise typer.Exit(attend(job, output, flags, owned=True))
    output.result(first, None)
    output.say(f"{job.name} runs in the background. Follow it with:")
    output.say(f"  {command_line(f'watch {job.name}', flags)}")


def main() -> None:
    gc.set_threshold(100_000)  # Collecting would take a fifth of the time of the imports to come.
    from pipeline.errors import InputError, RunFailedError, StoreError, SupersededError
    from pipeline.store.passwords import hide_from_process_list
    from pipeline.views.signals import interrupt_on_signals

    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    hide_from_process_list()
    interrupt_on_signals()
    try:
        app(prog_name="replayflow")
    except (InputError, RunFailedError, StoreError, SupersededError) as error:
        from pipeline.views.text import harmless

        print(f"Error: {harmless(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # Or Python would spend half a second on torch's objects as it exits.
