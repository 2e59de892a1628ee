"""Plans a run: tries its environment, resolves its settings and checks them. It stores nothing."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from replayflow.pipeline.config import Config, ResolvedConfig, Source, changed
from replayflow.pipeline.config.evaluation import (
    EVALUATION_ENV,
    evaluation_changes,
    for_evaluation,
)
from replayflow.pipeline.config.references import map_references
from replayflow.pipeline.config.settings import AnyConfig
from replayflow.pipeline.datasets.minari_env import with_datasets_env
from replayflow.pipeline.datasets.minari_folder import anchored_source
from replayflow.pipeline.envs.check.checks import EnvFacts, check_env, check_for_evaluation
from replayflow.pipeline.envs.check.constants import check_constants
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.checks import check_against_env, check_external, check_settings
from replayflow.pipeline.prepare.resolve import resolve
from replayflow.pipeline.prepare.situation import Facts
from replayflow.pipeline.rows.kinds import HindsightRows, row_kind
from replayflow.pipeline.runs.record import Record, installed_versions
from replayflow.pipeline.store.passwords import remember_secrets
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import anchored, being_loaded


def plan(config: Config, name: str = "", local: bool = False) -> Record:
    """The record of a new run, which `create` completes and stores."""
    remember_secrets(config.model_dump())
    if being_loaded() is not None:
        raise InputError(
            f"{being_loaded()} starts training when it is imported, and every role imports it. "
            'Put that under `if __name__ == "__main__":`.'
        )
    given = anchor_references(with_datasets_env(config))
    recipe, eval_registration = _portable_recipe(given, local), None
    given = changed(given, {"env.id": recipe.settings.id})
    if given.eval.env_id is not None:
        with _blaming_evaluation(given):
            other = _portable_recipe(for_evaluation(given), local)
        given = changed(given, {"eval.env_id": other.settings.id})
        eval_registration = other.registration
    env = check_env(given, thorough=False, recipe=recipe, local=local)
    check_external(given, env)
    config = resolve(given, Facts(env)).config
    check_against_env(config, env)
    check_settings(config, env.spaces, local)
    if config.fresh_replay and config.from_run is None:
        raise InputError("--fresh-replay leaves another run's rows behind, so give --from too.")
    source = Source.of(config)
    if not (source.collects or config.has_first_rows):
        raise InputError(
            "With no collectors there is nothing to learn from. Give rows with --preload or "
            "--from, or give --steps and add collectors with `replayflow collect`."
        )
    _warn_of_guesses(given, config, env)
    record = Record(
        name=name,
        config=config,
        source=source,
        given=given,
        env_facts=env,
        spaces=env.spaces,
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


def _warn_of_guesses(given: Config, config: ResolvedConfig, env: EnvFacts) -> None:
    """Tells the user what was guessed about the environment, and what was turned off for it."""
    doubts = [] if config.from_run else list(env.doubts)  # The parent's guesses hold.
    if env.goals is not None and row_kind(config).relabels:
        doubts += env.goals.doubts
    elif env.goals is not None and not given.gives("replay.hindsight"):
        doubts.append(f"replay.hindsight is off. {HindsightRows.obstacle(config, env)}")
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=1)


def check_again(record: Record, config: ResolvedConfig) -> None:
    """Refuses settings, or an environment, that a stored run cannot go on with."""
    remember_secrets(config.model_dump())
    instances = attrgetter("env", *EVALUATION_ENV, "collect.num_envs")
    accepted = instances(anchor_references(record.config)) == instances(config)
    record = record.with_config(config)
    with WorkingFolder(record.working_folder):
        check_settings(config, record.spaces, record.local)
    if config.env.external:
        return
    recipe = record.recipe
    if accepted:  # The run has begun with these, so they only have to work.
        recipe = replace(recipe, settings=recipe.settings.model_copy(update={"check": False}))
    env = check_env(config, thorough=False, recipe=recipe, local=record.local)
    record.spaces.require(env.spaces, f"the run {record.name!r}")
    check_against_env(config, env)
    _check_evaluation_env(record, recipe.settings.check)


def anchor_references(config: AnyConfig) -> AnyConfig:
    """Makes paths absolute, so that the run can be resumed and evaluated from any folder."""
    changes = map_references(config, anchored)
    changes["preload"] = config.preload and anchored_source(config.preload)
    changes["publish"] = config.publish and str(Path(config.publish).expanduser().resolve())
    return changed(config, {key: value for key, value in changes.items() if value})


def _check_evaluation_env(record: Record, looks_inside: bool) -> None:
    """Tries the environment of the evaluations too, if it is another than training's."""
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
    """The folders on this process's path that are not Python's own."""
    folders = (Path(entry).resolve() for entry in sys.path)
    pythons = [Path(prefix).resolve() / "lib" for prefix in (sys.prefix, sys.base_prefix)]
    return [str(folder) for folder in folders if not any(map(folder.is_relative_to, pythons))]
