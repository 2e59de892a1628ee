"""Adam (Kingma and Ba 2015), on torch's fused kernel."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam:
    """An optimizer with the same steps and state as `torch.optim.Adam(fused=True)`.

    It stands in for that class, which imports torch's compiler and so doubles the time that a run
    needs to load torch, and whose bookkeeping takes a tenth of a small network's update.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self.parameters, self.param_groups = list(parameters), [{"lr": lr}]
        self.steps = 0
        """The updates so far. The state has this count too, but reading it would wait for a GPU."""
        self._state: dict[int, dict[str, Tensor]] = {}

    @property
    def lr(self) -> float:
        """The learning rate, which a schedule sets through `param_groups` as for torch's own."""
        return self.param_groups[0]["lr"]

    def descend(self, loss: Tensor) -> None:
        """Takes one step down the gradient of `loss`, computed for its own parameters alone."""
        for parameter in self.parameters:
            parameter.grad = None
        loss.backward(inputs=[p for p in self.parameters if p.requires_grad])
        gradients = {i: p.grad for i, p in enumerate(self.parameters) if p.grad is not None}
        states = [self._state_of(index) for index in gradients]
        self.steps += 1
        with torch.no_grad():
            adam(
                params=[self.parameters[index] for index in gradients],
                grads=list(gradients.values()),
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=True,
                amsgrad=False,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=self.lr,
                weight_decay=0,
                eps=EPSILON,
                maximize=False,
            )

    def restart(self) -> None:
        """Forgets the gradients so far, beside which much smaller ones would hardly count."""
        self.steps = 0
        for state in self._state.values():
            for values in state.values():
                values.zero_()

    def state_dict(self) -> dict[str, Any]:
        """The moments and the count of each parameter, in the form that torch's optimizers give."""
        return {"state": self._state if self.steps else {}}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Undoes `state_dict`. It copies in place, since the fused backend has views of these."""
        for index, stored in saved["state"].items():
            for key, value in self._state_of(index).items():
                value.copy_(stored[key])
        self.steps = max((int(stored["step"]) for stored in saved["state"].values()), default=0)

    def keep_state_in(
        self, steps: Iterable[Tensor], means: Iterable[Tensor], squares: Iterable[Tensor]
    ) -> None:
        """Has these tensors of zeros, one of each for each parameter, hold its state."""
        for index, own in enumerate(zip(steps, means, squares, strict=True)):
            self._state[index] = dict(zip(("step", "exp_avg", "exp_avg_sq"), own, strict=True))

    def _state_of(self, index: int) -> dict[str, Tensor]:
        """The state of one parameter.

        It is made on first use, since only a learner needs it, and only once it is on its device.
        """
        if index not in self._state:
            parameter = self.parameters[index]
            self._state[index] = {
                "step": torch.zeros((), dtype=torch.float32, device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        return self._state[index]
