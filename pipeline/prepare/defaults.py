"""The table of every default that depends on the run. None depends on an environment's name.

`resolve` goes through `TABLE` from the top. Each rule sees the values of those above it, and
replaces them unless they have a higher rank. So the more special rule stands lower.

To give a setting a preset's value, add its key to the `PresetRule` for the runs that should get it.
`docs/presets.md` has the measurements behind the presets.
"""

from replayflow.pipeline.config import Schedule, limits
from replayflow.pipeline.config.evaluation import for_evaluation
from replayflow.pipeline.model.backends import learns_fused
from replayflow.pipeline.prepare.capacity import fitting_capacity, holding_capacity
from replayflow.pipeline.prepare.inheritance import inherited
from replayflow.pipeline.prepare.situation import PresetRule, Rank, Rule, Situation, Values
from replayflow.pipeline.rows.kinds import HindsightRows, row_kind

_LEAST_FILTERS = 8
_LONG_RUN_STEPS = 500_000
_ROWS_PER_THREAD = 64


def _lacks_a_limit(s: Situation) -> bool:
    """Whether nothing would end a run that expects steps."""
    config = s.config
    has_limit = config.steps or config.learner_steps is not None or config.max_time
    has_only_data = config.collect.collectors == 0 and (config.preload or config.from_run)
    return not (has_limit or has_only_data)


def _is_long_and_flat_dqn(s: Situation) -> bool:
    """Whether DQN will collect `_LONG_RUN_STEPS` or more, without filters, images or memory."""
    agent = s.config.agent
    is_flat = agent.kind == "dqn" and not (agent.filters or agent.memory or s.spaces.has_images)
    return is_flat and s.source.collects and s.length >= _LONG_RUN_STEPS


def _agent_for_the_actions(s: Situation) -> Values:
    """Chooses DQN for discrete actions, SAC for continuous ones, and TD3 for mixed or offline."""
    if s.spaces.actions.discrete:
        return {"agent.kind": "dqn"}
    # SAC's entropy bonus is for exploring. Offline it would only pull the policy off the data.
    is_sac = s.source.collects and not s.spaces.actions.choices
    return {"agent.kind": "sac" if is_sac else "td3"}


def _suits_filters(s: Situation) -> bool:
    """Whether the agent is DQN, and its own encoder is to read a grid through filters."""
    agent = s.config.agent
    is_declined = not s.is_open("agent.filters") and not agent.filters
    has_other_encoder = agent.network or agent.memory
    return agent.kind == "dqn" and bool(s.spaces.grids) and not (has_other_encoder or is_declined)


