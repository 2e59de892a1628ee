"""The `replayflow` command, which lists its subcommands and turns errors into exit statuses."""

import argparse
import gc
import shlex
import sys
import warnings

import typer

from replayflow.commands import outputs, runs, servers, training

app = typer.Typer(
    help="Reinforcement learning with prioritized replay that survives crashes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
replay_app = typer.Typer(help="Look into a replay.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(replay_app, name="replay")

app.command()(training.train)
app.command()(training.sweep)
app.command()(training.resume)
app.command()(training.stop)
app.command()(runs.watch)
app.command()(runs.status)
app.command("runs")(runs.list_runs)
app.command()(runs.logs)
app.command()(runs.diagnose)
app.command()(servers.dashboard)
app.command()(runs.delete)
app.command()(outputs.evaluate)
app.command()(outputs.estimate)
app.command()(outputs.compare)
app.command()(outputs.report)
app.command()(outputs.export)
app.command("check-env")(training.check_env)
app.command("config")(training.show_config)
app.command()(servers.server)
app.command()(training.collect)
app.command()(training.actor)
app.command()(servers.serve)
replay_app.command("inspect")(runs.inspect_replay)
replay_app.command("export")(outputs.export_replay)


def main() -> None:
    """Runs the command. It exits with 2 on bad input, and with 1 if the run or Redis fails."""
    # Garbage collection would take a fifth of the time of the imports to come.
    gc.set_threshold(100_000)
    from replayflow.pipeline.errors import InputError, RunFailedError, StoreError, SupersededError
    from replayflow.pipeline.store.passwords import hide_from_process_list
    from replayflow.pipeline.views.terminal.signals import interrupt_on_signals

    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    hide_from_process_list()
    interrupt_on_signals()
    try:
        app(prog_name="replayflow")
    except (InputError, RunFailedError, StoreError, SupersededError) as error:
        from replayflow.pipeline.views.text import harmless

        print(f"Error: {_with_place_flags(harmless(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # Otherwise Python would spend half a second on torch's objects as it exits.


def _with_place_flags(message: str) -> str:
    """Adds this command's `--home` and `--redis` to the commands that an error suggests."""
    if "`replayflow " not in message:  # Most errors are then spared a slow import.
        return message
    from replayflow.pipeline.views.summary import with_flags

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--home", "--redis"):
        parser.add_argument(flag, nargs="?")
    given = vars(parser.parse_known_args()[0])
    flags = (f" --{flag} {shlex.quote(value)}" for flag, value in given.items() if value)
    return with_flags(message, "".join(flags))
