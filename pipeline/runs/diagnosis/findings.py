"""Says what looks wrong with a run. Each check gives its evidence, and a setting to try."""

from collections.abc import Callable, Sequence

from replayflow.pipeline.progress.events import Event, Finding
from replayflow.pipeline.progress.numbers import number
from replayflow.pipeline.runs.diagnosis.evidence import Evidence
from replayflow.pipeline.runs.diagnosis.significance import difference_bounds, pooled
from replayflow.pipeline.runs.run import Run

_LARGE_OBSERVATION, _SMALL_OBSERVATION = 30, 1e-3
# Exploration noise pulls about a third of a saturated actor's actions off the bound.
_SATURATED_SHARE = 0.5
_LONG_EPISODE_STEPS = 1000
_COLLAPSE_EVALUATIONS = 5
# The best of many evaluations is a lucky one, so a fall from it has to be beyond much doubt.
_COLLAPSE_CONFIDENCE = 0.999
# Values start as noise, and SAC's hold entropy, for each continuous element of the action.
_VALUE_SLACK = 10


def diagnose(run: Run, last: Event) -> list[Finding]:
    """`last` is the run's latest event."""
    return findings_in(Evidence.read(run, last))


def findings_in(evidence: Evidence) -> list[Finding]:
    """Causes come before their symptoms."""
    return [finding for check in _CHECKS if (finding := check(evidence))]


def blind_spot(run: Evidence) -> str | None:
    """What to know before taking a lack of findings for health."""
    if run.last.state == "failed":
        return f"It failed: `replayflow logs {run.record.name}` has the error."
    if run.last.learner_steps and not run.last.time_shares:
        return "An earlier release stored it without most signals. A resume gathers them."
    if run.reached_target or _no_updates(run):
        return None
    if not run.can_be_judged:
        return "It is too early to judge its return."
    if run.chance is None or run.best is None:
        return "Its return was not judged, which takes two greedy episodes and two random ones."
    if run.against_random(run.best) == "unknown":
        return f"There are too few episodes to judge its return: {_both_scores(run)}."
    return None


def _both_scores(run: Evidence) -> str:
    assert run.best is not None and run.chance is not None
    return (
        f"the best policy returns {number(run.best.return_mean)} over {run.best.episodes} "
        f"episodes, and random actions {number(run.chance.return_mean)} over {run.chance.episodes}"
    )


def _crashed(run: Evidence) -> Finding | None:
    if not run.crashes:
        return None
    worker, worst = max(run.crashes.items(), key=lambda entry: entry[1].count)
    total = sum(crashes.count for crashes in run.crashes.values())
    times = "once" if total == 1 else f"{total:,} times"
    if len(run.crashes) == 1:
        count = f"{worker} crashed or hung {times}. Its last error"
    else:
        count = f"{len(run.crashes):,} workers crashed or hung {times}. The last error of {worker}"
    return Finding(
        code="crashed",
        message=f"{count}: {worst.error}",
        remedy="Remove the cause. The step at which a simulator crashes is never stored, so the "
        "policy does not learn to avoid it, and no score counts that episode. "
        f"`replayflow logs {run.record.name}` has the recent tracebacks.",
    )


def _dropped_rows(run: Evidence) -> Finding | None:
    if not run.last.dropped_rows:
        return None
    return Finding(
        code="dropped_rows",
        message=f"Actors have dropped {run.last.dropped_rows:,} rows, because their buffers filled "
        "while they could not send them.",
        remedy="Check the actors' connection to Redis, and resume a run that has ended sooner.",
    )


def _no_updates(run: Evidence) -> Finding | None:
    if run.last.state != "finished" or run.last.learner_steps or not run.last.env_steps:
        return None
    return Finding(
        code="no_updates",
        message=f"It ended after {run.last.env_steps:,} steps, within the warm-up of "
        f"{run.config.learn.start_rows:,} rows, so nothing was learned.",
        remedy="Resume it with more --steps, or lower learn.start_rows.",
    )


def _obs_scale(run: Evidence) -> Finding | None:
    if run.config.env.normalize_obs or run.reached_target:
        return None
    for name, part in run.last.observations.items():
        offset, std = part.offset or 0, part.std_max or 0
        is_faint = len(run.last.observations) == 1 and 0 < std < _SMALL_OBSERVATION
        if max(offset, std) > _LARGE_OBSERVATION or (is_faint and run.is_not_learning):
            return Finding(
                code="obs_scale",
                message=f"{name} reaches the network unscaled, with means up to {number(offset)} "
                f"from 0 and standard deviations from {number(part.std_min)} to {number(std)}. "
                "A network learns from values that vary by about 1 around 0.",
                remedy="Train anew with --set env.normalize_obs=true.",
            )
    return None


def _no_reward(run: Evidence) -> Finding | None:
    if not run.has_learned_a_while or not run.has_one_reward:
        return None
    return Finding(
        code="no_reward",
        message=f"Each of {run.last.env_steps:,} steps has earned {number(run.last.reward_max)}, "
        "and all episodes the same, so no action looks better than another.",
        remedy="Check that the simulator can give a reward. If it is only rare, raise "
        "collect.exploration, shape the reward, or --preload some episodes that reach it.",
    )


def _no_episode_ends(run: Evidence) -> Finding | None:
    collect, cap = run.config.collect, run.config.eval.max_episode_steps
    each = run.last.env_steps // max(collect.collectors * collect.num_envs, 1)
    lengths = [one.length_mean or 0 for one in run.evaluations]
    is_endless = min(lengths) >= cap if lengths else each >= _LONG_EPISODE_STEPS
    if run.last.episodes or not run.last.env_steps or not is_endless:
        return None
    cut_off = f", and evaluations were cut off after {cap:,}" if lengths else ""
    return Finding(
        code="no_episode_ends",
        message=f"No episode has ended in {each:,} steps of each instance{cut_off}. The agent "
        "sees a start state only once, and there is no training return.",
        remedy="Give episodes a length with env.max_episode_steps, or have step() end them.",
    )


