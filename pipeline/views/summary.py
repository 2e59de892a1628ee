"""Words how a run ended, what looks wrong with it, and which commands can go on from there."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from replayflow.pipeline.config.objects import MEMORY_PREFIX
from replayflow.pipeline.config.references import references
from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.progress.events import Event, Finding, InfoSum, Result
from replayflow.pipeline.progress.numbers import (
    counted,
    duration,
    number,
    percent_with_interval,
    with_interval,
)
from replayflow.pipeline.progress.verdicts import (
    estimate_lines,
    game_record,
    info_figure,
    verdict_against,
)
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.usercode.policy_names import run_policy_name
from replayflow.pipeline.views.ranking import trial_table, verdict
from replayflow.pipeline.views.text import harmless, one_line, table

_HINT = re.compile(r"`replayflow ((?:resume|watch|stop|delete|logs|collect) [\w.-]+)`")
_MOST_INFO_LINES = 4


def outcome(result: Result) -> str:
    """A few sentences on how one run ended, and on its best policy."""
    verb = "reached its target" if result.reached_target else result.state
    parts = [
        f"{result.run} {verb} after {result.env_steps:,} steps and "
        f"{result.learner_steps:,} updates, in {duration(result.seconds)}."
    ]
    if result.eval_return is not None:
        parts.append(f"Best policy: {_score(result)}.")
    if result.note:
        parts.append(harmless(result.note))
    if result.published:
        parts.append("It was published.")
    elif result.published is not None:
        parts.append(f"Nothing was published. {harmless(result.unpublished_because or '')}".strip())
    return "\n  ".join([" ".join(parts), *judgements(result)])


def verdicts(result: Result) -> list[str]:
    """A sentence each on how a run's best policy fares against its logs, baseline and limits."""
    lines = estimate_lines(result.estimate) if result.estimate else []
    if (gain := result.against_baseline) is not None:
        baseline = with_interval(result.baseline_return, result.baseline_return_ci)
        lines.append(
            f"It {verdict_against('the baseline', gain)}. The baseline returns {baseline}."
        )
    if result.keeps_limits is not None:
        lines.append(
            f"It {'keeps' if result.keeps_limits else 'breaks'} eval.limits in those episodes."
        )
    return lines


def judgements(result: Result) -> list[str]:
    """The `verdicts`, and a sentence each on the best policy's games and on a few of its sums."""
    lines = verdicts(result)
    if record := game_record(result.eval_info):
        theirs = game_record(result.baseline_info)
        lines.append(f"It {record} against eval.opponent.{theirs and f' The baseline {theirs}.'}")
    numbers = {name: sums for name, sums in result.eval_info.items() if name not in GAME_RESULTS}
    if len(numbers) <= _MOST_INFO_LINES:
        for name, sums in numbers.items():
            other = result.baseline_info.get(name)
            beside = "" if other is None else f" For the baseline it {_sums(other)}."
            lines.append(one_line(f"Its {name} {_sums(sums)}.{beside}"))
    return lines


def _score(result: Result) -> str:
    figure = with_interval(result.eval_return, result.eval_return_ci)
    parts = [f"return {figure}"]
    if result.success_rate is not None:
        parts.append(
            f"success {percent_with_interval(result.success_rate, result.success_rate_ci)}"
        )
    count = result.eval_episodes
    return ", ".join([*parts, *([f"over {counted(count, 'episode')}"] if count else [])])


def _sums(sums: InfoSum) -> str:
    share = f", and is above 0 in {sums.share:.1%} of the episodes" if 0 < sums.share < 1 else ""
    return f"averages {info_figure(sums)}{share}"


def outcomes(event: Event) -> str:
    """The outcome of each run in a last event, or a sweep's ranking, and then any findings."""
    lines = [outcome(result) for result in event.all_results] or [f"{event.run} {event.state}."]
    if event.trials:
        lines = [
            f"{table(trial_table(event.trials))}\n\n{verdict(event.best, event.trials)}".strip()
        ]
    if findings := findings_of(event):
        lines += ["", diagnosis(findings)]
    return "\n".join(lines)


def grouped_by_code(findings: Mapping[str, Sequence[Finding]]) -> list[tuple[list[str], Finding]]:
    """Each kind of finding once, with the names of the runs that have it.

    A group's runs tend to share a fault. The finding that is kept has the first run's evidence.
    """
    by_code: dict[str, list[tuple[str, Finding]]] = {}
    for run, own in findings.items():
        for finding in own:
            by_code.setdefault(finding.code, []).append((run, finding))
    return [([run for run, _ in cases], cases[0][1]) for cases in by_code.values()]


