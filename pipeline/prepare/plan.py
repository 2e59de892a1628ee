"""Settles a run's settings, and refuses one that could not work before anything is stored."""

import math
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from replayflow.pipeline.agents.arguments import ARGUMENTS, read_arguments
from replayflow.pipeline.config import Config, Schedule, changed, limits
from replayflow.pipeline.config.evaluation import (
    EVALUATION_ENV,
    evaluation_changes,
    for_evaluation,
    with_room_for_episodes,
)
from replayflow.pipeline.config.merging import same
from replayflow.pipeline.config.objects import MEMORY_PREFIX
from replayflow.pipeline.config.references import map_references, references
from replayflow.pipeline.datasets.minari_env import with_datasets_env
from replayflow.pipeline.datasets.minari_folder import anchored_source
from replayflow.pipeline.envs.check.checks import EnvFacts, check_env, check_for_evaluation
from replayflow.pipeline.envs.check.constants import check_constants
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.model.backends import check_backend, torch_model
from replayflow.pipeline.model.formats import check_policy_file
from replayflow.pipeline.model.recurrent_state import recall
from replayflow.pipeline.prepare.defaults import open_defaults
from replayflow.pipeline.prepare.offline import check_offline, offline_defaults
from replayflow.pipeline.prepare.row_defaults import check_hindsight, check_sequences, row_defaults
from replayflow.pipeline.prepare.sizes import check_memory
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.replay.schema import read_schema
from replayflow.pipeline.replay.table import check_batch_size
from replayflow.pipeline.roles.pace import Pace, is_offline, step_limit
from replayflow.pipeline.rows.kinds import row_schema
from replayflow.pipeline.runs.record import Record, TaskChange, installed_versions
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.spaces.shapes import GRID_SIDES
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.store.passwords import remember_secrets
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import anchored, being_loaded, blame

_TASK = (
    *("env.id", "env.kwargs", "env.wrappers", "env.max_episode_steps"),
    *("env.merge_registered", "env.native_vector", *EVALUATION_ENV, "eval.max_episode_steps"),
)


def plan(config: Config, name: str = "", local: bool = False) -> Record:
    """The record of a new run. The environment is tried out for a few steps."""
    remember_secrets(config.model_dump())
    if being_loaded() is not None:
        raise InputError(
            f"{being_loaded()} starts training when it is imported, and every role imports it. "
            'Put that under `if __name__ == "__main__":`.'
        )
    config = anchor_references(with_datasets_env(with_room_for_episodes(config)))
    recipe, eval_registration = _portable_recipe(config, local), None
    config = changed(config, {"env.id": recipe.settings.id})
    if config.eval.env_id is not None:
        with _blaming_evaluation(config):
            other = _portable_recipe(for_evaluation(config), local)
        config = changed(config, {"eval.env_id": other.settings.id})
        eval_registration = other.registration
    findings = check_env(config, thorough=False, recipe=recipe, local=local)
    _check_external(config, findings)
    given, config = config, settle(config, recipe, findings, local)
    if config.fresh_replay and config.from_run is None:
        raise InputError("--fresh-replay leaves another run's rows behind, so give --from too.")
    if is_offline(config) and not (config.preload or config.copies_rows):
        raise InputError(
            "With no collectors there is nothing to learn from. Give rows with --preload or "
            "--from, or give --steps and add collectors with `replayflow collect`."
        )
    for doubt in () if config.from_run else findings.doubts:
        warnings.warn(doubt, stacklevel=1)
    record = Record(
        name=name,
        config=config,
        asked=given,
        findings=findings,
        spaces=findings.spaces,
        created=time.time(),
        versions=installed_versions(),
        folder=str(Path.cwd()),
        registration=recipe.registration,
        eval_registration=eval_registration,
        search_path=tuple(_users_search_path()),
        local=local,
    )
    _check_evaluation_env(record, config.env.check)
    return record.model_copy(update={"files": record.hash_files()})


def _portable_recipe(config: Config, local: bool) -> Recipe:
    """The recipe of `config.env`, if it gives the run's roles the environment that it does here."""
    recipe = Recipe.of(config)
    if recipe.settings.id != config.env.id and not local:
        raise InputError(
            f"{config.env.id} was registered here with objects that other processes cannot "
            "make again, such as a lambda or an array. Register it at the top of a module and "
            f"name it as module:{config.env.id}, or train with local=True."
        )
    if config.env.check and (config.env.exclusive or not local):
        check_constants(recipe)
    return recipe


