"""Formats what the commands list, such as runs and their status, as text for the terminal."""

import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, get_args

from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.envs.worlds.facts import AgentFacts
from replayflow.pipeline.progress.events import Event, Result
from replayflow.pipeline.progress.intervals import interval_over_runs
from replayflow.pipeline.progress.numbers import (
    duration,
    number,
    percent_with_interval,
    with_interval,
)
from replayflow.pipeline.progress.scores import Score, Summary
from replayflow.pipeline.progress.stopwatch import Use
from replayflow.pipeline.progress.verdicts import info_figure
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.workers import WorkerStatus
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.views.figures import (
    Figure,
    best_return,
    environment,
    eval_return,
    judged_results,
)
from replayflow.pipeline.views.terminal.live import Trend
from replayflow.pipeline.views.text import harmless, one_line, table


def figures(values: Mapping[str, Any]) -> str:
    """A table with a line for each figure. The figures of a nested mapping share a line."""

    def show(value: Any) -> str:
        if isinstance(value, Mapping):
            return "  ".join(f"{name} {number(inner)}" for name, inner in value.items())
        return number(value)

    return table((name, show(value)) for name, value in values.items())


def score_lines(score: Score) -> str:
    """What `evaluate` prints: each figure of a score, with its 95% interval if it has one."""
    cells = {name: number(getattr(score, name)) for name in Summary.model_fields}
    cells["return_mean"] = with_interval(score.return_mean, score.return_ci)
    cells["success_rate"] = with_interval(score.success_rate, score.success_rate_ci)
    for name, sums in score.info.items():
        share = percent_with_interval(sums.share, sums.share_ci)
        figure = f"{info_figure(sums)}, above 0 in {share} of the episodes"
        cells[f"info.{one_line(name)}"] = share if name in GAME_RESULTS else figure
    return table((name, cell) for name, cell in cells.items() if cell != "-")


def replay_entry(name: str, size: int) -> dict[str, Any]:
    """The line of `runs --json` for a standalone replay.

    It is a valid event, so that a program can read every line alike.
    """
    event = Event(run=name, state="stopped", replay_size=size)
    return event.model_dump(mode="json") | {"kind": "replay"}


def run_list(runs: Sequence[tuple[Record, Event]], replays: Mapping[str, int]) -> str:
    """The table that `runs` prints. `replays` has the rows of each standalone replay."""
    if not (runs or replays):
        return "There are no runs yet. Start one with `replayflow train CartPole-v1`."
    scores = ("eval return", "best return")
    rows = [("run", "state", "progress", "steps", *scores, "time", "started", "environment")]
    for record, event in runs:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.created))
        rows.append(
            (
                record.name,
                event.state,
                f"{event.progress:.0%}",
                number(event.env_steps),
                _cell(eval_return(record, event)),
                _cell(best_return(record, event)),
                duration(event.seconds),
                started,
                environment(record),
            )
        )
    for name, size in replays.items():
        rows.append((name, "replay", "-", f"{size:,} rows", "-", "-", "-", "-", "-"))
    return table(rows)


def _cell(figure: Figure | None) -> str:
    return f"{figure.kind} {figure.text} {figure.interval}".strip() if figure else "-"


