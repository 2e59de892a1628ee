"""The values of the presets `fast` and `thrifty`, as rules of the table in `defaults.py`.

To give a setting a preset's value, add its key to the `PresetRule` for the runs that should get it.
`docs/reference/presets.md` gives the reasons for their values.
"""

from replayflow.pipeline.config import Schedule, limits
from replayflow.pipeline.prepare.situation import PresetRule, Situation, Values
from replayflow.pipeline.rows.kinds import row_kind

_LEAST_FILTERS = 8
_LONG_RUN_STEPS = 500_000


def _is_long_and_flat_dqn(s: Situation) -> bool:
    """Whether DQN will collect `_LONG_RUN_STEPS` or more, without filters, images or memory."""
    agent = s.config.agent
    is_flat = agent.kind == "dqn" and not (agent.filters or agent.memory or s.spaces.has_images)
    return is_flat and s.source.collects and s.length >= _LONG_RUN_STEPS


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


def _several_agents(s: Situation) -> Values:
    """Shortens the returns and the horizon, over which the other agents' choices add noise.

    The horizon follows the episodes' length where random play shows that: in a game, and where
    only time ends an episode. A step costs more than usual, so evaluations are rarer too.
    """
    agents, every = s.facts.env.agents, max(s.length // 20 or 10_000, s.config.eval.every)
    assert agents is not None
    values: dict[str, float] = {"agent.n_step": 1, "eval.every": every}
    if agents.episode_steps and (agents.are_timed or s.config.env.game):
        horizon = min(max(0.4 * agents.episode_steps, 5), 100)
        values["agent.gamma"] = round(1 - 1 / horizon, 2)
    return values


PRESETS = (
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
        "picking a member",
        # The layers run once for each member. Two picks differ little in value, and over a long
        # horizon the members that come and go by chance would drown that out.
        {"agent.hidden": (64, 64), "agent.gamma": 0.9, "agent.n_step": 1, "replay.alpha": 0.3},
        when=lambda s: s.spaces.actions.picks,
    ),
    PresetRule(
        "sac",
        lambda s: {
            # With one step, excursions and less pessimism, a gait that can fall keeps collapsing.
            "agent.n_step": 2,
            "agent.kwargs.pessimism": 1.0,
            # Its weights would drown out the imitation of an action's discrete parts.
            "agent.kwargs.heteroscedastic": not s.spaces.actions.choices,
            "agent.kwargs.target_rate": 0.05,
            "agent.kwargs.actor_every": 2,
            "replay.alpha": 0.5,
            **_sac_exploration(s),
        },
        when=lambda s: s.is_sac,
    ),
    PresetRule(
        "sac with one or two continuous elements",
        {"agent.n_step": 1, "agent.kwargs.pessimism": 0.5},
        when=lambda s: s.is_sac and s.spaces.actions.continuous_size <= 2,
        # With an update at every step, the actor has more time to exploit the critics' errors.
        thrifty={"agent.kwargs.pessimism": 1.0},
    ),
    PresetRule(
        "sac with over six continuous elements",
        # The noise of so many elements adds up.
        lambda s: {
            "agent.kwargs.target_rate": 0.1,
            "agent.kwargs.target_entropy": -float(s.spaces.actions.continuous_size),
        },
        when=lambda s: s.is_sac and s.spaces.actions.continuous_size > 6,
        thrifty={"agent.kwargs.target_rate": 0.05},
    ),
    PresetRule("several agents", _several_agents, when=lambda s: s.facts.env.agents),
    PresetRule(
        "a game of dqn",
        # Greedy players would repeat a few games. The moves that decide one are few, and have
        # large errors until they are learned.
        {
            "collect.exploration": 0.2,
            "learn.samples_per_insert": 32,
            "replay.alpha": 0.6,
            "eval.episodes": 100,
        },
        when=lambda s: s.config.env.game and s.config.agent.kind == "dqn",
        thrifty={"learn.samples_per_insert": 128},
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
