"""Plans a run: tries its environment, resolves its settings and checks them. It stores nothing."""

import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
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
from replayflow.pipeline.datasets.minari_folder import anchored_source
from replayflow.pipeline.datasets.sources import with_datasets_env
from replayflow.pipeline.envs.check.checks import (
    EnvFacts,
    check_env,
    check_for_evaluation,
    time_limit,
)
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.probe.fresh_process import FreshProcessProbe
from replayflow.pipeline.envs.probe.variables import require_variables, script_variables
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.checks import check_against_env, check_external, check_settings
from replayflow.pipeline.prepare.resolve import resolve
from replayflow.pipeline.prepare.situation import Facts
from replayflow.pipeline.rows.kinds import HindsightRows, row_kind
from replayflow.pipeline.runs.record import Record, installed_versions
from replayflow.pipeline.store.passwords import remember_secrets
from replayflow.pipeline.usercode.fingerprints import users_search_path
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import being_loaded
from replayflow.pipeline.usercode.policy_names import anchored_policy


def plan(config: Config, name: str = "", local: bool = False) -> Record:
    """Checks `config` against its environment, and returns the record of a new run.

    `create` completes the record and stores it.
    """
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
    env = _check_training_env(given, recipe, local)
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
        legends=env.legends,
        created=time.time(),
        versions=installed_versions(),
        folder=str(Path.cwd()),
        registration=recipe.registration,
        eval_registration=eval_registration,
        search_path=tuple(map(str, users_search_path())),
        local=local,
    )
    _check_evaluation_env(record, config.env.check)
    files = record.hash_files()
    return record.model_copy(update={"files": files, "variables": script_variables(files)})


def _portable_recipe(config: Config, local: bool) -> Recipe:
    """The recipe of `config.env`. A registration that cannot reach the roles is refused."""
    recipe = Recipe.of(config)
    if recipe.settings.id != config.env.id and not local:
        raise InputError(
            f"{config.env.id} was registered here with objects that other processes cannot "
            "make again, such as a lambda or an array. Register it at the top of a module and "
            f"name it as module:{config.env.id}, or train with local=True."
        )
    return recipe


def _check_training_env(config: Config, recipe: Recipe, local: bool) -> EnvFacts:
    with _fresh_process_probe(config, recipe, local) as probe:
        env = check_env(config, thorough=False, recipe=recipe, local=local)
        if probe and not env.is_external:
            probe.compare()
    return env


def require_same_in_fresh_process(record: Record) -> None:
    """Refuses a simulator that another process would get otherwise than this one has it.

    `plan` does so by itself, except for a local run. This is for one that is given a process of
    its own all the same.
    """
    for recipe in _recipes(record) if record.has_simulator else ():
        with _fresh_process_probe(record.config, recipe, local=False) as probe:
            if probe:
                probe.compare()


def _fresh_process_probe(
    config: Config, recipe: Recipe, local: bool
) -> AbstractContextManager[FreshProcessProbe | None]:
    """The probe, or None if it is turned off or the run makes all its instances in this process."""
    if not config.env.check or (local and config.env.exclusive is None):
        return nullcontext()
    watchdog = partial(time_limit, config.collect.step_timeout_seconds)
    return FreshProcessProbe(recipe, min(config.collect.num_envs, 3), watchdog)


def _recipes(record: Record) -> list[Recipe]:
    """The recipe of the run's environment, and that of its evaluations if they have another."""
    has_own = evaluation_changes(record.config) and record.config.eval.episodes
    return [record.recipe, *([record.for_evaluation().recipe] if has_own else [])]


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
    env = _check_training_env(config, recipe, record.local)
    record.spaces.require(env.spaces, f"the run {record.name!r}")
    check_against_env(config, env)
    _check_evaluation_env(record, recipe.settings.check)
    if config.env.check:
        require_variables(record.variables)


def anchor_references(config: AnyConfig) -> AnyConfig:
    """Makes paths absolute, so that the run can be resumed and evaluated from any folder."""
    changes = map_references(config, anchored_policy)
    changes["preload"] = config.preload and anchored_source(config.preload)
    changes["data.reward"] = config.data.function and anchored_policy(config.data.function)
    changes["publish"] = config.publish and str(Path(config.publish).expanduser().resolve())
    return changed(config, {key: value for key, value in changes.items() if value})


def _check_evaluation_env(record: Record, looks_inside: bool) -> None:
    """Tries the environment of the evaluations too, if it is another than training's.

    `looks_inside` says whether it is also checked for shared state and for wrappers that learn.
    """
    config = record.config
    for recipe in _recipes(record)[1:]:
        recipe = replace(
            recipe, settings=recipe.settings.model_copy(update={"check": looks_inside})
        )
        with (
            _blaming_evaluation(config),
            _fresh_process_probe(config, recipe, record.local) as probe,
        ):
            found = check_for_evaluation(config, recipe, config.eval.episodes)
            record.spaces.require(found, "the one for training")
            if probe:
                probe.compare()


@contextmanager
def _blaming_evaluation(config: Config) -> Iterator[None]:
    """Names the `eval.env_*` settings in an error about the environment of the evaluations."""
    try:
        yield
    except InputError as error:
        raise InputError(f"With {' and '.join(evaluation_changes(config))}: {error}") from None