def _values_diverged(run: Evidence) -> Finding | None:
    gamma, reward = run.config.agent.gamma, run.largest_reward
    slack = _VALUE_SLACK * max(run.record.spaces.actions.continuous_size, 1)
    # Values that have swung far out may be back within bounds, with the policy still in ruins.
    events = [run.last] if run.best and run.chance and not run.is_not_learning else run.events
    q_mean = max((event.learner.get("q_mean") or 0 for event in events), key=abs)
    latest = run.evaluations[-1] if run.evaluations else None
    followed = max((abs(one.discounted_return or 0) for one in run.evaluations), default=0)
    if "Learning diverged" in (run.last.error or ""):
        message = "The agent's values grew until they were no longer finite."
    elif reward and gamma < 1 and abs(q_mean) > max(3 * reward / (1 - gamma), slack):
        message = (
            f"The agent has predicted values of {number(q_mean)}, but rewards of "
            f"at most {number(reward)} in size can sum to no more than "
            f"{number(reward / (1 - gamma))}."
        )
    elif latest and abs(latest.value or 0) > max(10 * followed, 10 * reward, slack) > 0:
        message = (
            f"The agent expects {number(latest.value)} of an episode, but the discounted return "
            f"that followed was {number(latest.discounted_return)}."
        )
    else:
        return None
    return Finding(
        code="values_diverged",
        message=message,
        remedy=f"Train anew with a lower learn.lr, or an agent.gamma below {gamma:g}.",
    )


def _action_saturated(run: Evidence) -> Finding | None:
    # Many good policies push as hard as they can.
    if not (run.can_be_judged and (run.missed_target or run.is_not_learning)):
        return None
    for name, part in run.last.actions.items():
        if (part.at_bounds or 0) >= _SATURATED_SHARE:
            return Finding(
                code="action_saturated",
                message=f"{part.at_bounds:.0%} of the recent values of {name} lie at a bound of "
                "its range, where the actor gets hardly any gradient, and the return "
                + ("has not risen." if run.is_not_learning else "missed its target."),
                remedy="Train anew with a lower learn.lr, and with observations and rewards of "
                "about 1 in size. If the best action does lie there, widen the range.",
            )
    return None


def _against_chance(run: Evidence) -> Finding | None:
    if not (run.best and run.chance and run.can_be_judged) or run.reached_target:
        return None
    if not run.is_not_learning or run.has_one_reward:
        return None
    is_worse = run.against_random(run.best) == "worse"
    # --steps would make a run that learns from recorded rows alone wait for collectors.
    more = "with more --steps" if run.last.env_steps else "with a higher --set learner_steps"
    return Finding(
        code="worse_than_random" if is_worse else "no_better_than_random",
        message=f"After {run.last.learner_steps:,} updates {_both_scores(run)}.",
        remedy=f"Resume it {more}, or train anew with a lower learn.lr. Check that the "
        "observation holds what the task needs, and that the reward has the right sign.",
    )


def _collapsed(run: Evidence) -> Finding | None:
    recent = run.evaluations[-_COLLAPSE_EVALUATIONS:]
    if not (run.best and run.chance) or len(recent) < _COLLAPSE_EVALUATIONS:
        return None
    halfway = ((run.best.return_mean or 0) + (run.chance.return_mean or 0)) / 2
    if not run.can_be_judged or any((one.return_mean or 0) >= halfway for one in recent):
        return None
    lately = pooled(recent)
    if (
        run.against_random(run.best) != "better"
        or run.against_random(lately) not in ("worse", "alike")
        or difference_bounds(run.best, lately, _COLLAPSE_CONFIDENCE)[0] <= 0
    ):
        return None
    return Finding(
        code="collapsed",
        message=f"The best policy returns {number(run.best.return_mean)}, but the last "
        f"{len(recent)} evaluations were no better than random actions "
        f"({number(run.chance.return_mean)}). The best weights are kept.",
        remedy="Lower learn.lr or learn.samples_per_insert, or raise replay.capacity.",
    )


def _waits_for_simulator(run: Evidence) -> Finding | None:
    collector, learner = (run.last.time_shares.get(role) for role in ("collector", "learner"))
    if not (collector and learner and run.last.learner_steps):
        return None
    # Shares of the collector's own work, since the roles of a local run wait for their turns.
    simulator, working = collector["simulator"], 1 - collector["waiting"]
    if simulator < 0.8 * working or simulator < 10 * (1 - learner["waiting"]):
        return None
    settings = run.config
    if settings.env.exclusive != "machine":
        without = "Train without --local, and give" if run.record.local else "Give"
        more = f"{without} --collectors one for each idle core"
    elif run.record.local:
        more = "Train without --local, and add collectors on other machines"
    else:
        more = f"Add collectors on other machines with `replayflow collect {run.record.name}`"
    return Finding(
        code="waits_for_simulator",
        message=f"The learner waits {learner['waiting']:.0%} of the time, and a collector spends "
        f"{simulator / working:.0%} of its work in the simulator.",
        remedy=f"{more}, or learn more from each step by raising learn.samples_per_insert.",
    )


_CHECKS: Sequence[Callable[[Evidence], Finding | None]] = (
    _crashed,
    _dropped_rows,
    _no_updates,
    _obs_scale,
    _no_reward,
    _no_episode_ends,
    _values_diverged,
    _action_saturated,
    _against_chance,
    _collapsed,
    _waits_for_simulator,
)
