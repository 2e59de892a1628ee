"""Plans a trial in a process of its own, so that a simulator's crash or hang fails it alone."""

import multiprocessing
from multiprocessing.connection import Connection

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.record import Record


def plan_apart(config: Config, name: str) -> Record:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_plan, args=(config, name, theirs))
    seconds = max(config.recovery.hang_seconds, config.collect.step_timeout_seconds)
    with ours:
        with theirs:
            process.start()
        try:
            if not ours.poll(seconds):
                raise InputError(f"The environment hung for {seconds:g} s while it was tried.")
            outcome: Record | InputError = ours.recv()
        except EOFError:
            process.join()
            raise InputError(
                f"Trying the environment ended its process, with status {process.exitcode}."
            ) from None
        finally:
            process.kill()
            process.join()
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _plan(config: Config, name: str, answer: Connection) -> None:
    try:
        answer.send(plan(config, name))
    except InputError as error:
        answer.send(InputError(str(error)))
