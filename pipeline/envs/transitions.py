"""Rows of transitions, for callers that have yet to name `pipeline.replay.schema`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def join(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