def settle(given: Config, recipe: Recipe, findings: EnvFacts, local: bool) -> Config:
    """`given`, checked, with all that it leaves open filled in."""
    config = changed(given, open_defaults(given, recipe, findings))
    config = changed(config, row_defaults(given, config, findings))
    config = changed(config, offline_defaults(given, config))
    _check_exclusive(config, findings)
    check_settings(config, findings.spaces, local)
    return config


def check_again(record: Record, config: Config) -> None:
    """Refuses settings, or an environment, that a stored run cannot go on with."""
    remember_secrets(config.model_dump())
    instances = attrgetter("env", *EVALUATION_ENV, "collect.num_envs")
    accepted = instances(anchor_references(record.config)) == instances(config)
    record = record.model_copy(update={"config": config})
    with WorkingFolder(record.working_folder):
        check_settings(config, record.spaces, record.local)
    if config.env.external:
        return
    recipe = record.recipe
    if accepted:  # The run has begun with these, so they only have to work.
        recipe = replace(recipe, settings=recipe.settings.model_copy(update={"check": False}))
    findings = check_env(config, thorough=False, recipe=recipe, local=record.local)
    record.spaces.require(findings.spaces, f"the run {record.name!r}")
    check_hindsight(config, findings)
    _check_exclusive(config, findings)
    _check_evaluation_env(record, recipe.settings.check)


def revisions(run: Run, config: Config) -> dict[str, Any]:
    """What else changes in the record of `run` when it is resumed with `config`."""
    keys = [key for key in _TASK if not same(*map(attrgetter(key), (run.config, config)))]
    revised = _task_change(run, config, keys) if keys else {}
    record = run.record.model_copy(update={"config": config, **revised})
    return revised | {"files": record.hash_files()}


def _task_change(run: Run, config: Config, keys: list[str]) -> dict[str, Any]:
    so_far = latest_event(run).model_dump(include={"env_steps", "learner_steps", "seconds"})
    # A group's run is changed before its own term begins.
    term = run.term + (latest_event(run).ended or run.term == 0)
    change = TaskChange(term=term, settings=tuple(keys), **so_far)
    revised: dict[str, Any] = {"task_changes": (*run.record.task_changes, change)}
    if "env.id" in keys:
        revised["registration"] = Recipe.of(config).registration
    if "eval.env_id" in keys:
        revised["eval_registration"] = Recipe.of(for_evaluation(config)).registration
    return revised


def check_parallel(config: Config, parallel: int) -> None:
    if parallel > 1 and config.env.exclusive == "machine":
        raise InputError(
            "env.exclusive=machine allows one simulator, so a group's runs cannot be parallel."
        )


def anchor_references(config: Config) -> Config:
    """Makes paths absolute, so that the run can be resumed and evaluated from any folder."""
    changes = map_references(config, anchored)
    changes["preload"] = config.preload and anchored_source(config.preload)
    changes["publish"] = config.publish and str(Path(config.publish).expanduser().resolve())
    return changed(config, {key: value for key, value in changes.items() if value})


def check_settings(config: Config, spaces: Spaces, local: bool) -> None:
    """The checks that need the environment's spaces, or the user's code."""
    check_sequences(config)
    Pace.of(config)
    check_batch_size(config.learn.batch_size, read_schema(row_schema(config, spaces)))
    check_memory(config, spaces)
    _check_filters(config, spaces)
    _check_agent(config, spaces)
    check_backend(config, spaces)
    check_offline(config)
    _check_exploration(config, spaces)
    _check_schedule(config)
    _check_snapshots(config)
    CustomMetrics(config.metrics.custom, spaces)
    if config.publish is not None:
        check_policy_file(Path(config.publish))
    if local and (config.collect.pool or config.learn.pool):
        raise InputError("A local run is one process, so it cannot use work pools.")
    if config.env.external and (config.collect.collectors or config.eval.episodes):
        raise InputError("A run of an ExternalEnv has no collectors and no evaluations.")
    if local and config.env.external and not is_offline(config):
        raise InputError("No Actor can join a local run, so an ExternalEnv cannot be --local.")
    if local and config.collect.collectors == 0 and not is_offline(config):
        raise InputError("No collector can join a local run. Set collect.collectors to 1 or more.")
    if is_offline(config) and config.learner_steps is None and config.max_time is None:
        raise InputError("With no collectors, give --learner-steps or --max-time to end the run.")
    if not local:
        require_importable(config, "Move it to a file, or train with local=True.")


def require_importable(config: Config, remedy: str) -> None:
    for reference in references(config):
        if reference.startswith(MEMORY_PREFIX):
            name = reference.removeprefix(MEMORY_PREFIX).partition("@")[0]
            raise InputError(
                f"Other processes cannot import {name}, which is in no module. {remedy}"
            )


