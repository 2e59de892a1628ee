"""Plays several policies on the same episodes, and holds each against the first."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

import psutil

from replayflow.pipeline.config.objects import MEMORY_PREFIX
from replayflow.pipeline.envs.check.checks import blaming
from replayflow.pipeline.envs.seeding import Stream, derive_seed, episode_seeds
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.envs.worlds.others import OthersFactory
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.progress.events import Difference, Interval
from replayflow.pipeline.progress.scores import (
    Score,
    difference_of,
    info_names,
    keeps_limits,
    returns_of,
    score_of,
)
from replayflow.pipeline.roles.evaluate.arena import Arena, play_rounds
from replayflow.pipeline.roles.evaluate.conditions import other_conditions
from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy
from replayflow.pipeline.roles.evaluate.playing import cut_off_note
from replayflow.pipeline.roles.evaluate.seed_check import Seeding, seeding_of
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.services.cores import usable_cores
from replayflow.pipeline.usercode.loading import may_be_changed
from replayflow.pipeline.usercode.policy_names import policy_kind

_IGNORES_SEEDS = (
    "The simulator ignores its seeds: the same seed and actions gave another episode. So the "
    "policies have not met the same episodes, and pairing gains nothing. The intervals still hold, "
    "but they are wider than they need be. Draw all that is random from self.np_random."
)
_ONE_EPISODE = (
    "The simulator gives the same episode whatever the seed, so more episodes add nothing, and the "
    "verdicts hold for that one alone."
)
_SAME_GAMES = (
    "Each side has had the same result and length in all of its games. If neither the game nor the "
    "players draw random numbers, those are one game, and the intervals mean nothing."
)
_MOST_SIDES, _LEAST_REPEATS = 8, 4


class Compared(Score):
    """One policy's score in a comparison.

    The fields from `difference` to `episodes_needed` compare it with the first policy, and are None
    for that one.
    """

    policy: str
    """The policy's name."""
    difference: float | None = None
    """Its mean return less the first policy's."""
    difference_ci: Interval | None = None
    """The 95% confidence interval of `difference`."""
    wins: int | None = None
    """The number of episodes in which it returned more than the first policy."""
    losses: int | None = None
    """The number of episodes in which it returned less."""
    verdict: Literal["better", "worse", "unknown"] | None = None
    """How it compares with the first policy. It is `unknown` if the interval includes 0."""
    episodes_needed: int | None = None
    """If the verdict is unknown, about how many episodes would show a difference of this size."""
    keeps_limits: bool | None = None
    """Whether it keeps `eval.limits`. It is None without any."""

    def against_first(self) -> Difference | None:
        """Returns the comparison with the first policy as a `Difference`, or None for that one."""
        return None if self.verdict is None else Difference.model_validate(dict(self))


class Comparison(NamedTuple):
    """All that a comparison has found."""

    record: Record
    """Its settings have the environment and the limits."""
    seeds: range
    policies: list[Compared]
    episodes: list[list[Episode]]
    """For each policy, the episode of each seed."""
    notes: list[str]
    """What to know before trusting it. Each has been given as a warning too."""


def compare(
    record: Record,
    policies: Sequence[NamedPolicy],
    others: OthersFactory,
    episodes: int,
    seed: int,
    meter: Callable[[str, int, int], None] = lambda *_: None,
) -> Comparison:
    """Has each of `policies` play the same `episodes` in the environment of `record`.

    These are the episodes that `evaluate` plays for that `seed`. If the environment has agents
    that do not learn, `others` play those against every policy. `meter` is told the progress.
    """
    if len(policies) < 2 or episodes < 1:
        raise InputError("A comparison needs an episode and two policies. One may be `random`.")
    record.find_users_code()
    with blaming("a trial of the simulator's seeds"):
        seeding = seeding_of(record)
    seeds, done, total = episode_seeds(episodes, seed, Stream.EVALUATE), 0, episodes * len(policies)

    def on_round(count: int) -> None:
        nonlocal done
        meter("Playing", done := done + count, total)

    making_seed = derive_seed(seed, Stream.EVALUATE)
    with closing(Arena(record, policies, others, episodes, making_seed)) as arena:
        arena.try_out()
        on_round(0)
        rounds = arena.rounds(seeds)
        played = play_rounds(arena, rounds, _helpers(record, policies, seeding), on_round)
    each = [
        [episode for one in rounds if one[0] == index for episode in played[one]]
        for index in range(len(policies))
    ]
    lines = [
        _compared(policy.name, own, each[0] if own is not each[0] else None, record)
        for policy, own in zip(policies, each, strict=True)
    ]
    for note in (notes := _notes(record, policies, each, seeding)):
        warnings.warn(note, stacklevel=2)
    return Comparison(record, seeds, lines, each, notes)


def _compared(
    name: str, episodes: Sequence[Episode], first: Sequence[Episode] | None, record: Record
) -> Compared:
    score, gain = score_of(episodes), {} if first is None else dict(difference_of(episodes, first))
    keeps = keeps_limits(score, record.config.eval.limits)
    return Compared(policy=name, keeps_limits=keeps, **dict(score), **gain)


def _helpers(record: Record, policies: Sequence[NamedPolicy], seeding: Seeding) -> int:
    """How many further processes may play. There are none if they might play something else.

    That is so for code that only this process has, or that a script may have changed. And each
    process of a simulator that ignores its seeds might go through the same episodes.
    """
    code = [policy.name for policy in policies if policy_kind(policy.name) == "rule"]
    code += [one for policy in policies if policy.record for one in policy.record.references]
    code += record.references
    if (
        record.config.env.exclusive == "machine"
        or seeding is Seeding.IGNORED
        or any(reference.startswith(MEMORY_PREFIX) for reference in code)
        or may_be_changed(code, record.files)
    ):
        return 0
    room = psutil.virtual_memory().available // (2 * psutil.Process().memory_info().rss)
    return min(usable_cores() - 1, room)


def _notes(
    record: Record,
    policies: Sequence[NamedPolicy],
    each: Sequence[Sequence[Episode]],
    seeding: Seeding,
) -> list[str]:
    notes = [_IGNORES_SEEDS] if seeding is Seeding.IGNORED else []
    steady = [own for policy, own in zip(policies, each, strict=True) if policy.name != "random"]
    if seeding is Seeding.NEEDLESS and all(len(set(returns_of(own))) == 1 for own in steady):
        notes.append(_ONE_EPISODE)
    elif record.config.env.game and steady and all(map(_repeats_by_side, steady)):
        notes.append(_SAME_GAMES)
    first = next((policy.record for policy in policies if policy.record), None)
    for policy, own in zip(policies, each, strict=True):
        if note := cut_off_note(own):
            notes.append(f"{policy.name}: {note}")
        if policy.record and first:
            configs = (one.for_evaluation().config for one in (first, policy.record))
            if keys := other_conditions(*configs):
                notes.append(
                    f"{policy.name} has another {' and '.join(keys)} than {first.name}, but all "
                    "policies have played in one environment."
                )
    seen = {name for own in each for name in info_names(own)}
    for name in sorted(record.config.eval.limits.keys() - seen):
        notes.append(f"No step's info has had the number {name!r}, which eval.limits names.")
    return notes


def _repeats_by_side(episodes: Sequence[Episode]) -> bool:
    """Whether a game's episodes, which go through the sides in turn, repeat with each round."""
    games = [(one.total_reward, one.length) for one in episodes]
    most = min(_MOST_SIDES, len(games) // _LEAST_REPEATS)
    return any(games[sides:] == games[:-sides] for sides in range(1, most + 1))