def _sac_exploration(s: Situation) -> Values:
    """Scales SAC's target entropy, first temperature and random warm-up to the action's size.

    The more dimensions an action has, the more poor behaviours there are to settle on too soon.
    """
    config, size = s.config, s.spaces.actions.continuous_size
    values = {
        "agent.kwargs.target_entropy": -size / 2,
        "agent.kwargs.entropy_fall": 1.5 + 1.5 * size,
        "agent.kwargs.temperature": min(size, 6) / 20,
    }
    if not config.copies_rows:
        # The warm-up fits the replay, and takes at most a quarter of a run, or 1,000 steps.
        room = min(config.replay.capacity, max((config.steps or limits.STEPS) // 4, 1000))
        values["learn.start_rows"] = min(500 * min(size, 6), room)
    # SAC's policy is stochastic, so only the discrete parts of an action need further exploration.
    return values if s.spaces.actions.choices else values | {"collect.exploration": 0}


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
    return {"collect.search_steps": 0 if s.is_directed or has_a_start else 100_000}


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

_PRESETS = (
    PresetRule(
        "discrete actions",
        {},
        when=lambda s: s.spaces.actions.discrete,
        thrifty={"collect.num_envs": 4, "learn.samples_per_insert": 64, "eval.every": 1000},
    ),
    PresetRule(
        "continuous actions",
        # The policy learns only through its critics, so each row needs more updates.
        {
            "collect.num_envs": 8,
            "learn.batch_size": 128,
            "learn.samples_per_insert": 32,
            "eval.every": 1000,
        },
        when=lambda s: not s.spaces.actions.discrete,
        thrifty={"learn.samples_per_insert": 128},
    ),
    PresetRule(
        "a built-in agent",
        {
            "learn.lr": Schedule(start=2e-3, end=3e-4, steps=400_000),
            # A narrow Huber loss would all but ignore a rare large error, such as a fall's.
            "agent.kwargs.huber_width": 100.0,
            # With a higher alpha, the networks overfit the rows whose outcome was merely unlucky.
            "replay.alpha": 0.3,
        },
        when=lambda s: s.config.agent.is_built_in,
        thrifty={
            "learn.lr": Schedule(start=2e-3, end=3e-4, steps=100_000),
            "agent.kwargs.target_rate": 0.05,
        },
    ),
    PresetRule(
        "a built-in agent without images",
        # A replay that keeps only a good policy's rows lets it forget why the others were worse.
        {"replay.capacity": 1_000_000, "replay.recency": 1},
        when=lambda s: s.config.agent.is_built_in and not s.spaces.has_images,
    ),
    PresetRule(
        "dqn",
        {"learn.lr": Schedule(start=2e-3, end=5e-4, steps=60_000)},
        when=lambda s: s.config.agent.kind == "dqn",
    ),
    PresetRule(
        "a grid",
        # A filter learns from every cell of a grid at once, so fewer samples are enough.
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
    PresetRule(
        "a long run of dqn",
        # Longer returns learn sooner, but hold chance events that the network goes on to memorize.
        # Without those, a large error marks a row that has something to teach.
        {"agent.n_step": 1, "replay.alpha": 0.6},
        when=_is_long_and_flat_dqn,
    ),
    PresetRule(
        "sac",
        lambda s: {
            "agent.n_step": 1,
            # Its weights would drown out the imitation of an action's discrete parts.
            "agent.kwargs.heteroscedastic": not s.spaces.actions.choices,
            "agent.kwargs.target_rate": 0.05,
            "agent.kwargs.actor_every": 2,
            "agent.kwargs.pessimism": 0.5,
            "replay.alpha": 0.5,
            **_sac_exploration(s),
        },
        when=lambda s: s.is_sac,
        # With an update at every step, the actor has more time to exploit the critics' errors.
        thrifty={"agent.n_step": 2, "agent.kwargs.pessimism": 1.0},
    ),
    PresetRule(
        "sac with one or two continuous elements",
        {"agent.n_step": 1},
        when=lambda s: s.is_sac and s.spaces.actions.continuous_size <= 2,
    ),
    PresetRule(
        "hindsight",
        # An n-step return would include actions that were not taken for the relabelled goal.
        {"agent.n_step": 1},
        when=lambda s: row_kind(s.config).relabels,
    ),
    PresetRule(
        "hindsight with discrete actions",
        # Each step gives several rows, for which DQN's usual number of updates is too low.
        {"agent.gamma": 0.95, "learn.samples_per_insert": 64},
        when=lambda s: row_kind(s.config).relabels and s.spaces.actions.discrete,
        thrifty={"learn.samples_per_insert": 256},
    ),
    PresetRule(
        "sac that explores by itself",
        {"collect.held_share": 0.15},
        when=lambda s: s.suits_excursions,
    ),
    PresetRule(
        "excursions in one or two elements",
        # They explore so few elements well, and leave the critics little to overestimate.
        lambda s: {
            "agent.kwargs.target_rate": 0.1,
            "agent.kwargs.pessimism": 0.0,
            "agent.kwargs.target_entropy": -4.0,
            "agent.kwargs.entropy_fall": 3.0 * (s.spaces.actions.continuous_size - 1),
        },
        when=lambda s: (
            s.is_sac and s.config.collect.held_share and s.spaces.actions.continuous_size <= 2
        ),
        thrifty={"agent.kwargs.target_rate": 0.05},
    ),
    PresetRule(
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
    PresetRule(
        "dqn on large images",
        {
            "agent.convolutions": "light",
            "agent.hidden": (128,),
            "agent.n_step": 5,
            "learn.batch_size": 64,
            "learn.lr": Schedule(start=6e-4, end=1e-4, steps=1_000_000),
            "learn.samples_per_insert": 6,
            "eval.every": 50_000,
        },
        when=lambda s: (
            s.config.agent.kind == "dqn" and any(part.is_large_image for part in s.spaces.inputs)
        ),
        thrifty={"learn.samples_per_insert": 24, "eval.every": 25_000},
    ),
)
"""The rules that hold the values of the preset `fast`, and what `thrifty` changes in them."""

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
        "whether a built-in agent learns offline",
        lambda s: {"agent.offline": s.config.agent.is_built_in and not s.source.collects},
    ),
    Rule("the length of the run", _lr_over_the_whole_run),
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

TABLE = (*_FOUNDATIONS, *_PRESETS, *_CONSEQUENCES)
