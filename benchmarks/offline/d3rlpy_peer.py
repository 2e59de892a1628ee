"""Trains d3rlpy's TD3+BC or discrete CQL, and saves the policy as TorchScript.

Usage, under the Python of d3rlpy's own environment: `d3rlpy_peer.py ARRAYS.npz POLICY.pt UPDATES
SEED`.
"""

import sys

import d3rlpy
import numpy as np
import torch


def main(arrays: str, policy: str, updates: str, seed: str) -> None:
    torch.set_num_threads(1)
    d3rlpy.seed(int(seed))
    data = dict(np.load(arrays))
    layers = d3rlpy.models.VectorEncoderFactory([128, 128], use_layer_norm=True)
    common = {
        "batch_size": 256,
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
    }
    if data["actions"].dtype.kind == "f":
        config = d3rlpy.algos.TD3PlusBCConfig(
            actor_encoder_factory=layers, critic_encoder_factory=layers, **common
        )
    else:
        # Its defaults are for millions of Atari updates: the target would move twice in all.
        config = d3rlpy.algos.DiscreteCQLConfig(
            encoder_factory=layers, learning_rate=3e-4, target_update_interval=200, **common
        )
    agent = config.create(device="cpu:0")
    agent.fit(
        d3rlpy.dataset.MDPDataset(**data),
        n_steps=int(updates),
        n_steps_per_epoch=int(updates),
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    agent.save_policy(policy)


if __name__ == "__main__":
    main(*sys.argv[1:])
