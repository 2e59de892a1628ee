"""Adam (Kingma and Ba 2015), on torch's fused kernel."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Gives the same steps and state as `torch.optim.Adam(fused=True)`.

    That class imports torch's compiler, which doubles the time that a run needs to load torch,
    and its bookkeeping is a tenth of a small network's update.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self._parameters, self.lr = list(parameters), lr
        self._state: dict[int, dict[str, Tensor]] = {}

    def descend(self, loss: Tensor) -> None:
        """One step down the gradient of `loss`, computed for these parameters alone."""
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward(inputs=[p for p in self._parameters if p.requires_grad])
        gradients = {i: p.grad for i, p in enumerate(self._parameters) if p.grad is not None}
        states = [self._state.get(index) or self._begin(index) for index in gradients]
        with torch.no_grad():
            adam(
                params=[self._parameters[index] for index in gradients],
                grads=list(gradients.values()),
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.lr,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._state = {}
        for index, stored in saved["state"].items():
            for key, value in self._begin(index).items():
                value.copy_(stored[key])

    def _begin(self, index: int) -> dict[str, Tensor]:
        """Not in `__init__`: only a learner needs this memory, on the device that it moves to."""
        parameter = self._parameters[index]
        self._state[index] = {
            "step": torch.zeros((), dtype=torch.float32, device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
        return self._state[index]
