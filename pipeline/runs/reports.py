"""Stores what the roles report, and gathers that into a progress event."""

import json
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress import channel
from replayflow.pipeline.progress.events import Event, Result, State
from replayflow.pipeline.progress.gauges import Reading
from replayflow.pipeline.progress.metrics import Totals, pooled_means
from replayflow.pipeline.progress.scores import Score, keeps_limits, summarize
from replayflow.pipeline.progress.stopwatch import Stopwatch
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.checkpoints import BestScore, best_score
from replayflow.pipeline.runs.diagnosis.findings import diagnose
from replayflow.pipeline.runs.evaluations import baseline_score, random_score
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import RoleName, WorkerId
from replayflow.pipeline.store.scripts import Script

_REPORT = Script(__file__, "report")
_ROLES = get_args(RoleName)


def report_episodes(
    run: Run, worker: WorkerId, episodes: Sequence[Episode], metrics: Totals, dropped_rows: int = 0
) -> None:
    """Adds a collector's ended episodes and dropped rows to the run, and replaces its metrics."""
    window = run.config.metrics.window
    report = json.dumps({"id": secrets.token_hex(4), "metrics": metrics})
    keys = [run.keys.episodes, run.keys.reported]
    run.call(
        _REPORT,
        keys,
        str(worker),
        report,
        len(episodes),
        window,
        dropped_rows,
        *(json.dumps([one.total_reward, one.length, one.outcome]) for one in episodes[-window:]),
    )


def report_steps(run: Run, reading: Reading) -> None:
    """Stores a collector's measurements of its recent steps, in place of any other's.

    Each collector spans the ladder of exploration, so the last to report stands for all.
    """
    run.update(RunState(collecting=reading))


def report_time(run: Run, role: RoleName, stopwatch: Stopwatch) -> None:
    """Stores how a role's time has been divided so far."""
    if shares := stopwatch.shares():
        run.mark("time", role, json.dumps(shares))


def publish(run: Run, event: Event, gap_seconds: float = 0) -> None:
    """Publishes `event`, unless the run's last one is less than `gap_seconds` old."""
    totals = str((run.config.steps, run.config.learner_steps, run.config.max_time))
    channel.publish(run.store, event, run.id, run.term, totals, gap_seconds)


def current_event(run: Run, table: Table) -> Event:
    """Returns the event that describes the run now, from what its roles have stored."""
    state, times = run.state(), run.marks("time", *_ROLES)
    recent, reported = run.store.calls(
        [("LRANGE", run.keys.episodes, 0, -1), ("HVALS", run.keys.reported)]
    )
    training = summarize([Episode(*entry) for entry in json.loads(b"[%s]" % b",".join(recent))])
    evaluated, best = state.evaluation or {}, best_score(run)
    baseline = baseline_score(run) or (best and best.baseline)
    counters, config = table.counters(), run.config
    used = (
        (counters.env_steps, config.steps),
        (state.learner_steps, config.learner_steps),
        (state.seconds, config.max_time),
    )
    return Event(
        run=run.name,
        state="running" if state.learning else "starting",
        progress=min(max((amount / limit for amount, limit in used if limit), default=0), 1),
        seconds=round(state.seconds, 3),
        env_steps=counters.env_steps,
        steps_total=config.steps,
        learner_steps=state.learner_steps,
        episodes=state.episodes,
        replay_size=counters.size,
        dropped_rows=state.dropped_rows,
        **state.learning or {},
        **state.collecting or {},
        **training.model_dump(exclude={"episodes", "return_std"}),
        time_shares={role: json.loads(t) for role, t in zip(_ROLES, times, strict=True) if t},
        eval_return=evaluated.get("return_mean"),
        eval_return_ci=evaluated.get("return_ci"),
        eval_info=evaluated.get("info", {}),
        eval_env_steps=evaluated.get("env_steps"),
        eval_learner_steps=evaluated.get("learner_steps"),
        **_return_fields("best", best),
        **_return_fields("random", random_score(run)),
        **_return_fields("baseline", baseline),
        baseline_info=baseline.info if baseline else {},
        target_return=config.target_return,
        eval_success_rate=evaluated.get("success_rate"),
        metrics=pooled_means(json.loads(report)["metrics"] for report in reported),
        page=state.page,
        doing=state.doing or None,
    )


def last_event(run: Run, table: Table) -> Event:
    """Returns the event that ends a run whose roles have all left, with its result and findings."""
    stored = run.state()
    ending, error, note = stored.ending, stored.error, stored.note
    # A stop may have cut the closing evaluation short, which a resume then makes up for.
    is_whole = ending and (not stored.stop or stored.published is not None)
    state: State = "failed" if error else "finished" if is_whole else "stopped"
    best = best_score(run) or BestScore(**dict(summarize([])))
    event = current_event(run, table)
    if ending == "time" and not (event.env_steps or event.learner_steps):
        why = "Start-up counts towards max_time and took all of it, so nothing was learned."
        note = f"{note} {why}" if note else why
    if state != "finished" and best.episodes and not best.is_final:
        why = "That score is of the episodes that chose the weights, so it is likely too high."
        note = f"{note} {why}" if note else why
    conclude = partial(
        concluded,
        event,
        state,
        error,
        **_return_fields("eval", best),
        eval_episodes=best.episodes or None,
        eval_info=best.info,
        success_rate=best.success_rate,
        success_rate_ci=best.success_rate_ci,
        keeps_limits=keeps_limits(best if best.episodes else None, run.config.eval.limits),
        **_return_fields("baseline", best.baseline),
        baseline_info=best.baseline.info if best.baseline else {},
        against_baseline=best.against_baseline,
        estimate=stored.estimate
        if state == "finished" and run.record.judge == "held_out"
        else None,
        reached_target=ending == "target",
        published=stored.published,
        unpublished_because=stored.unpublished_because if stored.published is False else None,
        note=note or None,
    )
    return conclude(findings=diagnose(run, conclude()))


def _return_fields(whose: str, score: Score | None) -> dict[str, Any]:
    """A score's mean return and its interval, as the fields of an event or a result."""
    mean, interval = (score.return_mean, score.return_ci) if score else (None, None)
    return {f"{whose}_return": mean, f"{whose}_return_ci": interval}


def concluded(event: Event, state: State, error: str | None = None, **known: Any) -> Event:
    """Returns `event` as the last of its run or group.

    A run's gets a `Result`, with the `known` fields in place of those read off the event.
    """
    fields = event.model_dump(
        include={"run", "env_steps", "learner_steps", "eval_return", "eval_return_ci", "seconds"}
    )
    fields |= {"success_rate": event.eval_success_rate, "reached_target": False, "published": None}
    result = None if event.runs_total else Result(**fields | known, state=state, error=error)
    progress = 1.0 if state == "finished" else event.progress
    return event.model_copy(
        update={
            "state": state,
            "error": error,
            "result": result,
            "progress": progress,
            "doing": None,
        }
    )