def status(record: Record, event: Event, workers: Sequence[WorkerStatus]) -> str:
    """What `status` prints: a run's progress, its workers and how they spend their time."""
    state = "  running" if event.state == "running" else ""
    path = f" on the {event.backend} path" if event.backend else ""
    lines = [
        Trend().add(event).line() + state,
        f"{event.learner_steps:,} updates{path}, {event.episodes:,} episodes, "
        f"{event.replay_size:,} rows in the replay, {duration(event.seconds)} so far",
    ]
    if best := best_return(record, event):
        # A result has the baseline's score on the same episodes as that of the best weights.
        sources: Sequence[Result | Event] = [*judged_results(record, event)] or [event]
        scores = [(one.baseline_return, one.baseline_return_ci) for one in sources]
        known = [(score, interval) for score, interval in scores if score is not None]
        baseline = fmean(score for score, _ in known) if known else None
        others = {
            "the baseline": with_interval(baseline, interval_over_runs(known)),
            "random actions": with_interval(event.random_return, event.random_return_ci),
        }
        against = " and ".join(f"{one} for {who}" for who, one in others.items() if one != "-")
        lines.append(f"best return {_cell(best._replace(kind=''))}: {best.meaning}")
        lines += [f"That is against {against}."] if against else []
    if event.dropped_rows:
        lines.append(f"Actors have dropped {event.dropped_rows:,} rows.")
    if workers:
        header = ("worker", "pid", "host", "restarts", "waiting for")
        rows = [
            (
                w.name if w.run == event.run else f"{w.run} {w.name}",
                w.pid,
                w.host,
                w.restarts,
                w.waiting_for or "-",
            )
            for w in workers
        ]
        lines += ["", table([header, *rows])]
    if event.time_shares:
        uses = get_args(Use)
        shares = [
            (role, *(f"{own.get(use, 0):.0%}" for use in uses))
            for role, own in event.time_shares.items()
        ]
        lines += ["", table([("time of", *uses), *shares])]
    if event.error:
        lines += ["", harmless(event.error)]
    return "\n".join(lines)


def log_line(moment: float, source: str, line: str) -> str:
    """One line of `logs`, with its time and the worker that printed it."""
    return harmless(
        f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(moment))} {source}: {line}"
    )


def _use_of(part: Part, spaces: Spaces) -> str:
    """What `check-env` says that a part of the observation is, or is used for."""
    if part in spaces.mask_parts:
        return "masks actions"
    return "seen by no network" if part.aux else part.describe()


def env_check(found: EnvFacts) -> str:
    """What `check-env` prints of an environment in which it found no fault."""
    spaces, actions = found.spaces, found.spaces.actions
    rows = [(p.name, p.form(), _use_of(p, spaces)) for p in spaces.parts]
    rows += [(part.name, f"{part.dtype} {part.shape}", part.describe()) for part in actions.parts]
    outcomes = "Outcomes are reported." if found.reports_outcome else "None reported an outcome."
    agents = f"{_agents(found.agents)}\n\n" if found.agents else ""
    has_goals = found.goals is not None and found.goals.obstacle is None and not found.agents
    goals = "Its goals can be relabelled, for hindsight replay.\n\n" if has_goals else ""
    return (
        f"{table(rows)}\n\n{agents}{goals}No fault found in {found.steps:,} random steps. "
        f"{found.episodes:,} episodes ended. {outcomes if found.episodes else ''}"
    ).rstrip()


def _agents(agents: AgentFacts) -> str:
    """Says who acts in a PettingZoo environment, and what a run would make of that."""
    acting = "take turns" if agents.takes_turns else "act at once"
    learners = "all of them" if agents.learners == agents.names else ", ".join(agents.learners)
    use = (
        f"One policy would play {learners}, and be scored by the mean of their returns."
        if not agents.is_game
        else "They are taken for opponents in a game, so a policy would take one side at a time."
    )
    return one_line(f"The agents {', '.join(agents.names)} {acting}. {use}")


def addresses(urls: Mapping[str, str | None]) -> str:
    """The servers' addresses, as `server` prints them.

    This is the one place that shows a password, since `--listen` has to tell the one that it made.
    """
    labels = {
        "redis": "Redis",
        "redis_listen": "Redis, from other machines",
        "prefect": "Prefect's page",
        "prefect_api": "Prefect's API",
        "prefect_login_file": "Prefect's login is in",
    }
    lines = [f"{labels[key]:<28}{url}" for key, url in urls.items() if url]
    return "\n".join([*lines, "Ctrl-C ends this command."])
