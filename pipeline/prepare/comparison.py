"""Finds the policies that `compare` is given, and the environment in which they are to play."""

from collections.abc import Sequence
from contextlib import nullcontext

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.roles.evaluate.conditions import Changes, record_to_score
from replayflow.pipeline.roles.evaluate.controllers import NamedPolicy
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.usercode.policy_names import policy_kind


def plan_comparison(
    names: Sequence[str],
    env: str | None,
    changes: Changes,
    episodes: int,
    url: str | None,
    home: Folder | None,
) -> tuple[Record, list[NamedPolicy]]:
    """Returns a record whose evaluations have the comparison's environment, and the policies.

    It is that of the first run among `names`. Without a run it needs no Redis, and `env` is checked
    as `train` would check it.
    """
    has_run = any(policy_kind(name) == "run" for name in names)
    with Workspace(url, home) if has_run else nullcontext() as workspace:
        store = workspace.store if workspace else None
        policies = [NamedPolicy.find(name, store) for name in names]
    if first := next((policy.record for policy in policies if policy.record), None):
        return record_to_score(first, changes, episodes, env), policies
    config = changed(Config.load(env=env), changes)
    if config.env.id is None:
        raise InputError("No policy is a run, so name the environment to play in, with --env ENV.")
    return record_to_score(plan(config, "comparison", local=True), (), episodes), policies
