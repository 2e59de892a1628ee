"""One machine and a changing queue of jobs, with two rules that choose the next job.

    replayflow train examples/dispatch.py:Dispatch --set env.picks=obs --steps 1500000 --run queue
    replayflow compare examples/dispatch.py:rule examples/dispatch.py:first_come queue

The observation is the set of waiting jobs. Each has its length, the time until it is due, and its
weight. The action is the index of one of them. The reward is minus the weighted minutes by which
jobs are late, as they accrue. An episode has 40 jobs.
"""

import gymnasium
import numpy as np

JOBS = 40


class Dispatch(gymnasium.Env):
    """A queue of up to `places` jobs, which arrive `minutes_apart` on average."""

    def __init__(self, places=12, minutes_apart=28):
        job = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float32)
        self.observation_space = gymnasium.spaces.Sequence(job, stack=True)
        self.action_space = gymnasium.spaces.Discrete(places)
        self.places, self.minutes_apart = places, minutes_apart

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        arrivals = np.cumsum(rng.exponential(self.minutes_apart, JOBS))
        lengths = rng.uniform(5, 60, JOBS)
        dues = arrivals + lengths * rng.uniform(1, 4, JOBS)
        jobs = np.stack([arrivals, lengths, dues, rng.integers(1, 11, JOBS)], axis=1)
        self.coming, self.queue, self.now = jobs.tolist(), [], 0.0
        return self.observe(), {}

    def step(self, action):
        before = self.lateness()
        self.now += self.queue[action][1]
        reward = before - self.lateness()
        self.queue.pop(action)
        return self.observe(), reward, not self.queue, False, {}

    def lateness(self):
        return sum(weight * max(0, self.now - due) for *_, due, weight in self.queue + self.coming)

    def observe(self):
        """Lets the jobs in that have arrived. An idle machine waits for the next."""
        if self.coming and not self.queue:
            self.now = max(self.now, self.coming[0][0])
        while self.coming and self.coming[0][0] <= self.now and len(self.queue) < self.places:
            self.queue.append(self.coming.pop(0))
        jobs = [(length, due - self.now, weight) for _, length, due, weight in self.queue]
        return np.float32(jobs).reshape(-1, 3)


def first_come(jobs):
    """First come, first served."""
    return 0


def rule(jobs):
    """Apparent tardiness cost: the most weight for each minute, less so for a job that can wait."""
    length, due_in, weight = jobs.T
    return np.argmax(weight / length * np.exp(-np.maximum(due_in - length, 0) / 50))
