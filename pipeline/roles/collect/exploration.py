"""The ladder of exploration, and the warm-up before it.

A run warms up with uniformly random actions. From then on each instance has its own rung on a
ladder of epsilons or scales of noise. `holding.py` has the exploration that lasts several steps.
"""

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import Config, Schedule

GENTLE_EPSILON, GENTLE_NOISE = 0.02, 0.05
"""How an actor explores behind a gate, where the ladder would undo what the gate protects."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def is_warming_up(config: Config, collected: int) -> bool:
    """Whether a run with `collected` rows still acts at random. One with `--from` never does."""
    return collected < config.learn.start_rows and not config.from_run


def epsilon_ladder(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """Epsilon falls from 0.4 at place 0 to 0.4^8 at place 1 (Horgan et al. 2018, section 4.1)."""
    return 0.4 ** (1 + 7 * places)


def noise_ladder(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """The noise falls from 0.5 at place 0 to 0.05 at place 1, in half-widths of the range."""
    return 0.5 * 0.1**places


def ladder_places(collector: int, collectors: int, num_envs: int) -> NDArray[np.float64]:
    """Returns the places on the ladder, from 0 to 1, of one collector's instances.

    Instance i of all N has the place i / (N - 1). The collectors' instances interleave, so each
    collector spans the ladder and a slow one leaves no gap. A collector that joins beyond the
    planned `collectors` gets places between the others'.
    """
    own = np.arange(num_envs)
    if collector >= collectors:
        return (own + (collector + 1) * _GOLDEN_RATIO % 1) / num_envs
    return (own * collectors + collector) / max(collectors * num_envs - 1, 1)


def exploration(
    config: Config, discrete: bool, collector: int, num_envs: int, env_steps: int
) -> NDArray[np.float32]:
    """Returns each instance's epsilon, or scale of noise, once the run has taken `env_steps`."""
    chosen = config.collect.exploration
    if chosen is None:
        places = ladder_places(collector, config.collect.collectors, num_envs)
        return (epsilon_ladder if discrete else noise_ladder)(places).astype(np.float32)
    if isinstance(chosen, Schedule):
        chosen = chosen.at(env_steps, config.steps)
    elif isinstance(chosen, tuple):
        chosen = chosen[collector % len(chosen)]
    return np.full(num_envs, chosen, np.float32)
