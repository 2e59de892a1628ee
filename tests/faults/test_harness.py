"""A short campaign of faults, and proof that its audit can find fault."""

import numpy as np
import pytest

from benchmarks.faults.campaign import FAULTS, campaign
from benchmarks.faults.home import Home
from benchmarks.faults.ledger import audit


def test_a_run_survives_one_fault_of_each_kind(tmp_path, prefect_environment):
    # Prefect's server is the one that all tests share. `test_prefect.py` takes it away instead.
    kinds = [kind for kind in reversed(FAULTS) if kind != "kill -9 Prefect"]
    home = Home(tmp_path, **prefect_environment)
    runs = list(campaign(home, kinds, seed=0, steps=12_000, least_return=40, gap_seconds=0.2))
    assert [kind for run in runs for kind in run["faults"]] == kinds
    assert sum(run["restarts"] for run in runs) > 0


@pytest.mark.parametrize(
    ("stored", "killed", "found"),
    [
        ([0, 1, 2, 3, 4], (), {}),
        ([0, 1, 1, 2, 3, 4], (), {"doubled": 1}),
        ([0, 1, 3, 4], (7,), {"lost": 1}),
        ([0, 1, 2, 3], (), {"lost": 1}),
        ([0, 1, 2, 3], (7,), {"unsent": 1}),
        ([0, 1], (7,), {"unsent": 2, "lost": 1}),
    ],
)
def test_the_audit_finds_what_is_missing_or_doubled(tmp_path, stored, killed, found):
    np.int64(5).tofile(tmp_path / "7-100")
    counts = audit(np.array([(100, step) for step in stored]), tmp_path, killed, most_unsent=2)
    assert counts == {"rows": len(stored), "doubled": 0, "lost": 0, "unsent": 0} | found
