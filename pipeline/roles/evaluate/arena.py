"""Plays the rounds of a comparison, in this process and in helpers on the machine's other cores."""

import queue
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from replayflow.pipeline.envs.check.checks import blaming, time_limit
from replayflow.pipeline.envs.make.host import Host
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.envs.worlds.others import OthersFactory
from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.roles.evaluate.rules import Rule
from replayflow.pipeline.runs.record import Record

Round = tuple[int, range]
"""The index of a policy, and the seeds that it plays side by side."""

_ALONE_SECONDS = 0.5
"""A comparison that is over by then starts no helper."""


class Arena:
    """One process's instances of the environment, with a controller for each policy."""

    def __init__(
        self,
        record: Record,
        policies: Sequence[NamedPolicy],
        others: OthersFactory,
        instances: int,
        seed: int,
    ) -> None:
        """It makes at most so many `instances`. What is drawn meanwhile comes from `seed`."""
        self.arguments = record, policies, others, instances, seed
        watchdog = partial(time_limit, record.config.collect.step_timeout_seconds)
        with own_globals(seed):
            self._controllers = [policy.controller(record.spaces) for policy in policies]
        with own_globals(seed), blaming("making the environment"):
            self._player = Player(record, instances, watchdog, others=others)
            self._player.instances()

    def try_out(self) -> None:
        """Refuses a rule that cannot play, before any has played for long."""
        for policy, controller in zip(self.arguments[1], self._controllers, strict=True):
            if isinstance(controller, Rule):
                with blaming(f"playing {policy.name}"):
                    controller.try_out(self._player)

    def rounds(self, seeds: range) -> list[Round]:
        """Returns the rounds in which each policy plays `seeds`."""
        indices = range(len(self._controllers))
        return [(index, own) for own in self._player.rounds(seeds) for index in indices]

    def play(self, index: int, seeds: range) -> list[Episode]:
        """Plays one round."""
        with blaming(f"playing {self.arguments[1][index].name}"), _one_thread():
            return self._player.play(self._controllers[index], seeds)

    def close(self) -> None:
        self._player.close()


@dataclass
class _Work:
    """The rounds that wait, and what has come of the others. Threads share it."""

    waiting: queue.SimpleQueue[Round] = field(default_factory=queue.SimpleQueue)
    done: queue.SimpleQueue[tuple[Round, list[Episode]] | Exception] = field(
        default_factory=queue.SimpleQueue
    )
    is_over: threading.Event = field(default_factory=threading.Event)

    def take(self) -> Iterator[Round]:
        """Yields the rounds that nobody else has taken."""
        while not self.is_over.is_set():
            try:
                yield self.waiting.get_nowait()
            except queue.Empty:
                return


def play_rounds(
    arena: Arena, rounds: Sequence[Round], helpers: int, on_round: Callable[[int], None]
) -> dict[Round, list[Episode]]:
    """Plays `rounds` in `arena`, and in up to so many `helpers` that have an arena like it.

    A round goes the same wherever it is played. `on_round` is told each one's number of episodes.
    """
    work, played = _Work(), dict[Round, list[Episode]]()
    for one in rounds:
        work.waiting.put(one)

    def gather(waits: bool) -> None:
        while len(played) < len(rounds) and (waits or not work.done.empty()):
            if isinstance(outcome := work.done.get(), Exception):
                raise outcome
            played[outcome[0]] = outcome[1]
            on_round(len(outcome[1]))

    with ExitStack() as stack:
        for number in range(helpers):
            thread = threading.Thread(target=_help, args=(arena, work, number), daemon=True)
            thread.start()
            stack.callback(thread.join)
        stack.callback(work.is_over.set)
        for one in work.take():
            work.done.put((one, arena.play(*one)))
            gather(waits=False)
        gather(waits=True)
    return played


def _help(arena: Arena, work: _Work, number: int) -> None:
    """Starts a helper's process if enough rounds still wait, and hands it one after another."""
    if work.is_over.wait(_ALONE_SECONDS) or work.waiting.qsize() <= number:
        return
    host = Host(_quiet_arena, *arena.arguments)

    def answer() -> list[Episode]:
        while not host.has_answer(0.05):
            if work.is_over.is_set():
                raise InterruptedError  # Nobody waits for it any more.
        with blaming("a helper's process"):
            return list(host.receive() or ())

    try:
        answer()
        for one in work.take():
            host.send(Arena.play, *one)
            work.done.put((one, answer()))
        host.close()
    except Exception as error:
        work.done.put(error)
        host.close(seconds=0)


def _quiet_arena(record: Record, *rest: Any) -> Arena:
    """A helper's arena. The first process has shown the warnings that making it gives."""
    with warnings.catch_warnings(action="ignore"):
        record.find_users_code()
        return Arena(record, *rest)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Holds numpy and torch to one thread, so that no result depends on the number of cores."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if (torch := sys.modules.get("torch")) is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield
