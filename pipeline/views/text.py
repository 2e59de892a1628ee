"""Makes users' text safe to show, and formats scores and tables as plain text."""

import re
from collections.abc import Iterable, Sequence

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.progress.numbers import number, with_interval
from replayflow.pipeline.store.passwords import redact

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BLOCKS = "▁▂▃▄▅▆▇█"


def harmless(text: object) -> str:
    """`text` without secrets, and with the characters that command a terminal spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], redact(str(text)))


def one_line(text: object) -> str:
    """`harmless` text that cannot begin a line of its own."""
    return harmless(text).replace("\n", "\\n")


def sparkline(values: Sequence[float], width: int = 16) -> str:
    """Draws up to `width` evenly spaced `values` as a row of block characters."""
    shown = (
        [values[i * (len(values) - 1) // (width - 1)] for i in range(width)]
        if len(values) > width
        else values
    )
    low, high = min(shown, default=0), max(shown, default=0)
    return "".join(_BLOCKS[round((value - low) / ((high - low) or 1) * 7)] for value in shown)


def scores(event: Event) -> list[str]:
    """The phrases that say how well a run does, for each score that `event` has."""
    parts = [f"return {number(event.return_mean)}"] if event.return_mean is not None else []
    if event.eval_return is not None:
        target = "" if event.target_return is None else f" (target {event.target_return:g})"
        parts.append(f"eval {with_interval(event.eval_return, event.eval_return_ci)}{target}")
    if event.baseline_return is not None:
        parts.append(f"baseline {number(event.baseline_return)}")
    if event.success_rate is not None:
        parts.append(
            f"success {event.success_rate:.0%}  "
            f"failure {event.failure_rate or 0:.0%}  timeout {event.timeout_rate or 0:.0%}"
        )
    return parts + [f"{harmless(name)} {number(value)}" for name, value in event.metrics.items()]


def table(rows: Iterable[Sequence[object]]) -> str:
    """Lines `rows` up in plain columns, without wrapping or shortening any cell."""
    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
