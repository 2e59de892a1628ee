"""Which kind of row a run has."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.rows.hindsight import Hindsight, open_rules
from replayflow.pipeline.rows.n_step import NStep
from replayflow.pipeline.rows.sequences import Schema, Sequences, sequence_schema
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.spaces import Spaces


def row_schema(config: Config, spaces: Spaces) -> Schema:
    """The fields of the rows that the run's adder gives."""
    return sequence_schema(config, spaces) if config.agent.memory else spaces.row_schema()


@contextmanager
def open_adder(
    record: Record, rng: np.random.Generator, stepper: Stepper | None = None
) -> Iterator[Adder]:
    """The run's adder. `stepper` is the simulator whose steps it gets, if there is one, and has
    yet to take any."""
    config = record.config
    agent, copies = config.agent, config.replay.hindsight
    real = NStep(agent.gamma, agent.n_step, bool(agent.clip_rewards))
    if agent.memory:
        schema = sequence_schema(config, record.spaces)
        yield Sequences(schema, config.replay.burn_in or 0, real.clip_rewards)
    elif not copies:
        yield real
    else:
        with open_rules(record.recipe, stepper) as (rules, ends_at_goal):
            yield Hindsight(real, copies, rules, rng, ends_at_goal)
