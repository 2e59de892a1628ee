"""Decides which agents of a world learn, and reads any agent's time step as a policy takes it."""

from collections.abc import Iterable

import numpy as np

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.worlds.world import Agent, Roster, TimeStep
from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.spaces.masks import INFO_MASK
from replayflow.pipeline.spaces.spaces import Observations, Spaces


class Lineup:
    """The agents of an environment, under a run's settings."""

    def __init__(self, roster: Roster, settings: EnvSettings) -> None:
        """Refuses an unknown name in `env.agents`, and learning agents whose spaces differ."""
        self.roster, self.settings, self.agents = roster, settings, list(roster.spaces)
        self._spaces: dict[Agent, Spaces] = {}
        names, wanted = list(map(str, self.agents)), set(map(str, settings.agents))
        for name in wanted.difference(names):
            raise InputError(
                f"env.agents: the environment has no agent {name!r}.{suggestion(name, names)} "
                f"Its agents are: {', '.join(names)}."
            )
        self.learners = [agent for agent in self.agents if not wanted or str(agent) in wanted]
        """The agents that the run's policy may play."""
        if len(groups := self.groups(self.learners)) > 1:
            raise InputError(self._describe(groups))

    def groups(self, agents: Iterable[Agent]) -> list[list[Agent]]:
        """Sorts `agents` into groups, each of which has the same spaces."""
        spaces, groups = self.roster.spaces, list[list[Agent]]()
        for agent in agents:
            if group := next((one for one in groups if spaces[one[0]] == spaces[agent]), None):
                group.append(agent)
            else:
                groups.append([agent])
        return groups

    def spaces_of(self, shown: TimeStep) -> Spaces:
        """The spaces of the agent that is `shown` a time step, as its first has shown them.

        The run's settings apply only to an agent that has the learning agents' spaces.
        """
        if shown.agent not in self._spaces:
            is_alike = self.roster.spaces[shown.agent] == self.roster.spaces[self.learners[0]]
            settings = self.settings if is_alike else EnvSettings()
            self._spaces[shown.agent] = self.spaces_under(settings, shown)
        return self._spaces[shown.agent]

    def spaces_under(self, settings: EnvSettings, shown: TimeStep) -> Spaces:
        """That agent's spaces under other `settings`, such as those of a run that plays it."""
        spaces = Spaces.of(*self.roster.spaces[shown.agent], settings)
        return spaces.with_info_mask() if spaces.lacks_mask_in(shown.info) else spaces

    def _describe(self, groups: list[list[Agent]]) -> str:
        lines = [
            "  {}: observation {}, action {}".format(_listed(one), *self.roster.spaces[one[0]])
            for one in groups
        ]
        return "\n".join(
            [
                "The agents that learn share one policy, but these groups have different spaces:",
                *lines,
                f"Choose one group, as in --set 'env.agents=[{_listed(max(groups, key=len))}]', "
                "and give the policy of the rest as env.others, such as `random` or file.py:rule.",
            ]
        )


def flat_observation(spaces: Spaces, shown: TimeStep) -> Observations:
    """The observation in a time step, with its mask, as a checked batch of one."""
    where = f"the agent {shown.agent!r}"
    obs = {name: values[None] for name, values in spaces.flatten(shown.obs, None, where).items()}
    if spaces.mask == INFO_MASK:
        what, given = f"{where}: info[{INFO_MASK!r}]", shown.info.get(INFO_MASK)
        if given is not None:
            obs[INFO_MASK] = spaces.read_mask(given, obs, 0, what)[None]
        elif shown.has_ended:
            obs[INFO_MASK] = np.ones((1, sum(spaces.actions.choices)), bool)
        else:
            raise InputError(f"{what} is missing.")
    return obs


def _listed(agents: list[Agent]) -> str:
    return ", ".join(map(str, agents))
