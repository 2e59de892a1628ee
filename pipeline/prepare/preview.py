"""The settings that a new run would be stored with."""

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.prepare.create import source_of
from replayflow.pipeline.prepare.first_rows import with_first_rows_settled
from replayflow.pipeline.prepare.inheritance import started_from
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.preload import Preload
from replayflow.pipeline.services.workspace import Folder, Workspace


def preview(given: Config, url: str | None = None, home: Folder | None = None) -> Config:
    """`given` with its defaults filled in, those that depend on `preload` and `from_run` too.

    Nothing is stored. A run that is given the result has the same settings as one given `given`.
    """
    record = plan(given)
    if given.from_run is None:
        record = with_first_rows_settled(record, None)
    else:
        with Workspace(url, home) as workspace:
            source = source_of(workspace.store, record)
            assert source is not None
            record = started_from(record, source)
            record = with_first_rows_settled(record, source if given.copies_rows else None)
    config = record.config
    is_default = config.replay.hindsight and given.replay.hindsight is None
    if is_default and config.preload and not Preload(record).has_episodes:
        # These rows cannot be relabelled, so a run that asked for hindsight might be refused.
        return changed(config, {"replay.hindsight": None})
    return config
