"""Decides who plays each of an actor's episodes, in a run whose new weights are tried live."""

import secrets
import time
from typing import Any, Literal

import numpy as np

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.roles.collect.step_reader import Info
from replayflow.pipeline.roles.users_policy import UsersPolicy
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.gate import BASELINE, LiveEpisode, Offers
from replayflow.pipeline.spaces.masks import allowed_indices
from replayflow.pipeline.spaces.spaces import Observations, Spaces

Player = Literal["baseline", "passed", "trial"]

_SEAT = (0, None)


class Casting:
    """Gives an episode to the weights on trial, to those that have passed, or to the user's rule.

    An episode keeps its player to the end, so that its return is that player's alone.
    """

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._spaces, baseline = spaces, config.eval.baseline
        self._rule = UsersPolicy(baseline) if baseline and config.env.external else None
        self._owed_trials = 0.0
        self._ended: dict[str, LiveEpisode] = {}
        self._version = BASELINE
        self.player: Player | None = None
        """Who plays the present episode, or None if the run holds no trials."""

    def begin(self, offers: Offers | None, trial_share: float) -> Weights | None:
        """Chooses the player of a new episode, and returns its weights if it has any."""
        if offers is None:
            self.player = None
            return None
        self._owed_trials = min(self._owed_trials + trial_share, 1 + trial_share)
        is_trial = offers.trial is not None and self._owed_trials >= 1 - 1e-9
        self._owed_trials -= is_trial
        weights = offers.trial if is_trial else offers.passed
        self._version = weights.version if weights else BASELINE
        self.player = "trial" if is_trial else "passed" if weights else "baseline"
        if self._rule and not weights:
            self._rule.begin([_SEAT])
        return weights

    def rules_action(self, given: Any, info: Info, obs: Observations) -> Any:
        """The rule's action as a batch, for the observation that the user has `given`."""
        assert self._rule is not None
        actions = self._spaces.actions
        named = self._rule.act([_SEAT], [(given, dict(info or {}))], actions)
        named = {part.name: named[part.name].clip(*part.bounds()) for part in actions.parts}
        legal = self._spaces.legal(obs, np)
        if legal is not None and not allowed_indices(actions, legal, actions.to_agent(named)).all():
            raise InputError(f"{self._rule.reference} chose an action that the mask forbids.")
        return actions.nest(named)

    def end(self, episode: Episode) -> None:
        """Notes how the present episode has gone for its player."""
        if self.player is not None:
            ended = LiveEpisode(self._version, episode.total_reward, time.time())
            self._ended[secrets.token_hex(8)] = ended

    def take(self) -> dict[str, LiveEpisode]:
        """The episodes that have ended since the last call, each under a random id."""
        ended, self._ended = self._ended, {}
        return ended
