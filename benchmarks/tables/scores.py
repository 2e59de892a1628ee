"""The tables of scores.md."""

from statistics import fmean, geometric_mean, median

from benchmarks.journal import Journal
from benchmarks.tables.cells import (
    Rows,
    by_task,
    count,
    middle,
    spread,
    table,
    with_interval,
)
from benchmarks.tables.statistics import interquartile_mean, paired_difference
from benchmarks.training.trials import Trial, Trials

# Published means on v4 of each task (Lee et al. 2025): SAC's at a million steps, and at 100,000
# those of SimbaV2 with two updates a step.
SAC = {"HalfCheetah-v5": 11_321, "Hopper-v5": 2787, "Walker2d-v5": 4536, "Ant-v5": 5734}
SIMBA = {"HalfCheetah-v5": 7328, "Hopper-v5": 2821, "Walker2d-v5": 3023, "Ant-v5": 3881}
# DQN's scores at 1 and 5 million steps, as read from the plots of Young and Tian 2019.
DQN = {"Breakout": (9, 10), "Asterix": (7, 17), "Freeway": (48, 50), "SpaceInvaders": (33, 45)}

RULES = ("Battery", "Tank", "Tank, with a short horizon", "Dispatch", "Maintenance")
_UNTUNED = (
    *("MountainCarContinuous-v0", "MountainCar-v0", "LunarLanderContinuous-v3", "BipedalWalker-v3"),
    *("FrozenLake-v1", "Taxi-v4", "A warehouse in raw units", "Acrobot-v1", "LunarLander-v3"),
    *("CartPole-v1", "Pendulum-v1"),
)
_UNITS = {
    "obs_factor=1000": "Observations and rewards x 1,000",
    "obs_factor=0.001": "Observations and rewards x 0.001",
    "obs_shift=1000": "Observations + 1,000",
}


def _flag(trial: Trial, name: str) -> str:
    """The value of one of a case's flags, which its trials have as their contender."""
    words = trial.contender.split()
    return f"{float(words[words.index(f'--{name}') + 1]):,.10g}"


def _cpu(trials: list[Trial]) -> str:
    return spread((trial.cpu_seconds for trial in trials), ",.0f")


def _steps(trials: list[Trial]) -> str:
    return spread((trial.env_steps / 1000 for trial in trials), ".0f")


def _weights(trials: list[Trial], form: str) -> list[str]:
    return [spread((trial.compared[key] for trial in trials), form) for key in ("best", "last")]


def _form(value: float) -> str:
    """A format that shows at least three digits of numbers about as large as `value`."""
    return ",.0f" if abs(value) >= 100 else ".2f"


@table("rules")
def rules(journal: Journal) -> Rows:
    yield "Task", "Steps", "The rule", "Best weights", "Last weights", "CPU seconds"
    for task, own in by_task(journal, RULES).items():
        form = _form(rule := own[0].compared["rule"])
        yield task, _flag(own[0], "steps"), format(rule, form), *_weights(own, form), _cpu(own)


@table("rules")
def longer_queue(journal: Journal) -> Rows:
    yield "The policy", "The rule", "First come, first served"
    if own := Trials(journal).of("Dispatch"):
        theirs = (f"{own[0].compared[f'longer_{key}']:,.0f}" for key in ("rule", "first_come"))
        yield spread((trial.compared["longer_policy"] for trial in own), ",.0f"), *theirs


def of_preset(journal: Journal, preset: str) -> dict[str, list[Trial]]:
    """One preset's trials on each MuJoCo task."""
    return {
        task: [trial for trial in own if ("thrifty" in trial.contender) == (preset == "thrifty")]
        for task, own in by_task(journal, SAC).items()
    }


def _mujoco(journal: Journal, preset: str, peer: str, published: dict[str, int]) -> Rows:
    yield f"`{preset}`", "Last weights", "Best weights", peer, "Last over highest", "CPU seconds"
    shares = []
    for task, own in of_preset(journal, preset).items():
        curves = [[score for _, score in trial.evaluations] for trial in own]
        shares.append(median(curve[-1] for curve in curves) / published[task])
        yield (
            task,
            spread((curve[-1] for curve in curves), ",.0f"),
            spread((trial.score for trial in own), ",.0f"),
            f"{published[task]:,}",
            spread((curve[-1] / max(curve) for curve in curves), ".2f"),
            _cpu(own),
        )
    yield "Over the published, geometric mean", f"{geometric_mean(shares):.2f}", "", "", "", ""


@table("mujoco")
def mujoco_thrifty(journal: Journal) -> Rows:
    return _mujoco(journal, "thrifty", "SimbaV2", SIMBA)


@table("mujoco")
def mujoco_fast(journal: Journal) -> Rows:
    return _mujoco(journal, "fast", "SAC at a million", SAC)


@table("pong")
def pong(journal: Journal) -> Rows:
    yield "Thousand steps", "First evaluation above 15, at", "Best weights", "Minutes in all"
    own = Trials(journal).all()
    passes = ([steps / 1000 for steps, score in t.evaluations if score >= 15] for t in own)
    yield (
        _steps(own),
        spread((steps[0] for steps in passes if steps), ".0f"),
        spread((trial.score for trial in own), ".1f"),
        spread((trial.seconds / 60 for trial in own), ".0f"),
    )


