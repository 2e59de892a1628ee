"""The table of every default that depends on the run. None depends on an environment's name.

`resolve` goes through `TABLE` from the top. Each rule sees the values of those above it, and
replaces them unless they have a higher rank. So the more special rule stands lower.
The rules in the middle of the table are in `agents.py` and `presets.py`.
"""

from replayflow.pipeline.config import Schedule, limits
from replayflow.pipeline.config.evaluation import for_evaluation
from replayflow.pipeline.model.backends import learns_fused
from replayflow.pipeline.prepare.agents import AGENT_RULES
from replayflow.pipeline.prepare.capacity import fitting_capacity, holding_capacity
from replayflow.pipeline.prepare.inheritance import inherited
from replayflow.pipeline.prepare.presets import PRESETS
from replayflow.pipeline.prepare.situation import Rank, Rule, Situation, Values
from replayflow.pipeline.rows.kinds import HindsightRows, row_kind

_ROWS_PER_THREAD = 64


def _has_a_limit(s: Situation) -> bool:
    return bool(s.config.steps or s.config.learner_steps is not None or s.config.max_time)


def _lacks_a_limit(s: Situation) -> bool:
    """Whether nothing would end a run that expects steps."""
    config = s.config
    has_only_data = config.collect.collectors == 0 and (config.preload or config.from_run)
    return not (_has_a_limit(s) or has_only_data)


def _agent_for_the_actions(s: Situation) -> Values:
    """Chooses DQN for discrete actions, SAC for continuous ones, and TD3 for mixed or offline."""
    if s.spaces.actions.discrete:
        return {"agent.kind": "dqn"}
    # SAC's entropy bonus is for exploring. Offline it would only pull the policy off the data.
    is_sac = not (s.learns_from_a_controller or s.spaces.actions.choices)
    return {"agent.kind": "sac" if is_sac else "td3"}


def _block_rows(s: Situation) -> Values:
    """Chooses how many rows a collector gathers before it sends them."""
    if s.spaces.has_images:
        # Equal frames are stored once only within a block, so each instance gets 64 rows of it.
        return {"collect.block_rows": 64 * min(s.config.collect.num_envs, 128)}
    if not s.spaces.actions.discrete:
        return {"collect.block_rows": 64}
    # Under the preset `fast`, a block earns one whole draw of 16 batches.
    return {"collect.block_rows": 256 if s.config.preset == "fast" else 128}


def _search_steps(s: Situation) -> Values:
    """Turns the search for sparse rewards on, unless something else guides the first steps."""
    has_a_start = s.config.preload or s.config.from_run
    # In a world, a held action would pass from one agent to the next.
    is_off = s.is_directed or has_a_start or s.facts.env.agents
    return {"collect.search_steps": 0 if is_off else 100_000}


def _lr_over_the_whole_run(s: Situation) -> Values:
    """Stretches the learning rate's schedule over a run whose length is known.

    The last weights have then settled. Online the rate falls to a hundredth, which takes the noise
    of the updates out of the policy.
    """
    rate = s.config.learn.lr
    if not (isinstance(rate, Schedule) and s.length):
        return {}
    end = rate.start / 100 if s.source.collects else rate.end
    return {"learn.lr": Schedule(start=rate.start, end=end, steps="run")}


def _learns_late(s: Situation) -> bool:
    """Whether the run collects continuous actions with hindsight.

    Such a run still has goals to learn near its end, which a learning rate near 0 would cut short.
    """
    return s.source.collects and row_kind(s.config).relabels and not s.spaces.actions.discrete


def _room_for_episodes(s: Situation) -> Values:
    """Raises `eval.max_episode_steps` to a longer episode limit that the user has given.

    A limit of `limits.STEPS` stands for no limit, and raises nothing.
    """
    limit = for_evaluation(s.config).env.max_episode_steps or 0
    is_longer = s.config.eval.max_episode_steps < limit < limits.STEPS
    return {"eval.max_episode_steps": limit} if is_longer else {}


