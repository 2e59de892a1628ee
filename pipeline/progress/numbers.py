"""Formats figures for people to read."""


def number(value: float | None) -> str:
    """Formats a figure by its size, as in 0.0123, 123.4 or 12,345. None is a dash."""
    if value is None:
        return "-"
    if isinstance(value, int) or 10_000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:,.1f}" if 100 <= abs(value) < 10_000 else f"{value:.3g}"


def duration(seconds: float) -> str:
    """Formats a time as H:MM:SS."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
