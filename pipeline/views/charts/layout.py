"""Decides which charts a report and the dashboard show, and which lines each chart has."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.envs.infos import SUCCESS_KEYS
from replayflow.pipeline.views.charts.curves import Band, Subject

# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#777777", "#8A4FD6", "#8C9A1E", "#D11F5B", "#9A6238", "#1FB5B0"),
)
MOST_INFO_CHARTS = 12


class ChartSpec(NamedTuple):
    """What one chart shows. The report and the dashboard each draw it in their own way."""

    section: str
    title: str
    columns: dict[str, str]
    """The columns to draw, each with its label. All the lines of one subject share a colour, so the
    columns are told apart by their dashes."""
    logarithmic: bool = False
    between: tuple[str, str] | None = None
    """The two columns that bound the band, in place of a group's quartiles."""


class Line(NamedTuple):
    """One line of a chart."""

    subject: int
    """The index of its subject, which decides its colour."""
    column: int
    """The index of its column in the chart, which decides its dashes."""
    label: str
    band: Band
    of_runs: int
    """The number of runs that its subject has. Each of its points is of the same number of them."""

    @property
    def is_partial(self) -> bool:
        """Whether some of its subject's runs do not reach it."""
        return bool(self.band.runs[0] < self.of_runs)

    @property
    def note(self) -> str:
        """Says how many runs it is the median of, or is "" for a subject of one run."""
        count = self.band.runs[0]
        runs = f"{count} of {self.of_runs} runs" if self.is_partial else f"{count} runs"
        return "" if self.of_runs == 1 else runs if count == 1 else f"median of {runs}"


def note_on(lines: Sequence[Line]) -> str:
    """What a chart's caption says of the number of runs in its medians."""
    whole = dict.fromkeys(line.note for line in lines if line.note and not line.is_partial)
    partial = dict.fromkeys(line.note for line in lines if line.is_partial)
    return "; ".join([*whole, *(f"faint: {note}" for note in partial)])


def why_empty(subjects: Sequence[Subject]) -> str:
    """What a page says in place of its charts, if it has none against an axis."""
    for subject in subjects:
        if sum(len(own["seconds"]) > 0 for own in subject.evaluations.values()) > 1:
            return "The runs have too little of this axis in common for a median. Choose another."
    return "Nothing has been measured yet."


def _one(section: str, title: str, column: str, logarithmic: bool = False) -> ChartSpec:
    return ChartSpec(section, title, {column: ""}, logarithmic)


def drawn_charts(subjects: Sequence[Subject], x: str) -> Iterator[tuple[ChartSpec, list[Line]]]:
    """Yields each chart in which any subject has something to show, with its lines against `x`.

    A chart keeps its logarithmic scale only if all its lines are above 0.
    """
    for chart in _charts(subjects):
        lines = [
            Line(index, place, label, piece, len(subject.columns))
            for index, subject in enumerate(subjects)
            for place, (column, label) in enumerate(chart.columns.items())
            if (band := _band(subject, chart, column, x))
            for piece in band.pieces()
        ]
        if lines:
            is_positive = all((line.band.middle > 0).all() for line in lines)
            yield chart._replace(logarithmic=chart.logarithmic and is_positive), lines


def _charts(subjects: Sequence[Subject]) -> Iterator[ChartSpec]:
    """Yields every chart that might be shown for `subjects`, in the order of the page."""
    runs = [run for s in subjects for run in (*s.columns.values(), *s.evaluations.values())]
    names = sorted({name for run in runs for name in run})

    def under(prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def parts(prefix: str) -> list[str]:
        return list(dict.fromkeys(name.rpartition(".")[0] for name in under(prefix)))

    # Random actions are so much worse than most baselines that their line would flatten the rest.
    has_baseline = any(subject.run.config.eval.baseline for subject in subjects)
    other = "baseline" if has_baseline else "random"
    returns = {"eval_return": "policy", f"{other}_return": other}
    yield ChartSpec("Score", "Eval return", returns)
    wins, draws, losses = (f"eval_info.{name}.mean" for name in GAME_RESULTS)
    yield ChartSpec("Score", "Eval games, as shares", {wins: "won", losses: "lost", draws: "drawn"})
    summed = [name.removesuffix(".mean") for name in under("eval_info.") if name.endswith(".mean")]
    summed = [name for name in summed if name not in (*GAME_RESULTS, *SUCCESS_KEYS)]
    for name in list(dict.fromkeys([*under("eval_limit."), *summed]))[:MOST_INFO_CHARTS]:
        columns = {
            f"eval_info.{name}.mean": "policy",
            f"baseline_info.{name}.mean": "baseline",
            f"eval_limit.{name}": "limit",
        }
        yield ChartSpec("Score", f"Eval {name}, summed over an episode", columns)
    yield _one("Score", "Training return, with exploration", "return_mean")
    yield ChartSpec(
        "Score", "Episode length", {"length_mean": "training", "eval_length_mean": "eval"}
    )
    yield _one("Score", "Eval success rate", "eval_success_rate")
    yield _one("Score", "Training success rate", "success_rate")
    for name in under("metrics."):
        yield _one("Score", name, f"metrics.{name}")

    values = {"eval_value": "predicted", "eval_discounted_return": "return that followed"}
    yield ChartSpec("Learning", "Value of a start", values)
    yield _one("Learning", "Loss", "loss", True)
    for name in under("learner."):
        if name != "loss":
            yield _one("Learning", name, f"learner.{name}")
    spread = ("priority_p10", "priority_p90")
    title = "Priorities drawn: 10th to 90th percentile"
    yield ChartSpec("Learning", title, {"priority_median": ""}, True, spread)
    yield _one("Learning", "Age of the rows drawn, in seconds", "sample_age_seconds")

    yield _one("Collecting", "Exploration", "exploration")
    for part in parts("actions."):
        labels = {"std": "std", "at_bounds": "share at a bound"}
        columns = {f"actions.{part}.{key}": label for key, label in labels.items()}
        yield ChartSpec("Collecting", f"Spread of {part}", columns)
        yield _one("Collecting", f"Share of the commonest {part}", f"actions.{part}.commonest")
    for part in parts("observations."):
        labels = {"std_max": "most std", "std_min": "least std", "offset": "most |mean|"}
        columns = {f"observations.{part}.{key}": label for key, label in labels.items()}
        yield ChartSpec("Collecting", f"Spread of {part}", columns, True)

    yield _one("Speed", "Environment steps per second", "env_steps_per_second")
    yield _one("Speed", "Updates per second", "learner_steps_per_second")
    shares = {
        "time_shares.learner.waiting": "learner waiting",
        "time_shares.collector.simulator": "collector simulating",
    }
    yield ChartSpec("Speed", "Share of time", shares)


def _band(subject: Subject, chart: ChartSpec, column: str, x: str) -> Band | None:
    band = subject.band(x, column)
    if band is None or chart.between is None:
        return band
    low, high = (subject.band(x, bound) for bound in chart.between)
    assert low is not None and high is not None
    return band._replace(low=low.middle, high=high.middle)
