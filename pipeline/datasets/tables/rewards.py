"""Calls the function that `data.reward` names, and checks the rewards that it gives."""

from contextlib import suppress

import numpy as np
import pandas as pd

from replayflow.pipeline.config.settings import DataSettings
from replayflow.pipeline.datasets.tables.cells import Cells, Flags
from replayflow.pipeline.datasets.tables.numbers import Floats, holds_numbers, read_numbers
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.loading import blame, load_object, users_traceback


def computed_rewards(
    cells: Cells, numbers: dict[str, Floats], settings: DataSettings, is_step: Flags, advice: str
) -> Floats:
    """The reward of each row of `cells`. Only a row that `is_step` needs one.

    `numbers` has the columns that have been read already, and `advice` ends the error about a
    reward that is not finite.
    """
    reference, table = str(settings.function), _users_table(cells, numbers, settings)
    function = load_object(reference)
    try:
        given = function(table)
        # A Series may come in another order, as it does from a `groupby`.
        is_labelled = isinstance(given, pd.Series) and len(given) == len(table)
        rewards = np.array(given.sort_index() if is_labelled else given, np.float64)
    except Exception as error:
        raise InputError(f"{reference} failed: {blame(error)}{users_traceback(error)}") from error
    if rewards.shape != is_step.shape:
        raise InputError(
            f"{reference} gave rewards of shape {rewards.shape}; expected one for each of the "
            f"table's {len(is_step):,} rows."
        )
    if (wrong := is_step & ~np.isfinite(rewards)).any() and not settings.skip_bad_rows:
        at = int(wrong.argmax())
        empty = [repr(name) for name, cell in table.iloc[at].items() if pd.isna(cell) is True]
        cause = f" That row has no number in {empty[0]}." if empty else ""
        raise InputError(
            f"{cells.path}: row {cells.frame.index[at]} gets the reward {rewards[at]} from "
            f"{reference}.{cause} {advice}"
        )
    return rewards


def _users_table(cells: Cells, numbers: dict[str, Floats], settings: DataSettings) -> pd.DataFrame:
    """All the columns, as numbers where they have any, and also under their lower-case names."""
    table = cells.frame.reset_index(drop=True).assign(**numbers)
    for name in table.columns.difference(list(numbers)):
        if holds_numbers(table[name]).mean() > 0.5:
            with suppress(InputError):  # An ambiguous column stays text, which no sum can misread.
                names = [name, *settings.obs, *settings.action]
                is_plain = settings.decimal_mark or cells.separator == ","
                table[name] = read_numbers(
                    cells, names[:1] if is_plain else names, settings.decimal_mark
                )[name]
    return table.assign(**{n.lower(): table[n] for n in table if n.lower() not in table})
