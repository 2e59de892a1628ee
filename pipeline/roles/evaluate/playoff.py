"""Chooses the best of several sets of weights by racing them on common episodes.

The race goes in stages, each as long as all before it. After a stage, an entrant leaves if it is
clearly behind the leader (Maron and Moore 1993). So little is played where the noise is small.
Where the budget binds first, the worse half leaves too, as in successive halving (Karnin et al.
2013).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress.intervals import mean_bounds
from replayflow.pipeline.progress.scores import Limits, gains_over, merit, score_of, sums_of

Play = Callable[[Sequence[str], range], Sequence[Sequence[Episode]]]
"""Has the named entrants play the same episodes, and returns those of each. It returns fewer than
there are seeds if time has run out."""

_SHORTEST_STAGE = 4


class PlayOff:
    """One race. Its entrants are ranked by all that they have played, before it and in it."""

    def __init__(self, entrants: Mapping[str, Sequence[Episode]], limits: Limits) -> None:
        """`entrants` has the same earlier episodes of each. Of equals, the first one wins."""
        self.episodes = {name: list(episodes) for name, episodes in entrants.items()}
        self._limits, self._earlier = limits, min(map(len, entrants.values()))

    def run(self, play: Play, seeds: range, budget_steps: float) -> list[str]:
        """Plays `seeds` for up to about `budget_steps`, and returns the entrants, best first.

        Episodes differ in length, so a stage may take more steps than were planned for it.
        """
        running, out, played = self._ranked(list(self.episodes)), list[str](), 0
        while len(running) > 1 and played < len(seeds):
            steps_each = sum(fmean(one.length for one in self.episodes[name]) for name in running)
            affordable = int(budget_steps / math.ceil(math.log2(len(running))) / steps_each)
            if affordable < _SHORTEST_STAGE:
                out.append(running.pop())
                continue
            stage = seeds[played : played + min(played or 2 * self._earlier, affordable)]
            for name, episodes in zip(running, latest := play(running, stage), strict=True):
                self.episodes[name] += episodes
                budget_steps -= sum(episode.length for episode in episodes)
            played += len(stage)
            leader, *others = ranked = self._ranked(running)
            if len(latest[0]) < len(stage):
                return [*ranked, *reversed(out)]
            running = [leader, *(name for name in others if not self._is_beaten(name, leader))]
            if len(stage) == affordable:
                del running[math.ceil(len(ranked) / 2) :]
            out += reversed([name for name in others if name not in running])
        return [*running, *reversed(out)]

    def _ranked(self, names: Sequence[str]) -> list[str]:
        merits = {name: merit(score_of(self.episodes[name]), self._limits) for name in names}
        listed = [name for name in self.episodes if name in merits]
        return sorted(listed, key=merits.__getitem__, reverse=True)

    def _is_beaten(self, name: str, leader: str) -> bool:
        """Whether the race's own episodes show that an entrant cannot win.

        The earlier episodes are left out, since the entrants were picked for their luck in them.
        An entrant that returns less may still win while the leader may be breaking a limit.
        """
        own, leaders = (self.episodes[one][self._earlier :] for one in (name, leader))
        limits = self._limits.items()
        if any(not mean_bounds(sums_of(own, key))[0] <= limit for key, limit in limits):
            return True
        is_safe = all(mean_bounds(sums_of(leaders, key))[1] <= limit for key, limit in limits)
        return is_safe and mean_bounds(gains_over(own, leaders))[1] <= 0
