"""A distributional DQN (Dabney et al. 2018), as an algorithm of your own.

    replayflow train CartPole-v1 --target-return 475 \\
        --set agent.kind=examples/quantile_dqn.py:QuantileDQN
"""

import torch
from torch.nn import functional

from replayflow import Agent


class QuantileDQN(Agent):
    """Learns quantiles of each action's return, and acts on their mean."""

    def __init__(self, spec, quantiles=16, target_rate=0.02):
        super().__init__(spec)
        self.online = spec.network(spec.action_size * quantiles)
        self.target = spec.target(self.online, target_rate)
        self.register_buffer("levels", (torch.arange(quantiles) + 0.5) / quantiles)
        # An optimizer that is an attribute goes into checkpoints by itself.
        self.optimizer = torch.optim.Adam(self.online.parameters(), spec.lr, fused=True)

    def forward(self, obs):
        """The greedy action for each observation."""
        return obs.best_action(self.quantiles(self.online, obs).mean(dim=2))

    def priorities(self, batch):
        """The absolute TD error of each row, which a collector gives it as its first priority."""
        predicted, targets = self.predictions_and_targets(batch)
        return (targets - predicted).mean(dim=1).abs()

    def learn(self, batch, weights):
        """Takes one step on the quantile Huber loss. Returns new priorities, and figures to log."""
        predicted, targets = self.predictions_and_targets(batch)
        errors = targets[:, None, :] - predicted[:, :, None]
        huber = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        tilt = (self.levels[:, None] - (errors < 0).float()).abs()
        loss = ((tilt * huber).mean(dim=2).sum(dim=1) * weights).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.target.follow()
        return errors.detach().mean(dim=(1, 2)).abs(), {"loss": loss.detach()}

    def quantiles(self, network, obs):
        """The quantiles of every action, in the shape (batch, actions, quantiles)."""
        return network(obs).unflatten(1, (self.spec.action_size, -1))

    def of_action(self, network, obs, action):
        """The quantiles of the given actions, in the shape (batch, quantiles).

        An action of several discrete parts has an index for each part, and their values add up.
        """
        rows = torch.arange(len(action), device=action.device)[:, None]
        indices = action.reshape(len(action), -1)
        return self.quantiles(network, obs)[rows, indices].sum(dim=1)

    def predictions_and_targets(self, batch):
        """The quantiles of the actions taken, and their double Q-learning targets."""
        with torch.no_grad():
            following = self.of_action(self.target, batch.next_obs, self(batch.next_obs))
            targets = batch.reward[:, None] + batch.discount[:, None] * following
        return self.of_action(self.online, batch.obs, batch.action), targets
