"""Formats figures for people to read."""


def number(value: float | None) -> str:
    """Formats a figure by its size, as in 0.0123, 123.4 or 12,345. None is a dash."""
    if value is None:
        return "-"
    if isinstance(value, int) or 10_000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:,.1f}" if 100 <= abs(value) < 10_000 else f"{value:.3g}"


def with_interval(value: float | None, interval: tuple[float, float] | None) -> str:
    """Formats a figure with its interval, as in `-4.21 (-4.35 to -4.08)`, if that has any width.

    It takes more digits where the interval's ends would otherwise look the same as the figure.
    """
    if value is None or interval is None or interval[0] == interval[1]:
        return number(value)
    figures = value, *interval
    texts = [number(float(one)) for one in figures]
    for digits in range(4, 10):
        if len(set(texts)) < len(set(figures)):
            texts = [f"{one:,.{digits}g}" for one in figures]
    return "{} ({} to {})".format(*texts)


def percent_with_interval(share: float | None, interval: tuple[float, float] | None) -> str:
    """Formats a share with its interval, as in `95.0% (76.4 to 99.1)`."""
    if share is None:
        return "-"
    ends = "" if interval is None else f" ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
    return f"{share:.1%}{ends}"


def counted(count: int, noun: str) -> str:
    """Formats a count with its noun, as in `1 episode` or `1,000 episodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """Formats a time as H:MM:SS."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
