"""The pool of opponents behind `env.others=self` (Bansal et al. 2018).

A policy that meets only its latest self can go round in circles, and forget how to beat what it
once was. The pool is the run's snapshots, so all collectors share it, and it survives a resume.
"""

import numpy as np

from replayflow.pipeline.envs.worlds.lineup import Lineup
from replayflow.pipeline.envs.worlds.others import Others
from replayflow.pipeline.model.backends import build_model
from replayflow.pipeline.roles.evaluate.others import TrainedOthers
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.run import Run

_BLOCKS_PER_DRAW = 16


class OpponentPool:
    """A collector's opponent, which it draws anew from the run's snapshots every few blocks.

    An episode that is under way keeps the opponent that it began with.
    """

    def __init__(self, run: Run, rng: np.random.Generator) -> None:
        self._run, self._rng, self._blocks = run, rng, 0
        self._draw()

    def others(self, lineup: Lineup) -> Others:
        """Makes the others that play the pool's weights."""
        return TrainedOthers(lambda shown: (self._opponent, self._opponent.spaces))

    def count_block(self) -> None:
        """Notes that a block is about to be collected."""
        self._blocks += 1
        if self._blocks % _BLOCKS_PER_DRAW == 0:
            self._draw()

    def _draw(self) -> None:
        """Draws a snapshot uniformly. Until there is one, the newest weights stand in."""
        run = self._run
        steps = sorted(checkpoints.snapshot_versions(run))
        weights = (
            checkpoints.nearest_snapshot(run, int(self._rng.choice(steps)))
            if steps
            else checkpoints.newest_weights(run)
        )
        opponent = build_model(run.config, run.record.spaces)
        if weights is not None:
            opponent.load_weights(weights.data)
        self._opponent = opponent
