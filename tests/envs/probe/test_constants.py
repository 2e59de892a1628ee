"""The constants that the probe reads off a simulator, to say what differs."""

from types import SimpleNamespace

import numpy as np

from replayflow.pipeline.envs.probe.values import instance_values


def test_a_span_of_time_is_a_constant_like_any_other():
    class Plant(SimpleNamespace):
        pass

    values = instance_values([Plant(step=np.timedelta64(20, "s"))])
    assert values == {"Plant().step": "20 seconds"}
