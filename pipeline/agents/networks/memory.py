"""The recurrent layer, which all of an agent's networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from replayflow.pipeline.agents.agent import Observation


class Memory(nn.Module):
    """An LSTM over encoded observations and the actions before them.

    On a CPU, torch runs an LSTM as one fused call, which takes a third of the time of its GRU.
    """

    def __init__(self, encoder: nn.Module, features: int, codes: int, width: int) -> None:
        super().__init__()
        self.encoder, self._widths = encoder, (width, width, codes)
        self.lstm = nn.LSTM(features + codes, width, batch_first=True)

    def forward(self, obs: Observation, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: what the agent sees, and the next state with the old action still in it.

        It is written out, since the exporters take plain arithmetic at any batch size.
        """
        encoded, (output, cell, code) = self.encoder(obs), state.split(self._widths, dim=1)
        of_input, of_output, input_bias, output_bias = self.lstm.parameters()
        gates = functional.linear(torch.cat([encoded, code], dim=1), of_input, input_bias)
        gates = gates + functional.linear(output, of_output, output_bias)
        admit, keep, candidate, show = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        output = show.sigmoid() * cell.tanh()
        return torch.cat([encoded, output], dim=1), torch.cat([output, cell, code], dim=1)

    def unroll(self, obs: Observation, real: Tensor, codes: Tensor, state: Tensor) -> Tensor:
        """What the agent sees at each place of some sequences, as (rows, places, features).

        `real` marks the places that `obs` holds, and `codes` are the actions between places.
        """
        encoded = self.encoder(obs)
        encoded = encoded.new_zeros(*real.shape, encoded.shape[1]).index_put((real,), encoded)
        output, cell, code = (part.contiguous() for part in state.split(self._widths, dim=1))
        inputs = torch.cat([encoded, torch.cat([code[:, None], codes], dim=1)], dim=2)
        outputs, _ = self.lstm(inputs, (output[None], cell[None]))
        return torch.cat([encoded, outputs], dim=2)
