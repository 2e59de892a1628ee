"""Says what looks wrong with a run. Each check gives its evidence, and a setting to try."""

from collections.abc import Callable, Sequence

from replayflow.pipeline.progress.events import Event, Finding
from replayflow.pipeline.progress.numbers import number
from replayflow.pipeline.progress.verdicts import estimate_lines, over_limits, verdict_against
from replayflow.pipeline.runs.diagnosis.evidence import Evidence
from replayflow.pipeline.runs.diagnosis.offline import no_variation, not_safe_to_try
from replayflow.pipeline.runs.diagnosis.significance import difference_bounds, pooled
from replayflow.pipeline.runs.run import Run

_LARGE_OBSERVATION, _SMALL_OBSERVATION = 30, 1e-3
# Exploration noise pulls about a third of a saturated actor's actions off the bound.
_SATURATED_SHARE = 0.5
_LONG_EPISODE_STEPS = 1000
_COLLAPSE_EVALUATIONS = 5
# The best of many evaluations is a lucky one, so a fall from it has to be beyond much doubt.
_COLLAPSE_CONFIDENCE = 0.999
# A value up to this size, for each element of a continuous action, is never taken as diverged.
# Values start as noise, and SAC's include its entropy.
_VALUE_SLACK = 10


def diagnose(run: Run, last: Event) -> list[Finding]:
    """Returns what looks wrong with `run`, whose latest event is `last`."""
    return findings_in(Evidence.read(run, last))


def findings_in(evidence: Evidence) -> list[Finding]:
    """Returns the finding of each check that has one. Causes come before their symptoms."""
    return [finding for check in _CHECKS if (finding := check(evidence))]


def blind_spot(evidence: Evidence) -> str | None:
    """Returns why a lack of findings may not mean that the run is healthy, if there is a reason."""
    if evidence.last.state == "failed":
        return f"It failed: `replayflow logs {evidence.record.name}` has the error."
    if evidence.last.learner_steps and not evidence.last.time_shares:
        return "An earlier release stored it without most signals. A resume gathers them."
    gain = evidence.standing and evidence.standing.against_baseline
    if gain and gain.verdict == "unknown" and (gain.wins or gain.losses):
        return f"The best policy {verdict_against('the baseline', gain)}."
    if evidence.last.result and (found := evidence.last.result.estimate):
        return estimate_lines(found)[1] if found.verdict == "unknown" else None
    if evidence.reached_target or _no_updates(evidence):
        return None
    if not evidence.can_be_judged:
        return "It is too early to judge its return."
    if evidence.random_score is None or evidence.best is None:
        return "Its return was not judged, which takes two greedy episodes and two random ones."
    if evidence.against_random(evidence.best) == "unknown":
        return f"There are too few episodes to judge its return: {_both_scores(evidence)}."
    return None


def _both_scores(evidence: Evidence) -> str:
    best, random = evidence.best, evidence.random_score
    assert best is not None and random is not None
    return (
        f"the best policy returns {number(best.return_mean)} over {best.episodes} "
        f"episodes, and random actions {number(random.return_mean)} over {random.episodes}"
    )


def _crashed(evidence: Evidence) -> Finding | None:
    if not evidence.crashes:
        return None
    worker, worst = max(evidence.crashes.items(), key=lambda entry: entry[1].count)
    total = sum(crashes.count for crashes in evidence.crashes.values())
    times = "once" if total == 1 else f"{total:,} times"
    if len(evidence.crashes) == 1:
        count = f"{worker} crashed or hung {times}. Its last error"
    else:
        count = (
            f"{len(evidence.crashes):,} workers crashed or hung {times}. The last error of {worker}"
        )
    return Finding(
        code="crashed",
        message=f"{count}: {worst.error}",
        remedy="Remove the cause. The step at which a simulator crashes is never stored, so the "
        "policy does not learn to avoid it, and no score counts that episode. "
        f"`replayflow logs {evidence.record.name}` has the recent tracebacks.",
    )


def _dropped_rows(evidence: Evidence) -> Finding | None:
    if not (dropped := evidence.last.dropped_rows):
        return None
    return Finding(
        code="dropped_rows",
        message=f"Actors have dropped {dropped:,} rows, because their buffers filled "
        "while they could not send them.",
        remedy="Check the actors' connection to Redis, and resume a run that has ended sooner.",
    )


def _no_updates(evidence: Evidence) -> Finding | None:
    last = evidence.last
    if last.state != "finished" or last.learner_steps or not last.env_steps:
        return None
    return Finding(
        code="no_updates",
        message=f"It ended after {last.env_steps:,} steps, within the warm-up of "
        f"{evidence.config.learn.start_rows:,} rows, so nothing was learned.",
        remedy="Resume it with more --steps, or lower learn.start_rows.",
    )


