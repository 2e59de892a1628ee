"""Commands that check, start, stop and join runs.

Each imports what it needs only when it is called, so that `--help` answers at once.
"""

import codecs
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from replayflow.commands.options import (
    Baseline,
    Collectors,
    Detach,
    Env,
    File,
    Fresh,
    From,
    Home,
    Json,
    Local,
    MaxTime,
    MinGain,
    Name,
    Preload,
    Publish,
    Redis,
    RunName,
    Seed,
    Set,
    Steps,
    Target,
    Text,
    Updates,
    config_of,
    open_output,
    open_workspace,
    place_flags,
    text,
)

if TYPE_CHECKING:
    from replayflow.pipeline.config import Config
    from replayflow.pipeline.job import Job
    from replayflow.pipeline.views.terminal.output import Output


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
    runs: Annotated[int | None, text("--runs", "K", "Train a group of K seeds.")] = None,
    parallel: Annotated[
        int, text("--parallel", "P", "How many of a group's runs train at a time.")
    ] = 1,
    from_run: From = None,
    fresh_replay: Fresh = False,
    preload: Preload = None,
    baseline: Baseline = None,
    publish: Publish = None,
    min_gain: MinGain = None,
    local: Local = False,
    detach: Detach = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Train an agent on an environment or on recorded data.

    The run ends at the first limit that it meets. With no limit, it takes 100,000 steps, or at most
    1,000,000 with --target-return.
    """
    from replayflow.flows.launch.handle import warm_owner

    output = open_output(as_json)
    # The owner is started before the settings are read, so that its imports overlap with ours.
    with warm_owner(home, local, starts_roles=runs is None) as owner:
        config = _config_to_train(context, local)
        from replayflow.flows.launch.launcher import Launcher

        launcher = Launcher(
            config, runs=runs, parallel=parallel, run=run, url=redis, home=home, local=local
        )
        job = launcher.train_with(owner, detach)
    _attend(job, output, context, detach)


def sweep(
    context: typer.Context,
    env: Env = None,
    over: Annotated[
        list[str] | None,
        text(
            "--over",
            "KEY=SPEC",
            "A setting to search, with its values: a list such as [1, 3, 5], uniform(a, b), "
            "log(a, b) or int(a, b). May be repeated.",
        ),
    ] = None,
    trials: Annotated[
        int | None, text("--trials", "N", "The number of trials. Default: the grid's size, or 20.")
    ] = None,
    parallel: Annotated[int, text("--parallel", "P", "How many runs train at a time.")] = 1,
    seeds: Annotated[int, text("--seeds", "K", "Score each trial over K seeds.")] = 1,
    prune: Annotated[bool, Option(help="End hopeless trials early.")] = True,
    run: Name = None,
    file: File = None,
    changes: Set = None,
    seed: Seed = None,
    collectors: Collectors = None,
    steps: Steps = None,
    learner_steps: Updates = None,
    max_time: MaxTime = None,
    target_return: Target = None,
    from_run: From = None,
    fresh_replay: Fresh = False,
    preload: Preload = None,
    baseline: Baseline = None,
    publish: Publish = None,
    min_gain: MinGain = None,
    local: Local = False,
    detach: Detach = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Search for the best settings.

    Each trial is a run, and limits such as --steps apply to each trial.
    """
    output, config = open_output(as_json), _config_to_train(context, local)
    from replayflow.flows.trainer import Trainer

    job = Trainer(config, run=run, url=redis, home=home, local=local).sweep(
        over or (), trials=trials, parallel=parallel, seeds=seeds, prune=prune, detach=detach
    )
    _attend(job, output, context, detach)