def _check_external(config: Config, findings: EnvFacts) -> None:
    if "external" in config.env.model_fields_set and config.env.external != findings.is_external:
        raise InputError("env.external follows from whether the environment is an ExternalEnv.")
    for key in ("target_return", "publish"):
        if findings.is_external and getattr(config, key) is not None:
            raise InputError(f"{key} goes by evaluations, which an ExternalEnv does not have.")


def _check_exclusive(config: Config, findings: EnvFacts) -> None:
    if config.env.exclusive != "machine":
        return
    collect = config.collect
    conflicts = {
        "collect.collectors above 1": collect.collectors > 1 and collect.pool is None,
        "collect.num_envs above 1": collect.num_envs > 1 and not findings.is_vector,
        **dict.fromkeys(evaluation_changes(config), collect.collectors > 0),
    }
    for setting, is_given in conflicts.items():
        if is_given:
            raise InputError(
                f"env.exclusive=machine allows one simulator, and {setting} would need another."
            )


def _check_evaluation_env(record: Record, looks_inside: bool) -> None:
    config = record.config
    if evaluation_changes(config) and config.eval.episodes:
        recipe = record.for_evaluation().recipe
        settings = recipe.settings.model_copy(update={"check": looks_inside})
        with _blaming_evaluation(config):
            recipe = replace(recipe, settings=settings)
            found = check_for_evaluation(config, recipe, config.eval.episodes)
            record.spaces.require(found, "the one for training")


@contextmanager
def _blaming_evaluation(config: Config) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"With {' and '.join(evaluation_changes(config))}: {error}") from None


def _users_search_path() -> list[str]:
    folders = (Path(entry).resolve() for entry in sys.path)
    pythons = [Path(prefix).resolve() / "lib" for prefix in (sys.prefix, sys.base_prefix)]
    return [str(folder) for folder in folders if not any(map(folder.is_relative_to, pythons))]


def _check_filters(config: Config, spaces: Spaces) -> None:
    if not config.agent.filters:
        return
    if config.agent.network:
        raise InputError("agent.filters belongs to the encoder that your agent.network replaces.")
    if not spaces.grids:
        raise InputError(
            "agent.filters needs a grid in the observation: a MultiBinary, or a Box of bool, with "
            f"three axes and {GRID_SIDES[0]} to {GRID_SIDES[-1]} cells a side."
        )


def _check_agent(config: Config, spaces: Spaces) -> None:
    kind, discrete = str(config.agent.kind), spaces.actions.discrete
    built_in = kind in ARGUMENTS
    if not built_in and ":" not in kind:
        raise InputError(
            f"agent.kind is dqn, td3, sac or file.py:Class; got {kind!r}."
            f"{suggestion(kind.lower(), ARGUMENTS)}"
        )
    if built_in and (kind == "dqn") != discrete:
        actions, fitting = ("Discrete", "dqn") if discrete else ("continuous", "td3 or sac")
        raise InputError(
            f"agent.kind {kind} cannot take this environment's {actions} actions. Use {fitting}."
        )
    if built_in:
        read_arguments(kind, config.agent.kwargs)
    # Loading torch takes seconds, so it is left to the roles unless there is something to try.
    if built_in and not (config.agent.network or config.learn.device != "cpu"):
        return
    from replayflow.pipeline.model.devices import check_device
    from replayflow.pipeline.model.model import example_inputs

    if config.learn.pool is None:
        check_device(config.learn.device)
    try:
        model = torch_model(config, spaces)
        model.act(recall(model, example_inputs(spaces, 2), None)[0])
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The agent failed on a first observation: {blame(error)}") from error


def _check_schedule(config: Config) -> None:
    rate, limit = config.learn.lr, step_limit(config)
    if isinstance(rate, Schedule) and rate.end == 0 and (limit or math.inf) > rate.steps:
        warnings.warn(
            f"learn.lr comes down to 0 at step {rate.steps:,}, and nothing is learned after that.",
            stacklevel=1,
        )


def _check_snapshots(config: Config) -> None:
    every = config.learn.snapshot_every
    if every and (count := (step_limit(config) or 0) // every) > limits.SNAPSHOTS:
        raise InputError(
            f"learn.snapshot_every={every:,} would make {count:,} snapshots, and a run keeps "
            f"{limits.SNAPSHOTS:,} at most."
        )


def _check_exploration(config: Config, spaces: Spaces) -> None:
    chosen = config.collect.exploration
    if chosen is None or not spaces.actions.discrete:
        return
    if isinstance(chosen, Schedule):
        chosen = (chosen.start, chosen.end)
    largest = max(chosen) if isinstance(chosen, tuple) else chosen
    if largest > 1:
        raise InputError(f"collect.exploration: an epsilon is from 0 to 1; got {largest:g}.")
