"""The findings about a run that has no simulator to vouch for its policy."""

import numpy as np

from replayflow.pipeline.progress.events import Finding
from replayflow.pipeline.progress.numbers import number
from replayflow.pipeline.progress.verdicts import LEAST_COVERAGE, estimate_lines
from replayflow.pipeline.runs.diagnosis.evidence import Evidence
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.variation import ADVISED_VARIATION, LEAST_VARIATION
from replayflow.pipeline.spaces.actions import ContinuousPart


def no_variation(evidence: Evidence) -> Finding | None:
    """Finds recorded actions that follow from the observation, and so show no alternative."""
    variation, record = evidence.variation, evidence.record
    if variation is None or record.source.collects or not variation.is_too_small:
        return None
    if variation.continuous:
        elements = zip(_continuous_elements(record), variation.continuous, strict=True)
        still = [(name, half, own) for (name, half), own in elements if own < LEAST_VARIATION]
        seen = " and ".join(
            f"{name} varies by only {number(own * half)}" for name, half, own in still
        )
        dither = " and ".join(f"{number(ADVISED_VARIATION * h)} on {name}" for name, h, _ in still)
        advice = f"new random noise at each step, with a standard deviation of {dither}, or more"
    else:
        seen = f"only {max(variation.discrete):.1%} of the choices are not the usual one"
        advice = f"a random choice in {ADVISED_VARIATION:.0%} of the steps, or more"
    return Finding(
        code="no_variation",
        message=f"For the same observation, {seen}. Such data cannot show what another action "
        "would do, so the policy is a copy of the recorded behaviour.",
        remedy=f"Record with dither, as far as the plant allows: {advice}.",
    )


def not_safe_to_try(evidence: Evidence) -> Finding | None:
    """Finds a policy that held-out or live episodes show to be worse, or cannot speak for."""
    if evidence.keeps_baseline and evidence.last.ended:
        return Finding(
            code="not_safe_to_try",
            message="No weights have beaten the baseline in the actors' episodes.",
            remedy="Keep the baseline, or resume the run with more --steps. "
            f"`replayflow logs {evidence.record.name}` has the outcome of each trial.",
        )
    found = evidence.last.result and evidence.last.result.estimate
    if not found or (found.verdict != "worse" and found.coverage >= LEAST_COVERAGE):
        return None
    return Finding(
        code="not_safe_to_try",
        message=estimate_lines(found)[1],
        remedy="Keep the present controller. Train anew with a higher agent.imitation, or on more "
        "episodes, and check that the observation has all that the controller goes by, "
        "such as a PID's integral term.",
    )


def _continuous_elements(record: Record) -> list[tuple[str, float]]:
    """The name of each continuous element of the action, and the half-width of its range."""
    columns, elements = iter(record.config.data.action), []
    for part in record.spaces.actions.parts:
        low, high = (bound.ravel().astype(np.float64) for bound in part.bounds())
        for at, half in enumerate((high - low) / 2):
            name = next(columns, f"{part.name}[{at}]" if part.width > 1 else part.name)
            elements += [(name, float(half))] if isinstance(part, ContinuousPart) else []
    return elements
