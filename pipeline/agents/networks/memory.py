"""The recurrent layer, which all of an agent's networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from replayflow.pipeline.agents.transitions import Observation


class Memory(nn.Module):
    """An LSTM over encoded observations and the actions before them.

    On a CPU, torch runs an LSTM as one fused call, which takes a third of the time of its GRU.
    """

    def __init__(self, encoder: nn.Module, features: int, codes: int, width: int) -> None:
        """`features`, `codes` and `width` are the sizes of an encoding, an action and the LSTM."""
        super().__init__()
        self.encoder, self._widths = encoder, (width, width, codes)
        self.state_width = sum(self._widths)
        self.lstm = nn.LSTM(features + codes, width, batch_first=True)

    def input_layer(self) -> tuple[Tensor, Tensor]:
        """The weight and bias by which the LSTM takes in the encoder's features and the action."""
        of_input, _, input_bias, _ = self.lstm.parameters()
        return of_input, input_bias

    def forward(self, obs: Observation, state: Tensor) -> tuple[Tensor, Tensor]:
        """Takes one step. Returns the features that the agent sees, and the next recurrent state.

        That state still has the previous action's code, which the caller replaces once it has
        acted. The LSTM's step is written out, since the exporters take plain arithmetic at any
        batch size.
        """
        encoded, (output, cell, code) = self.encoder(obs), state.split(self._widths, dim=1)
        of_input, of_output, input_bias, output_bias = self.lstm.parameters()
        gates = functional.linear(torch.cat([encoded, code], dim=1), of_input, input_bias)
        gates = gates + functional.linear(output, of_output, output_bias)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        output = output_gate.sigmoid() * cell.tanh()
        return torch.cat([encoded, output], dim=1), torch.cat([output, cell, code], dim=1)

    def unroll(self, obs: Observation, real: Tensor, codes: Tensor, state: Tensor) -> Tensor:
        """The features that the agent sees along some sequences, as (rows, places, features).

        `real` is (rows, places), and marks the places that are no padding. `obs` has only those,
        end to end. `codes` are the actions between the places, and `state` is each row's first.
        """
        encoded = self.encoder(obs)
        encoded = encoded.new_zeros(*real.shape, encoded.shape[1]).index_put((real,), encoded)
        output, cell, code = (part.contiguous() for part in state.split(self._widths, dim=1))
        inputs = torch.cat([encoded, torch.cat([code[:, None], codes], dim=1)], dim=2)
        outputs, _ = self.lstm(inputs, (output[None], cell[None]))
        return torch.cat([encoded, outputs], dim=2)
