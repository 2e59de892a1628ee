"""Lets a program in any language be an `Actor`, through the JSON lines of `exec:COMMAND`.

Each of the program's lines gets one line in answer. So a program that replayflow can step can as
well start `replayflow actor` itself, and speak first.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from replayflow.pipeline.envs.foreign import messages
from replayflow.pipeline.envs.foreign.messages import Message
from replayflow.pipeline.errors import InputError, RunFailedError
from replayflow.pipeline.roles.collect.actor import Actor
from replayflow.pipeline.spaces.spaces import Spaces

_KEYS = (*messages.SPACE_KEYS, *messages.ANSWER_KEYS, "taken")


def converse(actor: Actor, lines: Iterable[bytes], output: int) -> None:
    """Answers `lines` on the descriptor `output`, until they end or the run is over.

    An episode that is under way is played to its end, since a machine may depend on the actions.
    """
    conversation = _Conversation(actor)
    with suppress(BrokenPipeError), os.fdopen(os.dup(output), "wb") as answers:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                answer = conversation.answer(messages.read_message(line, _KEYS))
            except InputError as fault:
                form = messages.STEP_FORM if conversation.is_playing else messages.RESET_FORM
                form = messages.SPACES_FORM if b"_space" in line else form
                raise messages.refusal(line, f"In line {number}", form, fault) from None
            if not conversation.is_playing and actor.over:
                break
            answers.write(answer)
            answers.flush()
    if actor.error is not None:
        raise RunFailedError(actor.error)


class _Conversation:
    """Turns each message into a call of the actor."""

    def __init__(self, actor: Actor) -> None:
        self._actor, self._record = actor, actor.record
        self._rng = np.random.default_rng()
        self.is_playing = False

    def answer(self, message: Message) -> bytes:
        """Returns the next action, or asks for a reset if no episode is under way."""
        if message.keys() & messages.SPACE_KEYS:
            self._require_same(Spaces.of(*messages.read_spaces(message), self._record.config.env))
            return self._reset()
        given = messages.read_answer(message, self._record.spaces.observed)
        obs, reward, terminated, truncated, info = given
        if reward is None and (terminated or truncated or "reward" in message):
            raise InputError('It has no "reward", or that is null.')
        if (terminated or truncated) and not self.is_playing:  # A game may repeat its last frame.
            return self._reset()
        if reward is None or not self.is_playing:
            self.is_playing = True
            return messages.write_request("step", self._actor.begin(obs, info=info))
        if terminated or truncated:
            self._actor.end(obs, reward, terminated, info=info, taken=message.get("taken"))
            return self._reset()
        action = self._actor.step(obs, reward, info=info, taken=message.get("taken"))
        return messages.write_request("step", action)

    def _reset(self) -> bytes:
        self.is_playing = False
        return messages.write_request("reset", self._rng.integers(messages.SEEDS))

    def _require_same(self, declared: Spaces) -> None:
        ours = self._record.spaces.without_info_mask()
        ours.require(declared, f"the run {self._record.name!r}")
