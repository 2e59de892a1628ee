"""Stores which weights a run's actors may take, and the returns that decide that.

The weights that have passed are the run's best. Without a simulator, newer ones are on trial beside
them, in a share of the actors' episodes.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.run import Run

BASELINE = "baseline"
"""This stands in for a version of the weights, in an episode that `eval.baseline` has played."""


class Offers(NamedTuple):
    """The weights that actors may take. Until some have passed, they follow `eval.baseline`."""

    passed: Weights | None = None
    trial: Weights | None = None


class LiveEpisode(NamedTuple):
    """An episode that an actor has played from start to end with one version of the weights."""

    version: str
    total_reward: float
    ended: float
    """Its Unix time, by the actor's clock."""


def open_gate(run: Run, weights: Weights) -> None:
    """Begins with the `weights` that are worth keeping. Beside a baseline, they are on trial."""
    if run.record.judge == "live" and run.config.eval.baseline:
        run.write("DEL", run.keys.best)
        put_on_trial(run, weights)
    else:
        checkpoints.save_unscored_best(run, weights)


def read_offers(run: Run, known: Offers) -> Offers:
    """What actors may take now. Weights that are `known` are not fetched again."""
    have = {weights.version.encode(): weights for weights in known if weights}
    keys = (run.keys.best, run.keys.on_trial)
    versions = run.store.calls([("HGET", key, "version") for key in keys])
    return Offers(
        *(
            version and (have.get(version) or checkpoints.read_weights(run, key))
            for key, version in zip(keys, versions, strict=True)
        )
    )


def put_on_trial(run: Run, weights: Weights) -> None:
    run.write("HSET", run.keys.on_trial, "version", weights.version, "data", weights.data)


def end_trial(run: Run) -> None:
    run.write("DEL", run.keys.on_trial)


def report_live_episodes(run: Run, episodes: Mapping[str, LiveEpisode]) -> None:
    """Stores episodes under their random ids, so that none counts twice if it is sent again."""
    words = (word for id, one in episodes.items() for word in (id, json.dumps(one)))
    run.write("HSET", run.keys.live_episodes, *words)


def read_live_episodes(run: Run) -> dict[str, LiveEpisode]:
    """The stored episodes by their ids, oldest first."""
    stored = run.store.fields(run.keys.live_episodes)
    episodes = ((id, LiveEpisode(*json.loads(text))) for id, text in stored.items())
    return dict(sorted(episodes, key=lambda pair: pair[1].ended))


def drop_live_episodes(run: Run, ids: set[str]) -> None:
    if ids:
        run.write("HDEL", run.keys.live_episodes, *ids)
