"""The table of every default that depends on the run. None depends on an environment's name.

`resolve` goes through `TABLE` from the top. Each rule sees the values of those above it, and
replaces them where it has the rank. `docs/presets.md` has the measurements behind the presets.
"""

from replayflow.pipeline.config import Schedule, limits
from replayflow.pipeline.config.evaluation import for_evaluation
from replayflow.pipeline.prepare.capacity import fitting_capacity, holding_capacity
from replayflow.pipeline.prepare.inheritance import inherited
from replayflow.pipeline.prepare.situation import Rank, Rule, Situation, Values
from replayflow.pipeline.rows.kinds import HindsightRows, row_kind

_LEAST_FILTERS = 8


def _lacks_a_limit(s: Situation) -> bool:
    """Whether nothing would end a run that expects steps."""
    config = s.config
    has_limit = config.steps or config.learner_steps is not None or config.max_time
    has_only_data = config.collect.collectors == 0 and (config.preload or config.from_run)
    return not (has_limit or has_only_data)


def _agent_for_the_actions(s: Situation) -> Values:
    if s.spaces.actions.discrete:
        return {"agent.kind": "dqn"}
    # SAC's entropy is for exploring, and offline would only pull the policy away from the data.
    is_sac = s.source.collects and not s.spaces.actions.choices
    return {"agent.kind": "sac" if is_sac else "td3"}


def _suits_filters(s: Situation) -> bool:
    """Whether the agent is DQN, and its own encoder is to read a grid through filters."""
    agent = s.config.agent
    is_declined = not s.is_open("agent.filters") and not agent.filters
    has_other_encoder = agent.network or agent.memory
    return agent.kind == "dqn" and bool(s.spaces.grids) and not (has_other_encoder or is_declined)


