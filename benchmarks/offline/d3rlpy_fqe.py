"""Prints d3rlpy's fitted Q evaluation of some policies, as the mean value of the first states.

Usage, under the Python of d3rlpy's own environment: `d3rlpy_fqe.py ARRAYS.npz SEED`. The file has
a dataset's arrays, and as `policy NAME` each policy's action for every observation.
"""

import json
import sys

import d3rlpy
import numpy as np
import torch

UPDATES, TARGET_INTERVAL = 4000, 20
"""That is 200 backups, twice the horizon of its discount of 0.99."""


class Lookup:
    """Stands in for a d3rlpy algorithm, of which FQE asks only the action for an observation."""

    def __init__(self, observations: np.ndarray, actions: np.ndarray) -> None:
        self.impl, self._actions = self, torch.from_numpy(actions)
        self._rows = {obs.tobytes(): row for row, obs in enumerate(observations)}

    def predict_best_action(self, batch: torch.Tensor) -> torch.Tensor:
        # What follows a termination is all zeros, and its action does not count.
        return self._actions[[self._rows.get(obs.tobytes(), 0) for obs in batch.numpy()]]


def main(arrays: str, seed: str) -> None:
    torch.set_num_threads(1)
    data, values = dict(np.load(arrays)), {}
    policies = {key[7:]: data.pop(key) for key in list(data) if key.startswith("policy ")}
    obs = data["observations"]
    data["observations"] = obs = (obs - obs.mean(axis=0)) / obs.std(axis=0)
    data["rewards"] /= 10 * np.abs(data["rewards"]).mean()
    if is_continuous := data["actions"].dtype.kind == "f":
        mean, std = data["actions"].mean(), data["actions"].std()
        data["actions"] = (data["actions"] - mean) / std
        policies = {name: (actions - mean) / std for name, actions in policies.items()}
    firsts = np.roll(data["terminals"] | data["timeouts"], 1)
    config = d3rlpy.ope.FQEConfig(
        learning_rate=1e-3,
        encoder_factory=d3rlpy.models.VectorEncoderFactory([128, 128]),
        target_update_interval=TARGET_INTERVAL,
    )
    for name, actions in policies.items():
        d3rlpy.seed(int(seed))
        fqe = (d3rlpy.ope.FQE if is_continuous else d3rlpy.ope.DiscreteFQE)(
            Lookup(obs, actions), config
        )
        fqe.fit(
            d3rlpy.dataset.MDPDataset(**data),
            n_steps=UPDATES,
            n_steps_per_epoch=UPDATES,
            logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
            show_progress=False,
        )
        values[name] = float(fqe.predict_value(obs[firsts], actions[firsts]).mean())
    print(json.dumps(values))


if __name__ == "__main__":
    main(*sys.argv[1:])