def resume(
    context: typer.Context,
    run: RunName,
    steps: Annotated[Text, text("--steps", "N", "A new total of environment steps.")] = None,
    changes: Set = None,
    fresh_replay: Annotated[
        bool,
        Option("--fresh-replay", help="Delete the replay's rows first, but not demonstrations."),
    ] = False,
    detach: Detach = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Continue a run, group or sweep from its last checkpoint.

    One that was started with --local goes on in that way, without the flag.
    """
    from replayflow.flows.trainer import Trainer
    from replayflow.pipeline.config import Config

    output, total = open_output(as_json), Config.load(steps=steps).steps
    job = Trainer.resume(
        run,
        steps=total,
        set=changes or (),
        fresh_replay=fresh_replay,
        url=redis,
        home=home,
        detach=detach,
    )
    _attend(job, output, context, detach)


def stop(run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """Stop a run, group or sweep cleanly, with a checkpoint."""
    from replayflow.pipeline.errors import RunFailedError
    from replayflow.pipeline.job import Job

    output, job = open_output(as_json), Job.attach(run, url=redis, home=home)
    job.cancel()
    *_, last = job
    with suppress(RunFailedError):
        job.result()
    output.result(last, f"{run} has {last.state}, at {last.env_steps:,} steps.")


def collect(
    run: RunName,
    collectors: Annotated[
        int, Option(min=1, max=1024, metavar="N", help="The number of collectors to add.")
    ] = 1,
    env: Annotated[Text, text("--env", "ENV", "Where the environment is on this machine.")] = None,
    changes: Set = None,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Add collectors to a live run, from any machine. Ctrl-C takes them away again."""
    from replayflow.pipeline.processes.joining import Joiner
    from replayflow.pipeline.runs.run import Run

    output = open_output(False)
    with open_workspace(redis, home) as workspace:
        joiner = Joiner(Run.open(workspace.store, run), env, changes or ())
        output.say(f"Joining {run} with {collectors} collector(s).")
        joiner.collect(collectors)
    output.say(f"{run} needs no more steps.")


def actor(run: RunName, home: Home = None, redis: Redis = None) -> None:
    """Give actions to a program that runs its own loop.

    The program starts this command as its child, and exchanges lines of JSON with it on standard
    input and output.
    """
    output = open_output(True)
    from replayflow.pipeline.roles.collect.actor import Actor
    from replayflow.pipeline.roles.collect.line_actor import converse

    with Actor.join(run, url=redis, home=home) as joined:
        converse(joined, sys.stdin.buffer, output.stream.fileno())


def check_env(
    context: typer.Context,
    env: Env = None,
    file: File = None,
    changes: Set = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Check an environment with random steps, and name any fault.

    Given an FMU without settings, it lists the variables and prints a settings file to start from.
    """
    from replayflow.pipeline.config.references import is_fmu
    from replayflow.pipeline.envs.check import checks
    from replayflow.pipeline.views.terminal import listings

    output, config = open_output(as_json), config_of(context)
    if is_fmu(reference := str(config.env.id)) and not config.env.kwargs:
        from replayflow.pipeline.views.terminal.fmu import first_look

        output.result(*first_look(reference))
        return
    facts = checks.check_env(config, thorough=True)
    output.result(facts, listings.env_check(facts))


def show_config(
    context: typer.Context,
    env: Env = None,
    file: File = None,
    changes: Set = None,
    seed: Seed = None,
    collectors: Collectors = None,
    steps: Steps = None,
    learner_steps: Updates = None,
    max_time: MaxTime = None,
    target_return: Target = None,
    from_run: From = None,
    fresh_replay: Fresh = False,
    preload: Preload = None,
    baseline: Baseline = None,
    publish: Publish = None,
    min_gain: MinGain = None,
    explain: Annotated[bool, Option("--explain", help="Say where each value came from.")] = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Print the settings that train would use, as TOML."""
    from replayflow.pipeline.config.moves import header
    from replayflow.pipeline.config.writing import as_toml
    from replayflow.pipeline.datasets.sources import shows_spaces
    from replayflow.pipeline.prepare.preview import preview
    from replayflow.pipeline.prepare.resolve import given_origins

    output, config = open_output(as_json), config_of(context)
    origins = given_origins(config)
    heading = "# No environment was named, so the preset has yet to change these defaults.\n"
    if config.env.id is not None or shows_spaces(config.preload):
        (config, origins), heading = preview(config, redis, home), header()
    is_utf8 = codecs.lookup(sys.stdout.encoding).name == "utf-8"
    output.result(config, heading + as_toml(config, not is_utf8, origins if explain else None))


def _config_to_train(context: typer.Context, local: bool) -> "Config":
    """Reads the settings, and limits this process's threads if it is to be the learner.

    Call it before numpy is imported, since that is when macOS's BLAS reads the limit.
    """
    from replayflow.pipeline.processes.threads import accelerate_limit

    config = config_of(context)
    if local:
        os.environ.update(accelerate_limit(config.learn.threads or 1))
    return config


def _attend(job: "Job", output: "Output", context: typer.Context, detach: bool) -> None:
    """Shows the job to its end, or says how to follow it if it is detached."""
    from replayflow.pipeline.views.summary import command_line
    from replayflow.pipeline.views.terminal.attending import attend

    flags = place_flags(context)
    if not detach or (first := next(iter(job))).ended:
        raise typer.Exit(attend(job, output, flags, owned=True))
    output.result(first, None)
    output.say(f"{job.name} runs in the background. Follow it with:")
    output.say(f"  {command_line(f'watch {job.name}', flags)}")