def _sac_exploration(s: Situation) -> Values:
    """Explores more for a wider action, which has more poor gaits to settle on too soon."""
    config, size = s.config, s.spaces.actions.continuous_size
    values = {
        "agent.kwargs.target_entropy": -size / 2,
        "agent.kwargs.temperature": min(size, 6) / 20,
    }
    if not config.copies_rows:
        # A short run, or a small replay, keeps room to learn.
        room = min(config.replay.capacity, max((config.steps or limits.STEPS) // 4, 1000))
        values["learn.start_rows"] = min(500 * min(size, 6), room)
    # Its policy is noise enough, but only on the continuous parts.
    return values if s.spaces.actions.choices else values | {"collect.exploration": 0}


def _block_rows(s: Situation) -> Values:
    if any(part.is_image for part in s.spaces.parts):
        # An instance's frames are shared only among its rows of one block.
        return {"collect.block_rows": 64 * min(s.config.collect.num_envs, 128)}
    return {"collect.block_rows": 128 if s.spaces.actions.discrete else 64}


def _search_steps(s: Situation) -> Values:
    """Searches for sparse rewards, unless the run has a start or the user directs exploration."""
    config = s.config
    is_directed = not s.is_open("collect.exploration") and config.collect.exploration is not None
    has_a_start = config.preload or config.from_run
    return {
        "collect.search_steps": 0 if is_directed or has_a_start or config.env.external else 100_000
    }


def _settling_rate(s: Situation) -> Values:
    """Ends the rate's schedule with the run, since offline nothing may pick the best weights."""
    rate, updates = s.config.learn.lr, s.config.learner_steps
    if not (updates and isinstance(rate, Schedule)):
        return {}
    return {"learn.lr": rate.model_copy(update={"steps": updates})}


def _room_for_episodes(s: Situation) -> Values:
    """Lets evaluations run to an episode limit that was given. `limits.STEPS` stands for none."""
    limit = for_evaluation(s.config).env.max_episode_steps or 0
    is_longer = s.config.eval.max_episode_steps < limit < limits.STEPS
    return {"eval.max_episode_steps": limit} if is_longer else {}


def _clones_choices(s: Situation) -> bool:
    """Whether DQN imitates recorded episodes offline, in which case no row has its own priority."""
    agent, supplies = s.config.agent, s.facts.supplies
    has_only_episodes = bool(supplies) and all(one.episodes is not None for one in supplies)
    return (
        agent.kind == "dqn" and bool(agent.offline) and not s.source.collects and has_only_episodes
    )


_FOUNDATIONS = (
    Rule(
        "a run with no other limit",
        lambda s: {"steps": 100_000 if s.config.target_return is None else 1_000_000},
        when=_lacks_a_limit,
        rank=Rank.GIVEN,  # `steps=null` alone is no limit either.
    ),
    Rule(
        "an ExternalEnv",
        {"env.external": True, "collect.collectors": 0, "eval.episodes": 0},
        when=lambda s: s.facts.env.is_external,
    ),
    # The source is decided from here on.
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
"""What the run is: its source, its agent and its kind of row."""

_PRESETS = (
    Rule(
        "discrete actions",
        {},
        when=lambda s: s.spaces.actions.discrete,
        thrifty={"collect.num_envs": 4, "learn.samples_per_insert": 64, "eval.every": 1000},
    ),
    Rule(
        "continuous actions",
        # An actor learns only from its critics, so each row needs more updates.
        {
            "collect.num_envs": 8,
            "learn.batch_size": 128,
            "learn.samples_per_insert": 32,
            "eval.every": 1000,
        },
        when=lambda s: not s.spaces.actions.discrete,
        thrifty={"learn.samples_per_insert": 128},
    ),
    Rule(
        "a built-in agent",
        {
            "learn.lr": Schedule(start=2e-3, end=3e-4, steps=400_000),
            # A narrow loss would all but ignore the rare large error of a fall.
            "agent.kwargs.huber_width": 100.0,
            # With more, the networks learn by heart the rows in which luck was bad.
            "replay.alpha": 0.3,
        },
        when=lambda s: s.config.agent.is_built_in,
        thrifty={
            "learn.lr": Schedule(start=2e-3, end=3e-4, steps=100_000),
            "agent.kwargs.target_rate": 0.05,
        },
    ),
    Rule(
        "dqn",
        {"learn.lr": Schedule(start=2e-3, end=5e-4, steps=60_000)},
        when=lambda s: s.config.agent.kind == "dqn",
        thrifty={},
    ),
    Rule(
        "a grid",
        # Filters learn from every place in a grid at once, so that fewer samples do.
        lambda s: {
            "agent.filters": max(_LEAST_FILTERS, *(grid.planes for grid in s.spaces.grids)),
            "agent.hidden": (128,),
            "agent.n_step": 5,
            "learn.batch_size": 128,
            "learn.lr": Schedule(start=1e-3, end=1e-4, steps=1_000_000),
            "learn.samples_per_insert": 8,
            "replay.alpha": 0.2,
        },
        when=_suits_filters,
        thrifty={"learn.samples_per_insert": 32},
    ),
    Rule(
        "sac",
        lambda s: {
            "agent.n_step": 1,
            "agent.kwargs.target_rate": 0.1,
            "agent.kwargs.actor_every": 2,
            "agent.kwargs.pessimism": 0.7,
            **_sac_exploration(s),
        },
        when=lambda s: s.config.agent.kind == "sac" and not s.spaces.actions.discrete,
        # With an update at every step, quick targets and a high rate undo what has been learned.
        thrifty={
            "agent.n_step": 2,
            "agent.kwargs.target_rate": 0.02,
            "learn.lr": Schedule(start=1e-3, end=3e-4, steps=200_000),
        },
    ),
    Rule(
        "hindsight",
        # A return of several steps would hold detours that ignored a relabelled goal.
        {"agent.n_step": 1},
        when=lambda s: row_kind(s.config).relabels,
        thrifty={},
    ),
    Rule(
        "hindsight with discrete actions",
        # Each step gives several rows, for which DQN would have too few updates.
        {"agent.gamma": 0.95, "learn.samples_per_insert": 64},
        when=lambda s: row_kind(s.config).relabels and s.spaces.actions.discrete,
        thrifty={"learn.samples_per_insert": 256},
    ),
    Rule(
        "large images",
        # A sample costs hundreds of times as much through the large convolutions.
        {
            "learn.batch_size": 32,
            "learn.lr": 1e-4,
            "learn.samples_per_insert": 2,
            "eval.every": 100_000,
            # Small batches give noisy updates, which a fast target would follow.
            "agent.kwargs.target_rate": 0.02,
        },
        when=lambda s: any(part.is_large_image for part in s.spaces.inputs),
        thrifty={"learn.samples_per_insert": 8, "eval.every": 25_000},
    ),
)
"""The values of `fast`, and what `thrifty` changes in them."""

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
    Rule("the spaces", _block_rows),
    Rule("whether the run has to look for rewards", _search_steps),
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
        "whether a built-in agent learns offline",
        lambda s: {"agent.offline": s.config.agent.is_built_in and not s.source.collects},
    ),
    Rule("the length of an offline run", _settling_rate, when=lambda s: not s.source.collects),
    # Priorities would favour a controller's slips, which would then be imitated the most.
    Rule("imitating recorded choices", {"replay.priority": False}, when=_clones_choices),
    # Twenty long episodes can cost ten times the training between two evaluations.
    Rule("an open eval.every", {"eval.budget": 2}, when=lambda s: s.is_open("eval.every")),
    Rule("the limit of an episode", _room_for_episodes),
    Rule("the first rows", holding_capacity, rank=Rank.FITTED),
    Rule("Redis's memory", fitting_capacity, rank=Rank.FITTED),
)
"""What follows from the values above."""

TABLE = (*_FOUNDATIONS, *_PRESETS, *_CONSEQUENCES)
