"""PettingZoo's Connect Four, with a simple player to hold a policy against.

    replayflow train examples/connect_four.py:env --steps 800000 --run four
    replayflow compare random four --set eval.opponent=examples/connect_four.py:tactician

The run learns by self-play. A player sees a board of 6 rows and 7 columns, with its own pieces in
the first plane and the other's in the second. It needs the `pettingzoo` extra, and pygame-ce.
"""

import numpy as np
from pettingzoo.classic.connect_four.connect_four import env

__all__ = ["env", "tactician"]

ROWS, COLUMNS = 6, 7


def tactician(obs):
    """Takes a win, blocks a loss, and otherwise plays at random."""
    board, legal = obs["observation"], np.flatnonzero(obs["action_mask"])
    rows = ROWS - 1 - board.sum(axis=(0, 2))
    for pieces in board.transpose(2, 0, 1).tolist():
        for column in legal:
            if completes_four(pieces, rows[column], column):
                return column
    return np.random.choice(legal)  # noqa: NPY002 (replayflow seeds this generator)


def completes_four(pieces, row, column):
    """Whether a piece at this place would make a line of four with `pieces`."""

    def run(down, right):
        r, c, count = row + down, column + right, 0
        while 0 <= r < ROWS and 0 <= c < COLUMNS and pieces[r][c]:
            r, c, count = r + down, c + right, count + 1
        return count

    return any(run(d, r) + run(-d, -r) >= 3 for d, r in ((0, 1), (1, 0), (1, 1), (1, -1)))
