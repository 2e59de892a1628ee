"""Plots every seed's evaluations against its steps, in a chart for each task."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.training.cases import Case
from benchmarks.training.trials import Journal

_COLOURS = ("#0072b2", "#d55e00")


def plot(
    journal: Journal,
    presets: Mapping[str, Sequence[Case]],
    marks: Mapping[str, float | None],
    file: Path,
) -> None:
    """Writes the charts to `file`. `marks` has each task's score for a dotted line, or None."""
    figure = Figure(figsize=(11, 3), layout="constrained")
    charts = dict(zip(marks, figure.subplots(1, len(marks), squeeze=False)[0], strict=True))
    for (preset, cases), colour in zip(presets.items(), _COLOURS, strict=False):
        for case in cases:
            for index, trial in enumerate(case.trials(journal)):
                steps, returns = np.transpose(trial.evaluations)
                style = {"color": colour, "linewidth": 1, "marker": ".", "markersize": 3}
                charts[case.name].plot(
                    steps / 1000, returns, label=None if index else preset, **style
                )
    for name, axes in charts.items():
        if marks[name] is not None:
            axes.axhline(marks[name], color="grey", linestyle=":")
        axes.set(title=name, xlabel="Thousand steps", xlim=0)
    figure.axes[0].set_ylabel("Greedy return")
    figure.axes[0].legend()
    figure.savefig(file, dpi=100)