def _obs_scale(evidence: Evidence) -> Finding | None:
    """Finds observations that are far from unit scale, and are not normalized."""
    if evidence.config.env.normalize_obs or evidence.reached_target:
        return None
    for name, part in evidence.last.observations.items():
        offset, std = part.offset or 0, part.std_max or 0
        is_faint = len(evidence.last.observations) == 1 and 0 < std < _SMALL_OBSERVATION
        if max(offset, std) > _LARGE_OBSERVATION or (is_faint and evidence.is_not_learning):
            return Finding(
                code="obs_scale",
                message=f"{name} reaches the network unscaled, with means up to {number(offset)} "
                f"from 0 and standard deviations from {number(part.std_min)} to {number(std)}. "
                "A network learns from values that vary by about 1 around 0.",
                remedy="Train anew with --set env.normalize_obs=true.",
            )
    return None


def _no_reward(evidence: Evidence) -> Finding | None:
    if not evidence.has_learned_a_while or not evidence.has_one_reward:
        return None
    last = evidence.last
    return Finding(
        code="no_reward",
        message=f"Each of {last.env_steps:,} steps has earned {number(last.reward_max)}, "
        "and all episodes the same, so no action looks better than another.",
        remedy="Check that the simulator can give a reward. If it is only rare, shape the "
        "reward, or --preload some episodes that reach it.",
    )


def _no_episode_ends(evidence: Evidence) -> Finding | None:
    collect, cap = evidence.config.collect, evidence.config.eval.max_episode_steps
    each = evidence.last.env_steps // max(collect.collectors * collect.num_envs, 1)
    lengths = [one.length_mean or 0 for one in evidence.evaluations]
    is_endless = min(lengths) >= cap if lengths else each >= _LONG_EPISODE_STEPS
    if evidence.last.episodes or not evidence.last.env_steps or not is_endless:
        return None
    cut_off = f", and evaluations were cut off after {cap:,}" if lengths else ""
    return Finding(
        code="no_episode_ends",
        message=f"No episode has ended in {each:,} steps of each instance{cut_off}. The agent "
        "sees a start state only once, and there is no training return.",
        remedy="Give episodes a length with env.max_episode_steps, or have step() end them.",
    )


def _values_diverged(evidence: Evidence) -> Finding | None:
    """Finds values beyond what the rewards can sum to, or far beyond the returns that followed."""
    gamma, reward = evidence.config.agent.gamma, evidence.largest_reward
    slack = _VALUE_SLACK * max(evidence.record.spaces.actions.continuous_size, 1)
    # Values that have swung far out may be back within bounds, with the policy still in ruins.
    is_healthy = evidence.best and evidence.random_score and not evidence.is_not_learning
    events = [evidence.last] if is_healthy else evidence.events
    q_mean = max((event.learner.get("q_mean") or 0 for event in events), key=abs)
    latest = evidence.evaluations[-1] if evidence.evaluations else None
    followed = max((abs(one.discounted_return or 0) for one in evidence.evaluations), default=0)
    if "Learning diverged" in (evidence.last.error or ""):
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


def _action_saturated(evidence: Evidence) -> Finding | None:
    """Finds a continuous action that is stuck at its bounds, in a run that is doing badly."""
    # Many good policies push as hard as they can, so that alone is no fault.
    if not (evidence.can_be_judged and (evidence.missed_target or evidence.is_not_learning)):
        return None
    for name, part in evidence.last.actions.items():
        if (part.at_bounds or 0) >= _SATURATED_SHARE:
            return Finding(
                code="action_saturated",
                message=f"{part.at_bounds:.0%} of the recent values of {name} lie at a bound of "
                "its range, where the actor gets hardly any gradient, and the return "
                + ("has not risen." if evidence.is_not_learning else "missed its target."),
                remedy="Train anew with a lower learn.lr, and with observations and rewards of "
                "about 1 in size. If the best action does lie there, widen the range.",
            )
    return None


def _against_random(evidence: Evidence) -> Finding | None:
    """Finds best weights that score no better than random actions."""
    if not (evidence.best and evidence.random_score and evidence.can_be_judged):
        return None
    if not evidence.is_not_learning or evidence.has_one_reward:
        return None
    is_worse = evidence.against_random(evidence.best) == "worse"
    return Finding(
        code="worse_than_random" if is_worse else "no_better_than_random",
        message=f"After {evidence.last.learner_steps:,} updates {_both_scores(evidence)}.",
        remedy=f"Resume it {_longer(evidence)}, or train anew with a lower learn.lr. Check that "
        "the observation holds what the task needs, and that the reward has the right sign.",
    )


