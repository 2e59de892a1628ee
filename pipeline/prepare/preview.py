"""Works out the settings that a new run would be stored with, for the `config` command."""

from typing import NamedTuple

from replayflow.pipeline.config import LIVES, Config, changed
from replayflow.pipeline.config.layering import validated
from replayflow.pipeline.prepare.completion import completed, open_parent
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.preload import Preload
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.services.workspace import Folder, Workspace


class Preview(NamedTuple):
    """The settings that a new run would have. Training with them gives that same run."""

    config: Config
    origins: dict[str, str]
    """The reason for each value, by dotted key. A setting that has its plain default is absent."""


def preview(given: Config, url: str | None = None, home: Folder | None = None) -> Preview:
    """Resolves `given` as `train` would, with what follows from `preload` and `from_run`.

    Nothing is stored, and the capacity is not fitted to Redis's memory. `learn.threads` is left
    open, since it depends on where and how the run is started.
    """
    record = plan(given)
    if given.from_run is None:
        record, origins = completed(record, None)
    else:
        with Workspace(url, home) as workspace:
            record, origins = completed(record, open_parent(workspace.store, record))
    # `plan` takes some settings from the recorded data, and passes them on as if they were given.
    for key in LIVES.keys() & origins.keys():
        if origins[key] == "given" and not given.gives(key):
            origins[key] = "the dataset"
    config = validated(Config, record.config)
    if not given.gives("learn.threads"):
        config = changed(config, {"learn.threads": None})
        del origins["learn.threads"]
    relabels_by_default = row_kind(config).relabels and not given.gives("replay.hindsight")
    if relabels_by_default and config.preload and Preload(record).supply.episodes is None:
        # These rows cannot be relabelled, so a run that asked for hindsight might be refused.
        config = changed(config, {"replay.hindsight": None})
    return Preview(config, origins)
