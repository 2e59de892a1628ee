"""Words a comparison of policies: a table of their scores, and a verdict on each."""

from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.progress.numbers import counted, percent_with_interval, with_interval
from replayflow.pipeline.progress.verdicts import info_figure, over_limits, verdict_against
from replayflow.pipeline.roles.evaluate.comparing import Comparison
from replayflow.pipeline.views.text import one_line, table


def heading(comparison: Comparison) -> str:
    """Says what was played, and how to read the figures."""
    env, count = one_line(comparison.record.config.env.id), len(comparison.seeds)
    others = comparison.record.for_evaluation().config.env.others
    against = f", with {one_line(others)} as the other agents" if others else ""
    return f"Each policy played {counted(count, 'episode')} of {env}{against}. Intervals are 95%."


def score_table(comparison: Comparison) -> list[list[str]]:
    """The cells of a table with a column for each policy, and a row for each figure."""
    policies = comparison.policies
    rows = [
        ["", *(one_line(one.policy) for one in policies)],
        ["return", *(with_interval(one.return_mean, one.return_ci) for one in policies)],
        ["difference", *(with_interval(one.difference, one.difference_ci) for one in policies)],
    ]
    if any(one.success_rate is not None for one in policies):
        rates = (percent_with_interval(one.success_rate, one.success_rate_ci) for one in policies)
        rows.append(["success", *rates])
    games = [name for name in GAME_RESULTS if all(name in one.info for one in policies)]
    for name in games:
        shares = ((one.info[name].share, one.info[name].share_ci) for one in policies)
        rows.append([name, *(percent_with_interval(*share) for share in shares)])
    for name in (name for name in summed_names(comparison) if name not in games):
        each, count = [one.info.get(name) for one in policies], len(comparison.seeds)
        above = (f"{round(sums.share * count) if sums else 0:,} of {count:,}" for sums in each)
        rows.append([one_line(name), *(info_figure(sums) if sums else "0" for sums in each)])
        rows.append(["  above 0 in", *above])
    return rows


def summed_names(comparison: Comparison) -> list[str]:
    """The names of the numbers in `info` that any policy's steps had."""
    return sorted({name for one in comparison.policies for name in one.info})


def verdicts(comparison: Comparison) -> list[str]:
    """A sentence on each policy against the first, and one on each that breaks a limit."""
    first, limits = comparison.policies[0].policy, comparison.record.config.eval.limits
    lines = []
    for one in comparison.policies:
        if gain := one.against_first():
            tally = (
                f" It is ahead in {counted(gain.wins, 'episode')}, and behind in {gain.losses:,}."
            )
            is_tied = not (gain.wins or gain.losses)
            lines.append(f"{one.policy} {verdict_against(first, gain)}.{'' if is_tied else tally}")
        if broken := over_limits(one.info, limits):
            lines.append(f"{one.policy} breaks eval.limits: {broken}.")
    return list(map(one_line, lines))


def as_text(comparison: Comparison) -> str:
    """What `compare` prints."""
    parts = [heading(comparison), table(score_table(comparison)), "\n".join(verdicts(comparison))]
    return "\n\n".join(parts)