def _against_baseline(evidence: Evidence) -> Finding | None:
    """Finds best weights that clearly lose to `eval.baseline` on the same episodes."""
    score = evidence.standing
    if not (score and score.baseline and score.against_baseline and evidence.can_be_judged):
        return None
    if (gain := score.against_baseline).verdict != "worse":
        return None
    broken = over_limits(score.baseline.info, evidence.config.eval.limits)
    return Finding(
        code="worse_than_baseline",
        message=f"The best policy {verdict_against('the baseline', gain)}. On the same "
        f"{score.episodes:,} episodes it returns {number(score.return_mean)} and the baseline "
        f"{number(score.baseline.return_mean)}, and it is ahead in {gain.wins:,} of them."
        + (broken and f" But with the baseline, {broken}."),
        remedy=f"Keep the baseline for now. Resume the run {_longer(evidence)}, or search for "
        "better settings, above all agent.gamma, with `replayflow sweep`.",
    )


def _baseline_failed(evidence: Evidence) -> Finding | None:
    if not evidence.baseline_error:
        return None
    return Finding(
        code="baseline_failed",
        message=f"The run went on without its baseline. {evidence.baseline_error}",
        remedy="Mend it, and then hold the run against it with `replayflow compare`. "
        f"`replayflow logs {evidence.record.name}` has the whole error.",
    )


def _breaks_limits(evidence: Evidence) -> Finding | None:
    """Finds best weights that break `eval.limits`, as they do only if all others did."""
    score, limits = evidence.standing, evidence.config.eval.limits
    if not (score and score.episodes and (evidence.can_be_judged or evidence.last.ended)):
        return None
    if not (broken := over_limits(score.info, limits)):
        return None
    return Finding(
        code="breaks_limits",
        message=f"No weights were found that keep eval.limits. With the best, {broken}.",
        remedy="A limit only chooses among the weights, and does not steer learning. Train with a "
        f"larger penalty for it in the reward, or resume the run {_longer(evidence)}.",
    )


def _longer(evidence: Evidence) -> str:
    """How to resume a run for longer. --steps would make an offline one wait for collectors."""
    collects = evidence.record.source.collects
    return "with more --steps" if collects else "with a higher --set learner_steps"


def _collapsed(evidence: Evidence) -> Finding | None:
    """Finds a policy that has beaten random actions, and has since fallen back to them."""
    best, random = evidence.best, evidence.random_score
    recent = evidence.evaluations[-_COLLAPSE_EVALUATIONS:]
    if not (best and random) or len(recent) < _COLLAPSE_EVALUATIONS:
        return None
    halfway = ((best.return_mean or 0) + (random.return_mean or 0)) / 2
    if not evidence.can_be_judged or any((one.return_mean or 0) >= halfway for one in recent):
        return None
    # They have all played the same episodes, which therefore count only once.
    lately = pooled(recent).model_copy(update={"episodes": max(recent[-1].episodes, 2)})
    if (
        evidence.against_random(best) != "better"
        or evidence.against_random(lately) not in ("worse", "alike")
        or difference_bounds(best, lately, _COLLAPSE_CONFIDENCE)[0] <= 0
    ):
        return None
    return Finding(
        code="collapsed",
        message=f"The best policy returns {number(best.return_mean)}, but the last "
        f"{len(recent)} evaluations were no better than random actions "
        f"({number(random.return_mean)}). The best weights are kept.",
        remedy="Lower learn.lr or learn.samples_per_insert, or raise replay.capacity.",
    )


def _waits_for_simulator(evidence: Evidence) -> Finding | None:
    """Finds a learner that is mostly idle because the simulator is slow."""
    collector, learner = (evidence.last.time_shares.get(role) for role in ("collector", "learner"))
    if not (collector and learner and evidence.last.learner_steps):
        return None
    # The collector's waiting is left out, since the roles of a local run wait for their turns.
    simulator, working = collector["simulator"], 1 - collector["waiting"]
    if simulator < 0.8 * working or simulator < 10 * (1 - learner["waiting"]):
        return None
    settings = evidence.config
    if settings.env.exclusive != "machine":
        without = "Train without --local, and give" if evidence.record.local else "Give"
        more = f"{without} --collectors one for each idle core"
    elif evidence.record.local:
        more = "Train without --local, and add collectors on other machines"
    else:
        more = f"Add collectors on other machines with `replayflow collect {evidence.record.name}`"
    return Finding(
        code="waits_for_simulator",
        message=f"The learner waits {learner['waiting']:.0%} of the time, and a collector spends "
        f"{simulator / working:.0%} of its work in the simulator.",
        remedy=f"{more}, or learn more from each step by raising learn.samples_per_insert.",
    )


_CHECKS: Sequence[Callable[[Evidence], Finding | None]] = (
    _crashed,
    _dropped_rows,
    _baseline_failed,
    _no_updates,
    _obs_scale,
    _no_reward,
    no_variation,
    _no_episode_ends,
    _values_diverged,
    _action_saturated,
    _against_random,
    _against_baseline,
    not_safe_to_try,
    _breaks_limits,
    _collapsed,
    _waits_for_simulator,
)
