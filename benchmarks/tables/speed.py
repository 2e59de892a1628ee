"""The tables of speed.md."""

from operator import itemgetter
from statistics import geometric_mean, mean, median, stdev

from benchmarks.journal import Journal, Line
from benchmarks.tables.cells import Rows, count, grouped, middle, outcome, spread, table
from benchmarks.training.trials import Trials

TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200, "Pendulum-v1": -200}
"""The race's tasks, and the return that ends each."""
SB3, COLD, WARM = "Stable-Baselines3", "replayflow, new home", "replayflow, server up"
LOCAL = "replayflow, --local"


def _label(name: str) -> str:
    return name.replace("--local", "`--local`")


def _cases(journal: Journal) -> dict[str, list[Line]]:
    return grouped(journal.lines, itemgetter("case"))


def _sooner(trials: Trials, task: str, contender: str) -> float:
    peer, own = (median(t.seconds for t in trials.of(task, name)) for name in (SB3, contender))
    return peer / own


@table("race")
def race_summary(journal: Journal) -> Rows:
    trials = Trials(journal)
    yield "Contender", "Times sooner than Stable-Baselines3", "Seconds to its first steps"
    for name in (COLD, WARM, LOCAL):
        ratio = geometric_mean(_sooner(trials, task, name) for task in TARGETS)
        starts = (trial.progress[0][0] for trial in trials.all() if trial.contender == name)
        yield _label(name), f"{ratio:.1f}", middle(starts, ".1f")


@table("race")
def race(journal: Journal) -> Rows:
    trials = Trials(journal)
    yield "Task", "Contender", "Reached", "Seconds", "Thousand steps", "Times sooner"
    for task in TARGETS:
        for name in (SB3, COLD, WARM, LOCAL):
            ratio = _sooner(trials, task, name)
            yield task, _label(name), *outcome(trials.of(task, name)), f"{ratio:.1f}"


@table("costs")
def costs(journal: Journal) -> Rows:
    cases = _cases(journal)
    yield "CPU seconds", *cases
    for name in journal.lines[0]["seconds"]:
        yield name, *(middle((x["seconds"][name] for x in own), ".1f") for own in cases.values())


@table("pendulum")
def rltools(journal: Journal) -> Rows:
    yield "Pendulum-v1 to -200", "Reached", "Seconds from the first step", "Thousand steps"
    for name, own in grouped(Trials(journal).all(), lambda trial: trial.contender).items():
        yield (
            _label(name),
            "" if "without evaluations" in name else count(trial.reached for trial in own),
            spread((trial.training_seconds for trial in own), ".2f"),
            spread((trial.env_steps / 1000 for trial in own), ".1f"),
        )


@table("throughput")
def throughput(journal: Journal) -> Rows:
    yield "Environment steps a second", "replayflow", SB3, "Ratio"
    for task, own in _cases(journal).items():
        rates = (middle((one[side] for one in own), ",.0f") for side in ("ours", "peer"))
        yield task, *rates, spread((one["ours"] / one["peer"] for one in own), ".2f")


@table("learner")
def learner(journal: Journal) -> Rows:
    def ratio(own: list[Line], side: str, form: str) -> str:
        return spread(
            (x["now"]["steps_per_second"] / x[side]["steps_per_second"] for x in own), form
        )

    yield "Run", "Steps a second", "Cores in use", "Times torch", "Times the last release"
    for name, own in _cases(journal).items():
        rate = middle((one["now"]["steps_per_second"] for one in own), ",.0f")
        cores = middle((one["now"]["cores"] for one in own), ".1f")
        yield _label(name), rate, cores, ratio(own, "torch", ".1f"), ratio(own, "release", ".2f")


@table("learner")
def resident_memory(journal: Journal) -> Rows:
    roles = ("learner", "collector", "evaluator")
    runs = [line for line in journal.lines if "Prefect" in line["case"]]
    yield "Largest resident MB under Prefect", *map(str.capitalize, roles)
    for side, name in {"now": "The present code", "release": "The last release"}.items():
        yield name, *(max(run[side]["resident_mb"][role] for run in runs) for role in roles)


