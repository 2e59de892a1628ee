"""Scores all the weights that pass the gate, as an offline policy goes online."""

import time
from collections.abc import Callable
from functools import partial
from itertools import product

import gymnasium
import numpy as np

from benchmarks.journal import Line
from benchmarks.offline.bench import Bench, score
from benchmarks.offline.datasets import RECORDINGS, dataset
from benchmarks.offline.logs import true_returns
from examples import tank
from replayflow import Actor, Config, ExternalEnv, load_policy
from replayflow.pipeline.roles.evaluate.policy import Policy
from replayflow.pipeline.roles.evaluate.weights import policy_record
from replayflow.pipeline.runs.gate import Offers, read_offers
from replayflow.pipeline.runs.run import Run

SIMULATOR_STEPS, LIVE_STEPS, RULE_STEPS = 60_000, 150_000, 100_000
TANK = ExternalEnv(tank.Tank.observation_space, tank.Tank.action_space)
_WINDOW_EPISODES = 25


def plant(env_id: str) -> ExternalEnv:
    """The spaces of `env_id` alone, so that a run has no simulator."""
    env = gymnasium.make(env_id)
    return ExternalEnv(env.observation_space, env.action_space)


def _without_simulator(name: str) -> dict:
    return {"id": f"{__name__}:plant", "kwargs": {"env_id": RECORDINGS[name].env}}


def _offline_run(bench: Bench, name: str, seed: int) -> Line:
    """Trains with no simulator, and scores the weights that the held-out episodes have chosen."""
    run, source = f"{name}-held-out-{seed}", f"minari:{dataset(name).id}"

    def measure() -> Line:
        settings = {"learn.batch_size": 256, "learn.threads": 1, "learner_steps": 10_000}
        config = Config.load(env=_without_simulator(name), preload=source, seed=seed, set=settings)
        (result,) = bench.trainer(run, config).train()
        act = load_policy(run, home=bench.workspace.home).act
        return {"run": run, "score": score(RECORDINGS[name].env, act), **dict(result.estimate)}

    return bench.once(measure, part="offline", dataset=name, seed=seed)


class _Passes:
    """Keeps every version of a run's weights that has passed its gate."""

    def __init__(self, bench: Bench, run: str) -> None:
        self._run, self._offers, self._seen = Run.open(bench.workspace.store, run), Offers(), {}

    def look(self) -> None:
        self._offers = read_offers(self._run, self._offers)
        if passed := self._offers.passed:
            self._seen[passed.version] = passed.data

    def policies(self) -> list[Callable]:
        self.look()
        return [Policy(policy_record(self._run), data).act for data in self._seen.values()]

    def figures(self, env_id: str) -> Line:
        """The scores of those weights. The first are the offline policy's."""
        return {"scores": [score(env_id, act) for act in self.policies()]}


def with_simulator(bench: Bench, seeds: list[int], names: list[str]) -> None:
    """Measures the scores of what an actor would be given, beside collectors and evaluations."""

    def measure(name: str, seed: int) -> Line:
        env_id, parent = RECORDINGS[name].env, _offline_run(bench, name, seed)["run"]
        settings = {"eval.every": 4000, "learn.threads": 1, "steps": SIMULATOR_STEPS}
        config = Config.load(env=env_id, from_run=parent, seed=seed, set=settings)
        job = bench.trainer(f"{name}-online-{seed}", config).train_async()
        passes = _Passes(bench, job.name)
        while not job.done():
            passes.look()
            time.sleep(0.1)
        return passes.figures(env_id)

    for name, seed in product(names, seeds):
        bench.once(partial(measure, name, seed), part="online", dataset=name, seed=seed)


def live(bench: Bench, seeds: list[int], names: list[str]) -> None:
    """Measures the same for one actor and no simulator, and how its own episodes went."""

    def measure(name: str, seed: int) -> Line:
        env_id, parent = RECORDINGS[name].env, _offline_run(bench, name, seed)["run"]
        config = Config.load(
            env=_without_simulator(name), from_run=parent, seed=seed, steps=LIVE_STEPS
        )
        job = bench.trainer(f"{name}-live-{seed}", config, local=False).train_async()
        passes, env, episodes = _Passes(bench, job.name), gymnasium.make(env_id), []
        env.reset(seed=seed)
        with Actor.join(job.name, home=bench.workspace.home) as actor:
            while not actor.over:
                passes.look()
                episodes.append((_episode(actor, env), actor.player))
        job.result()
        figures, returns = passes.figures(env_id), np.array([total for total, _ in episodes])
        windows = np.convolve(returns, np.ones(_WINDOW_EPISODES), "valid") / _WINDOW_EPISODES
        trials = [total for total, player in episodes if player == "trial"]
        return figures | {"worst_window": windows.min(), "on_trial": np.mean(trials)}

    for name, seed in product(names, seeds):
        bench.once(partial(measure, name, seed), part="live", dataset=name, seed=seed)


def from_a_rule(bench: Bench, seeds: list[int]) -> None:
    """Measures the returns of what passes, when a tank's actor begins with its controller."""

    def measure(seed: int) -> Line:
        env = tank.Tank()
        settings = {"eval.baseline": "examples/tank.py:proportional", "steps": RULE_STEPS}
        config = Config.load(env=f"{__name__}:TANK", seed=seed, set=settings)
        job = bench.trainer(f"tank-rule-{seed}", config, local=False).train_async()
        passes = _Passes(bench, job.name)
        env.reset(seed=seed)
        with Actor.join(job.name, home=bench.workspace.home) as actor:
            while not actor.over:
                passes.look()
                _episode(actor, env)
                time.sleep(0.1)  # A plant is slower than the learner.
        job.result()
        rule = true_returns("tank", tank.proportional, 200, batched=False).mean()
        scores = [rule, *(true_returns("tank", act, 200).mean() for act in passes.policies())]
        return {"scores": scores}

    for seed in seeds:
        bench.once(partial(measure, seed), part="rule", dataset="tank", seed=seed)


def _episode(actor: Actor, env: gymnasium.Env) -> float:
    action, total = actor.begin(env.reset()[0]), 0.0
    while True:
        obs, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        if terminated or truncated:
            actor.end(obs, reward, terminated=terminated)
            return total
        action = actor.step(obs, reward)
