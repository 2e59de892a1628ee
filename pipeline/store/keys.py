"""Names every Redis key and format version. `docs/internals/storage.md` describes them."""

import re
from dataclasses import dataclass

from replayflow.pipeline.config import limits
from replayflow.pipeline.errors import InputError

FORMAT = 8
"""The version of the format in which a run is stored. `runs/migrations.py` reads earlier ones."""
REPLAY_FORMAT = 1
"""The version of the format in which a replay is stored."""

NAMES = "replayflow:names"
"""The key of the set of all runs' and groups' names, which spares a listing from scanning."""


def check_name(name: str) -> str:
    """Returns `name`, unless it is too long or could break out of a hash tag or a folder."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_.-]+", name) and name.strip(".")):
        raise InputError(
            f"{name!r} is not a valid name. Use letters, digits, '_', '.' and '-', not dots alone."
        )
    if len(name) > limits.NAME_LENGTH:
        raise InputError(f"A name has at most {limits.NAME_LENGTH} characters; got {len(name)}.")
    return name


def check_format(name: str, found: object, newest: int) -> None:
    """Refuses data whose format is not one from 1 to `newest`, as a later release's may be."""
    if found not in range(1, newest + 1):
        raise InputError(
            f"{name!r} is stored in format {found}, and this replayflow reads up to {newest}. "
            "Upgrade replayflow to open it."
        )


class RunKeys:
    """The keys of one run, group or replay.

    They share a hash tag, so that one script may touch them all on a cluster too.
    """

    def __init__(self, name: str) -> None:
        prefix = f"replayflow:{{{check_name(name)}}}:"
        self.channel = f"replayflow:progress:{name}"
        self.run = prefix + "run"
        self.replay = prefix + "replay"
        self.demos = prefix + "demos"
        self.latest = prefix + "latest"
        self.history = prefix + "history"
        self.workers = prefix + "workers"
        self.restarts = prefix + "restarts"
        self.crashes = prefix + "crashes"
        self.episodes = prefix + "episodes"
        self.reported = prefix + "reported"
        self.evaluations = prefix + "evaluations"
        self.logs = prefix + "logs"
        self.weights = prefix + "weights"
        self.checkpoint = prefix + "checkpoint"
        self.best = prefix + "best"
        self.contenders = prefix + "contenders"
        self.average = prefix + "average"
        self.snapshots = prefix + "snapshots"
        self.held_out = prefix + "held_out"
        self.on_trial = prefix + "on_trial"
        self.live_episodes = prefix + "live_episodes"
        self.trials = prefix + "trials"

    def stored(self) -> list[str]:
        """All the keys. The progress channel is left out, since it is no key."""
        return [key for key in vars(self).values() if key != self.channel]


@dataclass(frozen=True)
class ShardKeys:
    """The keys of one shard of a replay.

    They carry the replay's random id, so that the writers of a deleted replay cannot reach a
    new one of the same name.
    """

    state: str
    scores: str
    masses: str
    rows: str
    order: str
    tail: str
    writers: str

    @classmethod
    def of(cls, tag: str, replay_id: str) -> "ShardKeys":
        """The keys of the shard with the hash tag `tag`."""
        return cls(*(f"replayflow:{{{tag}}}:{replay_id}:{part}" for part in cls.__annotations__))

    def stored(self) -> list[str]:
        """All the keys, in the order in which the Lua scripts expect them."""
        return list(vars(self).values())
