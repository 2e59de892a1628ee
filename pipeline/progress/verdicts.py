"""Words how one policy fares against another, and against its limits."""

from collections.abc import Mapping

from replayflow.pipeline.config.limits import EPISODES
from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.progress.events import Difference, Estimate, InfoSum
from replayflow.pipeline.progress.numbers import counted, number, with_interval
from replayflow.pipeline.progress.scores import Limits, broken_limits

LEAST_COVERAGE = 0.8
"""A policy leaves the data if that covers less than this share of its steps."""


def verdict_against(other: str, gain: Difference) -> str:
    """A predicate such as "is worse than the baseline by 0.45 (0.38 to 0.52)"."""
    mean, interval = gain.difference, gain.difference_ci
    if gain.verdict == "better":
        return f"is better than {other} by {with_interval(mean, interval)}"
    if gain.verdict == "worse":
        flipped = interval and (-interval[1], -interval[0])
        return f"is worse than {other} by {with_interval(-mean, flipped)}"
    if not (gain.wins or gain.losses):
        return f"returns the same as {other} in every episode"
    needed = gain.episodes_needed
    hope = (
        "that takes more episodes"
        if needed is None
        else f"about {needed:,} episodes might tell"
        if needed <= EPISODES
        else f"even {EPISODES:,} episodes would hardly tell"
    )
    return (
        f"cannot be told from {other}: the difference is {with_interval(mean, interval)}, "
        f"and {hope}"
    )


def estimate_lines(found: Estimate) -> list[str]:
    """An estimate and its verdict, as a sentence each."""
    gain, (low, high) = found.estimate - found.logged_return, found.difference_ci
    difference, loss = with_interval(gain, (low, high)), with_interval(-gain, (-high, -low))
    verdict = {
        "better": f"It is better than the recorded behaviour by {difference}.",
        "worse": f"It is worse than the recorded behaviour by {loss}.",
        "unknown": f"It cannot be told from the recorded behaviour, with a gain of {difference}.",
    }[found.verdict]
    if found.coverage < LEAST_COVERAGE:
        verdict = "It leaves the data, so the estimate is only a guess."
    return [
        f"Estimated return {with_interval(found.estimate, found.estimate_ci)}, beside the "
        f"{number(found.logged_return)} recorded in {counted(found.episodes, 'episode')} of "
        f"{found.episode_steps:,.0f} steps.",
        f"Verdict: {found.verdict}. {verdict} The data covers {found.coverage:.0%} of its steps.",
    ]


def info_figure(sums: InfoSum) -> str:
    """The mean of an episode's sum, with its interval."""
    return "not finite" if sums.mean is None else with_interval(sums.mean, sums.mean_ci)


def game_record(info: Mapping[str, InfoSum]) -> str:
    """A predicate such as "wins 80.0%, draws 5.0% and loses 15.0%", or "" outside a game."""
    if not all(name in info for name in GAME_RESULTS):
        return ""
    shares = (info[name].share for name in GAME_RESULTS)
    return "wins {:.1%}, draws {:.1%} and loses {:.1%} of its games".format(*shares)


def over_limits(info: Mapping[str, InfoSum], limits: Limits) -> str:
    """Names the broken limits, as in "cost averages 8.1 (6 to 11), over its limit of 5"."""
    return "; ".join(
        f"{name} averages {info_figure(info[name]) if name in info else 0}, "
        f"over its limit of {number(limits[name])}"
        for name in broken_limits(info, limits)
    )
