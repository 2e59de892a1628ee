"""The tables of languages.md."""

from benchmarks.journal import Journal
from benchmarks.tables.cells import Rows, grouped, spread, table
from benchmarks.training.trials import Trials


@table("languages")
def tanks(journal: Journal) -> Rows:
    trials = Trials(journal).all()
    yield "Policy", "Return in the Python tank"
    for language, own in grouped(trials, lambda trial: trial.contender).items():
        name = "the FMU" if language == "FMU" else language
        yield f"Trained in {name}", spread((trial.compared["best"] for trial in own), ".1f")
    for key, name in {"rule": "The tank's rule", "proportional": "Proportional control"}.items():
        yield name, f"{trials[0].compared[key]:.1f}"


@table("protocol")
def protocol(journal: Journal) -> Rows:
    yield "Instances", "C, further µs a step", "JavaScript"
    for line in journal.lines:
        times = line["microseconds"]
        yield line["instances"], *(f"{times[x] - times['idle']:.0f}" for x in ("C", "JavaScript"))


@table("export")
def export_speed(journal: Journal) -> Rows:
    yield "Policy", "µs a call"
    for line in journal.having(part="speed"):
        yield from ((name, f"{time:.1f}") for name, time in line["microseconds"].items())


@table("export")
def export_size(journal: Journal) -> Rows:
    yield "The policy's flash", "Its stack", "The whole program's flash"
    for line in journal.having(part="size"):
        stack, program = sum(line["stack_frames"]) / 1000, line["program_flash"] / 1000
        yield f"{line['policy_flash']:,} B", f"{stack:.1f} kB", f"{program:.0f} kB"
