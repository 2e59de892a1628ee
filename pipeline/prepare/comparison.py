"""Finds the policies that `compare` is given, and the environment in which they are to play."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.envs.worlds.others import OthersFactory
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.roles.evaluate.conditions import Changes, record_to_score
from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy
from replayflow.pipeline.roles.evaluate.others import find_others
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.usercode.policy_names import policy_kind


def plan_comparison(
    names: Sequence[str],
    env: str | None,
    changes: Changes,
    episodes: int,
    url: str | None,
    home: Folder | None,
) -> tuple[Record, list[NamedPolicy], OthersFactory]:
    """Returns a record whose evaluations have the comparison's environment, the policies, and
    whoever plays that environment's other agents.

    The record is that of the first run among `names`. Without a run it needs no Redis, and `env` is
    checked as `train` would check it.
    """
    with ExitStack() as stack:
        open_store = cache(lambda: stack.enter_context(Workspace(url, home)).store)

        def store_for(name: str | None) -> Store | None:
            return open_store() if name and policy_kind(name) == "run" else None

        policies = [NamedPolicy.find(name, store_for(name)) for name in names]
        if first := next((policy.record for policy in policies if policy.record), None):
            record = record_to_score(first, changes, episodes, env)
        else:
            record = record_to_score(_planned(env, changes), (), episodes)
        others = record.for_evaluation().config.env.others
        return record, policies, find_others(others, store_for(others))


def _planned(env: str | None, changes: Changes) -> Record:
    config = changed(Config.load(env=env), changes)
    if config.env.id is None:
        raise InputError("No policy is a run, so name the environment to play in, with --env ENV.")
    return plan(config, "comparison", local=True)
