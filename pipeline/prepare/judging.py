"""Tries the policies and limits that a run names when it starts, so that none fails it later."""

import time
import warnings
from contextlib import closing
from functools import partial

import numpy as np

from replayflow.pipeline.config.settings import SELF
from replayflow.pipeline.envs.check.checks import blaming, time_limit
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.steps import Episode, Mask, Step
from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy, Random
from replayflow.pipeline.roles.evaluate.others import find_others
from replayflow.pipeline.roles.evaluate.playing import Player, open_env
from replayflow.pipeline.roles.evaluate.rules import Rule
from replayflow.pipeline.roles.users_policy import UsersPolicy
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.usercode.folder import WorkingFolder

_INSTANCES, _EPISODES, _SECONDS = 2, 200, 3
_OTHERS_STEPS = 20


def check_judging(record: Record, store: Store) -> None:
    """Refuses a named policy that cannot play, and a limit on a number that `info` lacks."""
    config = record.config
    _check_others("env.others", record, store)
    if config.eval.opponent is not None:
        _check_others("eval.opponent", record.for_evaluation(), store)
    name, wanted = config.eval.baseline, set(config.eval.limits if config.env.check else ())
    if name is not None and not record.has_simulator:
        with WorkingFolder(record.working_folder):
            UsersPolicy(name)  # Only an actor has observations to try it on.
    if (name is None and not wanted) or not record.has_simulator:
        return
    watchdog = partial(time_limit, config.collect.step_timeout_seconds)
    with (
        WorkingFolder(record.working_folder),
        own_globals(0),
        blaming("a trial of eval.baseline and eval.limits"),
        closing(Player(record, _INSTANCES, watchdog)) as player,
    ):
        if name is not None:
            try:
                baseline = NamedPolicy.find(name, store).controller(record.spaces, watchdog)
                if isinstance(baseline, Rule):
                    baseline.try_out(player)
            except InputError as error:
                raise InputError(f"eval.baseline: {error}") from None
        if wanted:
            _require_numbers(wanted, player)


def _check_others(key: str, record: Record, store: Store) -> None:
    """Has the `env.others` of `record` play some steps. `key` is the setting that has named it."""
    name, rng = record.config.env.others, np.random.default_rng(0)
    if name in (None, SELF, "random"):
        return
    watchdog = partial(time_limit, record.config.collect.step_timeout_seconds)
    try:
        with WorkingFolder(record.working_folder), own_globals(0), blaming("a trial"):
            others = find_others(name, store)
            with closing(open_env(record, 1, 0, watchdog, others=others)) as stepper:
                for _ in range(_OTHERS_STEPS):
                    stepper.step(stepper.random_actions(rng))
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


class _AllSeenError(Exception):
    """Every number that is looked for has been in some step's info."""


def _require_numbers(wanted: set[str], player: Player) -> None:
    """Plays until each of the `wanted` numbers has been in `info`, or for some seconds.

    A misspelt name would sum to 0 in every episode, and so seem to keep its limit.
    """
    stepper = player.instances()
    episodes: list[Episode] = []

    def observe(step: Step, playing: Mask) -> None:
        episodes.extend(step.episodes.values())
        if wanted <= stepper.summed_names:
            raise _AllSeenError

    try:
        player.play(Random(), range(_EPISODES), observe, time.monotonic() + _SECONDS)
    except _AllSeenError:
        return
    seen = sorted(stepper.summed_names)
    name = min(wanted.difference(seen))
    known = f"Its numbers are: {', '.join(seen)}." if seen else "It has no numbers."
    problem = f"eval.limits.{name}: no step's info has had the number {name!r}"
    if not episodes:
        warnings.warn(f"{problem}, though no episode has ended yet. {known}", stacklevel=1)
        return
    raise InputError(
        f"{problem}, in {len(episodes):,} episodes of random actions.{suggestion(name, seen)} "
        f"{known} If it is only rare, give it as 0 in the other steps, or set env.check=false."
    )