@table("products")
def products(journal: Journal) -> Rows:
    needed = [line["products"] * line["product_microseconds"] for line in journal.lines]
    taken = [1e6 / line["updates_per_second"] for line in journal.lines]
    of_wall = [one / whole for one, whole in zip(needed, taken, strict=True)]
    of_cpu = [share / line["cores"] for share, line in zip(of_wall, journal.lines, strict=True)]
    yield "The products, µs", "An update, µs", "Share of the wall time", "Share of the CPU time"
    yield (
        spread(needed, ",.0f"),
        spread(taken, ",.0f"),
        middle(of_wall, ".0%"),
        middle(of_cpu, ".0%"),
    )


@table("threads")
def threads(journal: Journal) -> Rows:
    yield "Agent", "Threads", "Updates a second", "Times one thread", "Cores in use"
    for agent, own in _cases(journal).items():
        for number in filter(str.isdigit, own[0]):
            rates = [[one[n]["updates_per_second"] for n in (number, "1")] for one in own]
            yield (
                agent,
                number,
                spread((rate for rate, _ in rates), ".0f"),
                "" if number == "1" else spread((rate / single for rate, single in rates), ".2f"),
                middle((one[number]["cores"] for one in own), ".1f"),
            )


@table("compiling")
def compiling(journal: Journal) -> Rows:
    yield "Agent", "Further seconds of the first run"
    for kind, own in _cases(journal).items():
        yield kind.upper(), spread((one["first"] - one["second"] for one in own), ".0f")


@table("function_env")
def function_env(journal: Journal) -> Rows:
    yield "Million steps a CPU second", "`FunctionEnv`", "`SyncVectorEnv`", "Ratio"
    for instances, own in grouped(journal.lines, itemgetter("instances")).items():
        yield (
            f"{instances} instances",
            *(
                spread((x[key] / 1e6 for x in own), ".2f")
                for key in ("FunctionEnv", "SyncVectorEnv")
            ),
            spread((one["FunctionEnv"] / one["SyncVectorEnv"] for one in own), ".1f"),
        )


@table("actor")
def actor(journal: Journal) -> Rows:
    yield "Redis is", "Median, ms", "99th percentile", "Longest"
    for state, times in journal.lines[0]["milliseconds"].items():
        yield state.capitalize(), *(f"{time:.2f}" for time in times)


_SLOWDOWN = ("The learner's speed over that with none", "Standard error")


def _slowdown(ratios: list[float]) -> tuple[str, str]:
    return f"{mean(ratios):.3f}", f"{stdev(ratios) / len(ratios) ** 0.5:.3f}"


@table("dashboard")
def dashboard(journal: Journal) -> Rows:
    yield "Runs", "Seconds to list them", "Pages", *_SLOWDOWN
    for line in journal.lines:
        listing = spread(line["listing_seconds"], ".2f")
        yield line["runs"], listing, line["pages"], *_slowdown(line["ratios"])


@table("subscribers")
def subscribers(journal: Journal) -> Rows:
    yield "Subscribers", *_SLOWDOWN
    for line in journal.lines:
        yield line["subscribers"], *_slowdown(line["ratios"])


@table("diagnosis")
def diagnosis(journal: Journal) -> Rows:
    yield "Task", "Findings", "The signals' share of the CPU time", "Random baseline, CPU seconds"
    for task, own in grouped(journal.lines, itemgetter("task")).items():
        findings = sorted({f"`{code}`" for one in own for code in one["findings"]})
        yield (
            task,
            ", ".join(findings) or "None",
            spread((one["signal_seconds"] / one["cpu_seconds"] for one in own), ".1%"),
            spread((one["random_seconds"] for one in own), ".2f"),
        )
