"""Scores three partly observed tasks, with memory and without. Needs popgym and the onnx extra.

Each policy with memory is also exported, and played by onnxruntime on `evaluate`'s episodes.
"""

from functools import partial
from statistics import fmean

import gymnasium
import numpy as np
import onnxruntime

from benchmarks.rows.scores import (
    EPISODES,
    EXAMPLES,
    Task,
    command,
    last_line,
    run_trials,
    train,
)
from replayflow.pipeline.envs.seeding import Stream, episode_seeds
from replayflow.pipeline.usercode.loading import load_object

REPEAT = ("--config", EXAMPLES / "repeat_previous.toml")
TASKS = {
    "repeat": Task("popgym.envs.repeat_previous:RepeatPreviousEasy", 16_000, 0.9, settings=REPEAT),
    "cartpole": Task(f"{EXAMPLES}/hidden_velocity.py:cartpole", 60_000, 475),
    "pendulum": Task(f"{EXAMPLES}/hidden_velocity.py:pendulum", 12_000, -200),
}


def play(session: onnxruntime.InferenceSession, env: gymnasium.Env, seed: int) -> float:
    """The return of one episode under an exported policy, whose state is carried along."""
    (obs, _), total, ended = env.reset(seed=seed), 0.0, False
    state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    while not ended:
        feed = {"obs": np.array([obs], env.observation_space.dtype), "state": state}
        action, state = session.run(["action", "next_state"], feed)
        obs, reward, terminated, truncated, _ = env.step(action[0])
        total, ended = total + float(reward), terminated or truncated
    return total


def exported_score(task: Task, home: str) -> dict:
    """Exports the run in `home` to ONNX, and scores that file on `evaluate`'s episodes."""
    last_line(command("export", "run", "--out", f"{home}/policy.onnx", "--home", home, "--json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{home}/policy.onnx", options)
    seeds = episode_seeds(EPISODES, 0, Stream.EVALUATE)
    env = load_object(task.env)()
    return {"exported": fmean(play(session, env, seed) for seed in seeds)}


def with_memory(task: Task, seed: int) -> dict:
    return train(task, seed, ("--set", "agent.memory=64"), partial(exported_score, task))


def main() -> None:
    trials = {name: partial(with_memory, task) for name, task in TASKS.items()}
    without = {
        f"{name}-without": partial(train, task, flags=("--set", "agent.memory=0"))
        for name, task in TASKS.items()
    }
    run_trials("memory", __doc__, trials | without)


if __name__ == "__main__":
    main()
