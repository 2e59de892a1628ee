"""CartPole steps itself in two processes, each with an `Actor`. One is killed on the way.

Run it as `python examples/own_simulator_loop.py`.
"""

import multiprocessing
import time

import gymnasium

from replayflow import Actor, Config, ExternalEnv, Trainer, load_policy

STEPS = 100_000
STEP_SECONDS = 0.0003
"""A pause in each step. An actor never waits for the learner, so a simulator as quick as this one
would outrun it."""


def drive(run):
    """Steps a simulator of its own with the actions of the run `run`, until that run is over."""
    simulator = gymnasium.make("CartPole-v1")
    with Actor.join(run) as actor:
        while not actor.over:
            obs, _ = simulator.reset()
            action = actor.begin(obs)
            while True:
                time.sleep(STEP_SECONDS)
                obs, reward, terminated, truncated, _ = simulator.step(action)
                if terminated or truncated:
                    actor.end(obs, reward, terminated)
                    break
                action = actor.step(obs, reward)


def score(policy, episodes=20):
    """The mean return of `policy`."""
    simulator, total = gymnasium.make("CartPole-v1"), 0.0
    for seed in range(episodes):
        (obs, _), ended = simulator.reset(seed=seed), False
        while not ended:
            obs, reward, terminated, truncated, _ = simulator.step(policy.act(obs))
            total, ended = total + reward, terminated or truncated
    return total / episodes


def main():
    cartpole = gymnasium.make("CartPole-v1")
    env = ExternalEnv(cartpole.observation_space, cartpole.action_space)
    # No evaluator chooses the best weights, so the last ones have to be steady.
    steady = {"learn.lr": 5e-4, "agent.kwargs.target_rate": 0.05}
    job = Trainer(Config.load(env=env, steps=STEPS, set=steady)).train_async()
    context = multiprocessing.get_context("spawn")
    drivers = [context.Process(target=drive, args=[job.name]) for _ in range(2)]
    for driver in drivers:
        driver.start()
    next(event for event in job if event.env_steps > STEPS / 3 or event.ended)
    drivers[0].kill()
    (result,) = job.result()
    for driver in drivers:
        driver.join()
    print(f"After {result.env_steps:,} steps, the policy scores {score(load_policy(job.name))}.")


if __name__ == "__main__":
    main()
