"""The environment `exec:COMMAND`: a program that speaks JSON lines."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium

from replayflow.pipeline.envs.foreign import messages
from replayflow.pipeline.envs.foreign.program import Program
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import parts_of


class ProgramEnv(gymnasium.Env[Any, Any]):
    """One instance of a simulator that is a program, in a process of its own."""

    def __init__(self, words: Sequence[str], timeout_seconds: float) -> None:
        """Starts the program in the working folder, and waits for its spaces."""
        self._program, self._owes_answer = Program(words, timeout_seconds), False
        with ExitStack() as on_error:
            on_error.callback(self.close)
            line = self._program.receive()
            try:
                declared = messages.read_message(line, messages.SPACE_KEYS)
                self.observation_space, self.action_space = messages.read_spaces(declared)
            except InputError as fault:
                raise messages.refusal(line, "At its start", messages.SPACES_FORM, fault) from None
            self._parts = list(parts_of(self.observation_space))
            on_error.pop_all()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begins an episode. Without a `seed`, it draws the one that the program gets."""
        super().reset(seed=seed)
        if self._owes_answer:  # A step was begun, and another instance failed in it.
            self._program.receive()
        seed = int(self.np_random.integers(messages.SEEDS)) if seed is None else seed
        self._send(messages.write_request("reset", seed % messages.SEEDS))
        answer = self._answer("reset", messages.RESET_FORM)
        return answer.obs, answer.info

    def begin_step(self, action: Any) -> None:
        """Sends `action`, so that the program works while others are sent theirs. Call `step`."""
        self._send(messages.write_request("step", action))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self._owes_answer:
            self.begin_step(action)
        return (*self._answer("step", messages.STEP_FORM),)

    def close(self) -> None:
        self._program.close()

    def _send(self, line: bytes) -> None:
        self._program.send(line)
        self._owes_answer = True

    def _answer(self, request: str, form: str) -> messages.Answer:
        line, self._owes_answer = self._program.receive(), False
        try:
            message = messages.read_message(line, messages.ANSWER_KEYS)
            answer = messages.read_answer(message, self._parts)
            if request == "step" and answer.reward is None:
                raise InputError('It has no "reward", or that is null.')
        except InputError as fault:
            raise messages.refusal(line, f'In answer to "{request}"', form, fault) from None
        return answer
