"""How much each environment instance explores."""

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import Schedule
from replayflow.pipeline.config.settings import CollectSettings

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def epsilon_ladder(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """From 0.4 at place 0 down to 0.4^8 at place 1 (Horgan et al. 2018, section 4.1)."""
    return 0.4 ** (1 + 7 * places)


def noise_ladder(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """From 0.5 at place 0 down to 0.05 at place 1, in half-widths of the action range."""
    return 0.5 * 0.1**places


def ladder_places(collector: int, collectors: int, num_envs: int) -> NDArray[np.float64]:
    """i / (N - 1) for this collector's share of all N instances.

    The shares interleave, so each collector spans the ladder and a slow one leaves no gap. One
    that joins later gets places between the others'.
    """
    own = np.arange(num_envs)
    if collector >= collectors:
        return (own + (collector + 1) * _GOLDEN_RATIO % 1) / num_envs
    return (own * collectors + collector) / max(collectors * num_envs - 1, 1)


def exploration(
    settings: CollectSettings, discrete: bool, collector: int, num_envs: int, env_steps: int
) -> NDArray[np.float32]:
    """Each instance's epsilon, or scale of noise, once the run has taken `env_steps`."""
    chosen = settings.exploration
    if chosen is None:
        places = ladder_places(collector, settings.collectors, num_envs)
        return (epsilon_ladder if discrete else noise_ladder)(places).astype(np.float32)
    if isinstance(chosen, Schedule):
        chosen = chosen.at(env_steps)
    elif isinstance(chosen, tuple):
        chosen = chosen[collector % len(chosen)]
    return np.full(num_envs, chosen, np.float32)
