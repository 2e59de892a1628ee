"""Draws the plots of `docs/benchmarks` from raw results."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure

from benchmarks.journal import Journal
from benchmarks.tables import committed
from benchmarks.tables.cells import by_task
from benchmarks.tables.replay import cliffwalk_updates
from benchmarks.tables.scores import DQN, RULES, SAC, of_preset
from benchmarks.tables.speed import COLD, LOCAL, SB3, TARGETS, WARM
from benchmarks.training.trials import Trial, Trials


def race(journal: Journal) -> Figure:
    """Plots every seed's evaluations. A dot marks the median time at which the command ended."""
    colours = {SB3: "#d55e00", COLD: "#009e73", WARM: "#0072b2", LOCAL: "#cc79a7"}
    figure = Figure(figsize=(10, 6), dpi=100, layout="constrained")
    for axes, (task, target) in zip(figure.subplots(2, 2).flat, TARGETS.items(), strict=True):
        for name, colour in colours.items():
            trials = Trials(journal).of(task, name)
            for trial in trials:
                points = np.transpose(trial.curve)
                axes.step(*points, where="post", color=colour, alpha=0.45, linewidth=1)
            seconds = median(trial.seconds for trial in trials)
            label = f"{name}: {seconds:.0f} s"
            axes.plot(seconds, target, "o", color=colour, mec="black", label=label, zorder=3)
        axes.axhline(target, color="grey", linestyle=":")
        axes.set(title=task, xlabel="Seconds since the command began", ylabel="Greedy return")
        axes.set_xlim(left=0)
        axes.legend(loc="lower right")
    return figure


def curves(presets: Mapping[str, Mapping[str, list[Trial]]], marks: Mapping[str, float]) -> Figure:
    """Plots every seed's evaluations against its steps, with a dotted line at a task's mark."""
    figure = Figure(figsize=(11, 3), dpi=100, layout="constrained")
    tasks = presets["fast"]
    charts = dict(zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True))
    for (preset, own), colour in zip(presets.items(), ("#0072b2", "#d55e00"), strict=False):
        style = {"color": colour, "linewidth": 1, "marker": ".", "markersize": 3}
        for task, trials in own.items():
            for index, trial in enumerate(trials):
                steps, returns = np.transpose(trial.evaluations)
                charts[task].plot(steps / 1000, returns, label=None if index else preset, **style)
    for task, axes in charts.items():
        if task in marks:
            axes.axhline(marks[task], color="grey", linestyle=":")
        axes.set(title=task, xlabel="Thousand steps", xlim=0)
    figure.axes[0].set_ylabel("Greedy return")
    figure.axes[0].legend()
    return figure


def cliffwalk(journal: Journal) -> Figure:
    figure = Figure(figsize=(6.4, 3.8), dpi=120, layout="constrained")
    axes = figure.subplots()
    for draws, colour in {"uniform": "#666666", "prioritized": "#0072b2"}.items():
        sizes, counts = zip(*cliffwalk_updates(journal, draws).items(), strict=True)
        axes.plot(sizes, np.median(counts, axis=1), "o-", color=colour, label=draws)
        low, high = np.min(counts, axis=1), np.max(counts, axis=1)
        axes.fill_between(sizes, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_xticks(sizes, [f"{n}\n{2 ** (n + 1) - 2:,} rows" for n in sizes])
    axes.set(xlabel="States", ylabel="Updates to learn Q", yscale="log")
    axes.set_title(f"Blind Cliffwalk: median and range of {len(counts[0])} seeds")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    return figure


def draw_all(folder: Path) -> None:
    """Writes a picture for each benchmark that has a plot and raw results."""
    pong, minatar = {"ALE/Pong-v5": 15}, {game: scores[0] for game, scores in DQN.items()}
    plots = {
        "race": race,
        "cliffwalk": cliffwalk,
        # Each seed's evaluations have their own episodes, so one line could not stand for a rule.
        "rules": lambda journal: curves({"fast": by_task(journal, RULES)}, {}),
        "mujoco": lambda journal: curves(
            {x: of_preset(journal, x) for x in ("fast", "thrifty")}, SAC
        ),
        "pong": lambda journal: curves({"fast": by_task(journal, pong)}, pong),
        "minatar": lambda journal: curves({"fast": by_task(journal, minatar)}, minatar),
    }
    for benchmark, plot in plots.items():
        if (journal := committed(benchmark)).lines:
            plot(journal).savefig(folder / f"{benchmark}.png")