def findings_of(event: Event) -> dict[str, list[Finding]]:
    """The findings of the runs in `event` that have ended, by run.

    A sweep's losing trials may well learn badly, so of those only the crashes that they survived
    count.
    """
    findings = {}
    for result in event.all_results:
        own = result.findings
        if event.trials is not None and not (event.best and result.run in event.best.runs):
            own = [one for one in own if one.code == "crashed" and result.state != "failed"]
        if own:
            findings[result.run] = own
    return findings


def diagnosis(findings: Mapping[str, Sequence[Finding]]) -> str:
    """The findings of some runs as text, with a paragraph for each kind."""
    paragraphs = []
    for (run, *others), one in grouped_by_code(findings):
        also = f" (also {', '.join(others)})" if others else ""
        paragraphs.append(f"{run}: {one.code}{also}\n  {one.message}\n  Try: {one.remedy}")
    return harmless("\n\n".join(paragraphs))


def command_line(arguments: str, flags: str) -> str:
    """A command that the user can paste.

    `scripts/replayflow` sets `REPLAYFLOW_COMMAND` to the path by which it was called.
    """
    return f"{os.environ.get('REPLAYFLOW_COMMAND', 'replayflow')} {arguments}{flags}"


def with_flags(text: str, flags: str) -> str:
    """Adds `flags` to each command that `text` quotes for a run, so that it reaches that run."""
    return _HINT.sub(lambda hint: f"`{command_line(hint[1], flags)}`", text)


def closing_words(event: Event, record: Record, flags: str = "") -> str:
    """Says how a run ended, and lists the commands that can go on with it.

    `flags` are those that the next commands need to find the same run.
    """
    steps = _after_training(event, record) if event.trials is None else _after_sweep(event)
    if any(reference.startswith(MEMORY_PREFIX) for reference in references(record.config)):
        # Its simulator or its agent exists only in the process that trained it.
        steps = [step for step in steps if step.startswith(("logs", "report", "delete"))]
    commands = [f"  {command_line(step, flags)}" for step in steps]
    summary = with_flags(outcomes(event), flags)
    return "\n".join([summary, *(["", "Next:", *commands] if commands else [])])


def _after_sweep(event: Event) -> list[str]:
    steps = [f"report {event.run} --out report.html"]
    if event.best is not None:
        steps.append(f"evaluate {event.best.run}")
        if event.best.config is not None:
            steps.append(f"train --config {shlex.quote(event.best.config)}")
    return steps if event.state == "finished" else [*steps, f"resume {event.run}"]


def _after_training(event: Event, record: Record) -> list[str]:
    if event.state == "failed" and not (record.ready or event.env_steps or event.learner_steps):
        return [f"delete {event.run}"]  # It was interrupted while it loaded its first rows.
    results = event.all_results
    trained = next((result.run for result in results if result.learner_steps), None)
    steps = []
    if event.state == "failed":
        steps.append(f"logs {event.run}")
    elif trained:
        steps += [f"evaluate {trained}"] if record.has_simulator else []
        if record.has_simulator and (baseline := record.config.eval.baseline):
            policies = shlex.join([harmless(baseline), run_policy_name(trained)])
            steps.append(f"compare {policies} --out compare.html")
        # A policy that is worse than the logs, or that leaves them, is nothing to put on a plant.
        if not any(one.code == "not_safe_to_try" for one in results[0].findings):
            steps.append(f"export {trained} --out policy.pt2")
        steps.append(f"report {event.run} --out report.html")
    if record.is_trial:  # Its sweep resumes it, and may have deleted its rows.
        return steps
    if event.state != "finished":
        steps.append(f"resume {event.run}")
    elif env_steps := max((result.env_steps for result in results), default=0):
        steps.append(f"resume {event.run} --steps {2 * env_steps}")
    return steps


def markdown_summary(event: Event) -> str:
    """A run's last event as Markdown, for its summary in Prefect.

    Names and errors stand in code spans and blocks, so that no markup in them is rendered.
    """
    figures = {
        "Environment steps": event.env_steps,
        "Updates": event.learner_steps,
        "Episodes": event.episodes,
        "Training return": event.return_mean,
        "Success rate": event.success_rate,
        "Seconds": event.seconds,
    }
    cells = {label: number(value) for label, value in figures.items()}
    if result := event.result:
        cells["Best policy's return"] = with_interval(result.eval_return, result.eval_return_ci)
        if result.against_baseline:
            cells["The best policy"] = verdict_against("the baseline", result.against_baseline)
    rows = "".join(f"| {label} | {cell} |\n" for label, cell in cells.items())
    text = f"## `{event.run}` {event.state}\n\n| Figure | Value |\n|---|---|\n{rows}"
    if event.error:
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", event.error)), default=0))
        text += f"\n{fence}\n{harmless(event.error)}\n{fence}\n"
    return text
