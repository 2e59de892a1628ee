"""The tables of replay.md."""

from operator import itemgetter
from statistics import median

from benchmarks.journal import Journal
from benchmarks.tables.cells import Rows, grouped, middle, spread, table

GAMES = {"pong": "Pong", "ms_pacman": "Ms. Pac-Man", "noise": "Noise"}
_REVERB = {
    "Reverb": "Reverb, from another process",
    "Reverb, in process": "Reverb, inside the server's process",
}


@table("replay")
def small_rows(journal: Journal) -> Rows:
    def thousands(work: str, contender: str) -> list[float]:
        return [x["rows_per_second"] / 1000 for x in journal.having(work=work, contender=contender)]

    names = {
        "stream": "`stream`",
        "stream, 10 x the rows": "`stream`, with ten times the rows",
        "stream, look-ahead 4": "`stream`, with `look_ahead=4`",
        "sample": "`sample`",
        **_REVERB,
        "cpprb": "cpprb, inside the process",
    }
    yield "Thousand rows a second", "Sampled", "`stream` over this", "Inserted in bulk"
    for contender, name in names.items():
        if rates := thousands("train", contender):
            ratio = median(thousands("train", "stream")) / median(rates)
            inserts = thousands("insert", "ours" if contender == "stream" else contender)
            yield name, spread(rates, ",.0f"), f"{ratio:.2f}", middle(inserts, ",.1f")


@table("replay")
def small_rows_memory(journal: Journal) -> Rows:
    yield "Rows", "Redis's bytes a row"
    for line in journal.having(work="memory"):
        yield f"{line['rows']:,}", f"{line['bytes_per_row']:.0f}"


@table("frames")
def frames(journal: Journal) -> Rows:
    yield "Game", "Redis's bytes a row", "`stream`, rows a second", *_REVERB.values()
    for line in journal.lines:
        rates = (middle(line["train"].get(name, ()), ",.0f") for name in ("stream", *_REVERB))
        yield GAMES.get(line["name"], line["name"]), f"{line['bytes_per_row']:,.0f}", *rates


def cliffwalk_updates(journal: Journal, draws: str) -> dict[int, list[int]]:
    """Each seed's updates, for each count of states."""
    groups = grouped(journal.having(draws=draws), itemgetter("states"))
    return {states: [line["updates"] for line in own] for states, own in groups.items()}


@table("cliffwalk")
def cliffwalk(journal: Journal) -> Rows:
    yield "States", "Updates with uniform sampling", "With priorities", "Times fewer"
    sides = [cliffwalk_updates(journal, draws) for draws in ("uniform", "prioritized")]
    for states in sides[1]:
        uniform, prioritized = (median(side[states]) for side in sides)
        yield states, f"{uniform:,.0f}", f"{prioritized:,.0f}", f"{uniform / prioritized:.1f}"
