"""The record: what is written down about a run, a group or a sweep when it is made."""

import ast
import importlib.metadata
import os
import platform
import warnings
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from replayflow.pipeline.config import Config, ResolvedConfig, Source
from replayflow.pipeline.config.evaluation import for_evaluation
from replayflow.pipeline.config.references import references
from replayflow.pipeline.config.sweeps import SweepPlan
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.make.registry import Registration
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.migrations import EarlierWeights
from replayflow.pipeline.spaces.legends import Legend
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.store.passwords import remember_secrets
from replayflow.pipeline.usercode.fingerprints import changed_files, hashes
from replayflow.pipeline.usercode.loading import search_in

FOLDER_VARIABLE = "REPLAYFLOW_FOLDER"
"""The environment variable that names a project's folder, where that is not the recorded one."""

Judge = Literal["simulator", "held_out", "live"]
"""Evaluations in a simulator, estimates from held-out episodes, or trials in actors' episodes."""

_PACKAGES = ("replayflow", "torch", "numpy", "gymnasium", "redis", "prefect")


class TaskChange(BaseModel):
    """A resume under other settings of the environment. Scores across it do not compare."""

    term: int
    env_steps: int
    learner_steps: int
    seconds: float
    settings: tuple[str, ...]


class Record(BaseModel):
    """The description of a run, a group or a sweep. Only a resume changes it."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    name: str
    config: ResolvedConfig
    """Its settings, with every default filled in, so that a later release resumes it unchanged."""
    source: Source
    """Where its new rows come from."""
    given: Config | None = Field(None, exclude=True)
    """The settings as they were given. Only a record that has yet to be stored has them."""
    env_facts: EnvFacts | None = Field(None, exclude=True)
    """What a try of the environment showed. This is not stored either."""
    spaces: Spaces
    legends: dict[str, Legend] = {}
    """The bounds and names that the spaces declared, by part. Earlier releases stored none."""
    earlier_weights: EarlierWeights | None = None
    """How to read the weights that it stored in an earlier format, if it began in one."""
    created: float
    """When it was planned, in Unix seconds."""
    versions: dict[str, str]
    """The `installed_versions` at that time."""
    folder: str
    """Where the run was started. Its simulator runs there, on machines that have that folder."""
    registration: Registration | None = None
    """How `env.id` was registered with Gymnasium, for processes that lack that registration."""
    eval_registration: Registration | None = None
    """The same for `eval.env_id`."""
    task_changes: tuple[TaskChange, ...] = ()
    search_path: tuple[str, ...] = ()
    """Further folders in which the user's modules were found."""
    files: dict[str, str] = {}
    """The hash of each of the user's source files, by path, when the run last began to train."""
    variables: dict[str, str] = {}
    """The environment variables that the run's script set for the user's code."""
    originals: tuple[str, ...] = Field((), exclude=True)
    """The code that a copy of a home shares with the original, as it was not copied too."""
    local: bool = False
    """Whether all its roles take turns in one process."""
    ready: bool = False
    """False until the replay exists and is preloaded."""
    preloaded_rows: int = 0
    """The rows that its replay began with."""
    held_out_steps: int = 0
    """The recorded steps that it keeps from its learner."""
    began_with_policy: bool = False
    """Whether it had trained weights before it collected, from a parent or from recorded data."""
    pace_origin: tuple[int, int] | None = None
    """The rows and updates at the resume that last changed the pace."""
    group: str | None = None
    """The group that this run is part of."""
    series: str | None = None
    """The schedule that started this run."""
    members: tuple[str, ...] = ()
    """The names of a group's or a sweep's runs. A single run has none."""
    parallel: int = 1
    """How many of its members train at a time."""
    sweep: SweepPlan | None = None
    """What it searches, if it is a sweep."""
    is_trial: bool = False
    """Whether its group is a sweep."""

    def model_post_init(self, context: Any) -> None:
        """Notes the secrets among the settings, since an error that is shown may quote them."""
        searched = {key: axis.values for key, axis in self.sweep.over.items()} if self.sweep else {}
        remember_secrets([self.config.model_dump(), searched])

    def with_config(self, config: ResolvedConfig) -> "Record":
        """This record under the settings of a resume, which may give the run another source."""
        return self.model_copy(update={"config": config, "source": Source.of(config)})

    @property
    def has_simulator(self) -> bool:
        """Whether replayflow can step the environment itself, as it cannot an `ExternalEnv`."""
        return not self.config.env.external

    @property
    def judge(self) -> Judge | None:
        """What decides which of its weights are `best`. With None, the last ones are."""
        if self.config.eval.episodes:
            return "simulator"
        if self.source is Source.ACTORS:
            has_incumbent = self.began_with_policy or self.config.eval.baseline
            return "live" if has_incumbent and self.config.collect.gate else None
        return "held_out" if self.held_out_steps and not self.source.collects else None

    @property
    def holds_out(self) -> bool:
        """Whether it keeps recorded episodes from its learner, if it has enough of them."""
        return not (self.has_simulator or self.source.collects) and self.config.data.held_out > 0

    @property
    def is_gated(self) -> bool:
        """Whether its actors take only weights that have passed, and not the newest."""
        keeps_policy = self.began_with_policy and self.config.collect.gate
        return self.judge == "live" or (self.judge == "simulator" and keeps_policy)

    @property
    def has_optional_masks(self) -> bool:
        """Whether a step may lack the action mask that the rows have room for."""
        return not self.has_simulator

    def open_adder(
        self, rng: np.random.Generator, stepper: Stepper | None = None
    ) -> AbstractContextManager[Adder]:
        """The adder of the run's kind of row, for the steps of `stepper` if there is one."""
        return row_kind(self.config).open_adder(self.spaces, self.recipe, rng, stepper)

    @property
    def working_folder(self) -> str | None:
        """The folder that the simulator runs in, or None if this machine lacks it."""
        folder = Path(os.environ.get(FOLDER_VARIABLE) or self.folder)
        return str(folder.resolve()) if folder.is_dir() else None

    @property
    def recipe(self) -> Recipe:
        """What a process needs to make the run's environment."""
        plain = Recipe.plain(self.config)
        return replace(plain, registration=self.registration, folder=self.working_folder)

    @property
    def references(self) -> list[str]:
        """The names of the code that the run loads, its registrations' entry points included."""
        found = references(self.config)
        for registration in filter(None, (self.registration, self.eval_registration)):
            fields = ast.literal_eval(registration.fields)
            found += filter(None, (fields["entry_point"], fields["vector_entry_point"]))
            found += (point for _, point, _ in fields["additional_wrappers"])
        return found

    @property
    def code_folders(self) -> list[Path]:
        """The folders in which the user's modules are looked for."""
        return [Path(folder) for folder in (self.folder, *self.search_path)]

    def hash_files(self) -> dict[str, str]:
        """The value for `files`, from the user's files as they are now."""
        return hashes(self.references, self.code_folders)

    def for_evaluation(self) -> "Record":
        """This record, with the environment of its evaluations in place of training's."""
        own = self.eval_registration if self.config.eval.env_id else self.registration
        return self.model_copy(update={"config": for_evaluation(self.config), "registration": own})

    def find_users_code(self) -> None:
        """Lets this process import the modules that the run's first process could."""
        for folder in self.code_folders:
            search_in(folder)
        self.warn_of_changed_files()

    def warn_of_changed_files(self) -> None:
        """Says if the code that would run is not, or may not be, what the user expects."""
        if self.originals:
            warnings.warn(
                f"This home is a copy, and its project was not copied with it, so {self.name!r} "
                f"uses the original's {', '.join(self.originals)}.",
                stacklevel=1,
            )
        if files := list(changed_files(self.files)):
            warnings.warn(
                f"{', '.join(files)} {'has' if len(files) == 1 else 'have'} changed since "
                f"{self.name!r} last began to train.",
                stacklevel=1,
            )


def installed_versions() -> dict[str, str]:
    """The versions of Python and of the packages that a run's results depend on."""
    versions = {package: importlib.metadata.version(package) for package in _PACKAGES}
    return {**versions, "python": platform.python_version()}
