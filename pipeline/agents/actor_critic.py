"""What TD3 and SAC do alike: all that concerns their critics, given the TD errors."""

from abc import abstractmethod

from torch import Tensor

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import Agent, Observation, Transitions
from replayflow.pipeline.agents.losses import huber, weighted_mean
from replayflow.pipeline.agents.networks.critics import TwinCritics
from replayflow.pipeline.agents.networks.layers import Target, rescale_outputs


class ActorCritic(Agent):
    critics: TwinCritics
    target_critics: Target
    critic_optimizer: Adam

    def greedy_value(self, obs: Observation) -> Tensor:
        return self.critics.first_value(obs, self(obs))

    def rescale_values(self, factor: float) -> None:
        """Multiplies all its values by `factor`, when the unit of reward has changed."""
        rescale_outputs(factor, self.critics, self.target_critics)

    def priorities(self, batch: Transitions) -> Tensor:
        return self._errors(batch)[0].abs().mean(dim=0)

    def _learn_critics(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None, huber_width: float
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """One update. Returns the new priorities, the TD targets and the metrics."""
        errors, values = self._errors(batch)
        loss = weighted_mean(huber(errors, huber_width), weights)
        metrics = self.critics.conservative_loss(batch, imitation)
        self.critic_optimizer.descend(sum(metrics.values(), loss))
        metrics |= {"loss": loss, "q_mean": values.mean()}
        return errors.detach().abs().mean(dim=0), (values + errors)[0], metrics

    @abstractmethod
    def _errors(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Both critics' TD errors, and the values that have them."""
