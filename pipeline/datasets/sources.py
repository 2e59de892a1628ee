"""Tells the formats of recorded data apart, and opens each with its own reader."""

from pathlib import Path

from replayflow.pipeline.config import Config
from replayflow.pipeline.datasets.dataset import Dataset
from replayflow.pipeline.datasets.minari_dataset import MinariDataset
from replayflow.pipeline.datasets.minari_env import with_minaris_env
from replayflow.pipeline.datasets.minari_folder import is_minari
from replayflow.pipeline.datasets.npz_dataset import NpzDataset
from replayflow.pipeline.datasets.tables import is_table
from replayflow.pipeline.datasets.tables.env import with_tables_env
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.record import Record


def open_recorded(source: str, record: Record) -> Dataset:
    """Opens `source`, and refuses it if its shapes do not fit the spaces of `record`."""
    if is_minari(source):
        return MinariDataset(source, record)
    if not is_table(source):
        return NpzDataset(Path(source), record)
    from replayflow.pipeline.datasets.tables.dataset import TableDataset  # It loads pandas.

    return TableDataset(Path(source), record)


def shows_spaces(source: str | None) -> bool:
    """Whether a run that preloads `source` can do without `ENV`."""
    return source is not None and (is_minari(source) or is_table(source))


def with_datasets_env(config: Config) -> Config:
    """Fills in the environment that the preloaded data shows. The user's settings win."""
    if config.preload and is_table(config.preload) and not is_minari(config.preload):
        return with_tables_env(config)
    if config.preload and config.data.obs and config.env.id is None:
        raise InputError(
            f"data.obs names a table's columns, but {config.preload} does not end in .csv, .tsv, "
            ".txt or .parquet."
        )
    return with_minaris_env(config)