@table("minatar")
def minatar(journal: Journal) -> Rows:
    yield "Game", "Last weights", "Best weights", "DQN at 1M", "DQN at 5M", "CPU seconds"
    games = by_task(journal, DQN)
    for game, own in games.items():
        last = spread((trial.last_score for trial in own), ".1f")
        yield game, last, spread((trial.score for trial in own), ".1f"), *DQN[game], _cpu(own)
    shares = [[trial.last_score / DQN[game][0] for trial in own] for game, own in games.items()]
    estimate = interquartile_mean(shares)
    has_interval = min(map(len, shares)) > 1
    cell = with_interval(estimate, ".2f") if has_interval else f"{estimate[0]:.2f}"
    yield "Over DQN at 1M, interquartile mean", cell, "", "", "", ""


@table("untuned")
def untuned(journal: Journal) -> Rows:
    yield "Task", "Target", "Reached", "Thousand steps", "CPU seconds"
    for task, trials in by_task(journal, _UNTUNED).items():
        if own := [trial for trial in trials if "env.kwargs" not in trial.contender]:
            reached = count(trial.reached for trial in own)
            yield task, _flag(own[0], "target-return"), reached, _steps(own), _cpu(own)


@table("untuned")
def units(journal: Journal) -> Rows:
    tasks = by_task(journal, ("CartPole-v1", "Pendulum-v1"))
    yield "Thousand steps to the target", *tasks
    for setting, name in _UNITS.items():
        yield name, *(_steps([t for t in own if setting in t.contender]) for own in tasks.values())


@table("priorities")
def priorities(journal: Journal) -> Rows:
    yield "Task", "Steps", "With priorities", "Without", "Gain", "Gain during the run"
    tasks = ("A tank whose thermometer drifts", "Maintenance", "MiniGrid DoorKey 5 x 5")
    for task, own in by_task(journal, (*tasks, "Battery, shorter")).items():
        sides = [[t for t in own if ("priority=false" in t.contender) == off] for off in (0, 1)]
        last = [[trial.compared["last"] for trial in side] for side in sides]
        during = [[fmean(score for _, score in t.evaluations) for t in side] for side in sides]
        form = ".1f" if abs(last[0][0]) > 10 else ".2f"
        yield (
            task.removesuffix(", shorter"),
            _flag(own[0], "steps"),
            *(spread(returns, form) for returns in last),
            *(with_interval(paired_difference(*both), form) for both in (last, during)),
        )


@table("joint_actions")
def joint_actions(journal: Journal) -> Rows:
    yield "Task", "Steps", "The rule's cost", "The policy's cost", "Ratio"
    for task in ("shop", "suppliers"):
        if own := journal.having(task=task):
            yield (
                f"`{task}`",
                f"{own[0]['steps']:,}",
                f"{own[0]['rule']:.1f}",
                spread((one["policy"] for one in own), ".1f"),
                middle((one["policy"] / one["rule"] for one in own), ".2f"),
            )


@table("joint_actions")
def joint_action_memory(journal: Journal) -> Rows:
    yield "Parts", "Choices in each", "Peak memory, MB"
    yield from ((x["parts"], x["choices"], x["peak_mb"]) for x in journal.lines if "parts" in x)


def _first_pass(lines: list[dict]) -> tuple[str, str, str]:
    """How many seeds met the target in training, and after how many steps and CPU seconds."""
    passed = [line["passed"] for line in lines if line["passed"]]
    return (
        count(line["passed"] for line in lines),
        spread((one["env_steps"] / 1000 for one in passed), ".0f"),
        spread((one["cpu_seconds"] for one in passed), ".0f"),
    )


_FIRST_PASS = ("Reached the target", "After thousand steps", "After CPU seconds")


@table("goals")
def goals(journal: Journal) -> Rows:
    tasks = {
        "bits": ("20 bits", "80,000"),
        "bits-without": ("20 bits, without hindsight", "80,000"),
        "maze": ("PointMaze_UMaze-v3", "24,000"),
        "maze-peer": ("PointMaze_UMaze-v3, Stable-Baselines3", "To the target"),
        "parking": ("parking-v0", "100,000"),
    }
    yield "Task", "Steps", "Success rate", *_FIRST_PASS
    for name, cells in tasks.items():
        if own := journal.having(name=name):
            # The peer's score is that of the evaluation that stopped it, and so does not compare.
            success = "" if name == "maze-peer" else spread((x["score"] for x in own), ".2f")
            yield *cells, success, *_first_pass(own)


@table("memory")
def memory(journal: Journal) -> Rows:
    tasks = {
        "repeat": ("POPGym's RepeatPreviousEasy", "16,000", ".2f"),
        "cartpole": ("CartPole, velocities hidden", "60,000", ",.0f"),
        "pendulum": ("Pendulum, velocity hidden", "12,000", ",.0f"),
    }
    yield "Task", "Steps", "With memory", "Without", *_FIRST_PASS, "The export differs by"
    for name, (task, steps, form) in tasks.items():
        if own := journal.having(name=name):
            sides = own, journal.having(name=f"{name}-without")
            scores = (spread((one["score"] for one in side), form) for side in sides)
            gap = max(abs(one["exported"] - one["score"]) for one in own)
            yield task, steps, *scores, *_first_pass(own), f"{round(gap, 12):.1g}"


@table("agents")
def agents(journal: Journal) -> Rows:
    figures = {
        "Rovers": ("Return", ",.0f"),
        "simple_spread": ("Return", ".1f"),
        "Tic-tac-toe": ("Lines of play lost", ".0%"),
        "Connect Four": ("Games won", ".0%"),
    }
    yield "Task", "Figure", "Steps", "The rule", "Best weights", "Last weights", "CPU seconds"
    for task, own in by_task(journal, figures).items():
        figure, form = figures[task]
        rule = format(own[0].compared["rule"], form) if "rule" in own[0].compared else ""
        yield task, figure, _flag(own[0], "steps"), rule, *_weights(own, form), _cpu(own)