def _threads(s: Situation) -> Values:
    """Gives a fused learner on this machine the cores that the run's other roles do not need.

    While rows are collected, each collector here needs one, and Redis and the evaluator share
    another. The roles of a local run take turns on one of the learner's threads.
    """
    config, spare = s.config, s.facts.cores
    if config.learn.pool or not learns_fused(config, s.spaces):
        return {"learn.threads": 1}
    if s.source.collects and not s.facts.is_local:
        spare -= 1 + (0 if config.collect.pool else config.collect.collectors)
    return {"learn.threads": max(min(spare, config.learn.batch_size // _ROWS_PER_THREAD), 1)}


def _imitates_discrete_actions(s: Situation) -> bool:
    """Whether DQN learns offline from recorded episodes alone, which bring no priorities."""
    agent, supplies = s.config.agent, s.facts.supplies
    has_only_episodes = bool(supplies) and all(one.episodes is not None for one in supplies)
    return (
        agent.kind == "dqn" and bool(agent.offline) and not s.source.collects and has_only_episodes
    )


_FOUNDATIONS = (
    Rule(
        "a table, with no environment and no limit",
        {"learner_steps": 10_000},
        when=lambda s: s.spaces.is_inferred and s.config.preload and not _has_a_limit(s),
    ),
    Rule(
        "a run with no other limit",
        lambda s: {"steps": 100_000 if s.config.target_return is None else 1_000_000},
        when=_lacks_a_limit,
        rank=Rank.GIVEN,  # With no other limit, this replaces a given `steps=null` too.
    ),
    Rule(
        "an ExternalEnv",
        {"env.external": True, "collect.collectors": 0, "eval.episodes": 0},
        when=lambda s: s.facts.env.is_external,
    ),
    # The rules above fix where the rows come from, so those below may read `s.source`.
    Rule(
        "going online with the parent's data as demonstrations",
        {"replay.demo_share": 0.5},
        when=lambda s: (
            s.goes_online and s.config.copies_rows and s.parent and s.parent.config.agent.offline
        ),
    ),
    Rule("inherited through --from", inherited, rank=Rank.INHERITED),
    Rule("the actions, and the source of the rows", _agent_for_the_actions),
    Rule(
        "whether the environment has goals to relabel",
        lambda s: {"replay.hindsight": 0 if HindsightRows.obstacle(s.config, s.facts.env) else 4},
    ),
)
"""The rules that decide what the run is: its source of rows, its agent and its kind of row."""

_CONSEQUENCES = (
    Rule(
        "env.exclusive",
        {"collect.num_envs": 1},
        when=lambda s: s.config.env.exclusive and not s.facts.env.is_vector,
    ),
    Rule(
        "the vector environment's own number of instances",
        lambda s: {"collect.num_envs": s.facts.env.fixed_num_envs},
        when=lambda s: s.facts.env.fixed_num_envs,
        rank=Rank.FORCED,
    ),
    Rule(
        "the sets in the observation",
        lambda s: {"env.max_set_size": s.spaces.sets[0].slots},
        when=lambda s: s.spaces.sets,
        rank=Rank.GIVEN,  # Evaluations on another variant then pad their sets alike.
    ),
    Rule("the kinds of observation and action", _block_rows),
    Rule("whether the run has to look for rewards", _search_steps),
    # These three replace an inherited value too.
    Rule(
        "a run that does not suit excursions",
        {"collect.held_share": 0},
        when=lambda s: s.config.collect.held_share and not s.suits_excursions,
        rank=Rank.FITTED,
    ),
    Rule(
        "a target entropy that is given",
        {"agent.kwargs.entropy_fall": 0.0},
        when=lambda s: s.is_sac and s.is_given("agent.kwargs.target_entropy"),
        rank=Rank.FITTED,
    ),
    Rule(
        "recorded rows, which are the oldest but no less useful",
        {"replay.recency": 0},
        when=lambda s: s.config.preload,
        rank=Rank.FITTED,
    ),
    Rule(
        "whether the networks are replayflow's own",
        lambda s: {"env.normalize_obs": s.config.agent.is_built_in and not s.config.agent.network},
    ),
    Rule(
        "whether the environment would clip its rewards",
        lambda s: {"agent.clip_rewards": s.facts.env.clips_rewards},
    ),
    Rule("replay.anneal_step", {"replay.beta": 0.4}, when=lambda s: s.config.replay.anneal_step),
    Rule("the kind of row", lambda s: row_kind(s.config).defaults(s.spaces)),
    Rule(
        "whether a built-in agent learns from another controller's rows",
        lambda s: {"agent.offline": s.config.agent.is_built_in and s.learns_from_a_controller},
    ),
    # Behind a gate, few rows are the newest policy's own. Without the anchor it would collapse.
    Rule(
        "actors that go on from a controller",
        {"agent.imitation": 1.0},
        when=lambda s: s.source.collects and s.learns_from_a_controller and s.config.agent.offline,
        rank=Rank.FITTED,
    ),
    Rule("the length of the run", _lr_over_the_whole_run, when=lambda s: not _learns_late(s)),
    # Priorities would favour the recorded controller's mistakes, which would be imitated the most.
    Rule(
        "imitating recorded choices",
        {"replay.priority": False},
        when=_imitates_discrete_actions,
        rank=Rank.FITTED,
    ),
    # Twenty long episodes can cost ten times the training between two evaluations.
    Rule("eval.every was not given", {"eval.budget": 2}, when=lambda s: s.is_open("eval.every")),
    Rule("the limit of an episode", _room_for_episodes),
    Rule("the cores that the other roles leave", _threads),
    Rule("the first rows", holding_capacity, rank=Rank.FITTED),
    Rule("Redis's memory", fitting_capacity, rank=Rank.FITTED),
)
"""The rules whose values follow from the environment and from the values above."""

TABLE = (*_FOUNDATIONS, *AGENT_RULES, *PRESETS, *_CONSEQUENCES)
