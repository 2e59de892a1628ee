"""The kernels are compiled once for all of a user's processes, and the user is told of it."""

import os
import subprocess
import sys

from replayflow.pipeline.agents.fused import cache
from tests.support.commands import ROOT

LEARN_ONCE = """
import hashlib
import numpy as np
from replayflow.pipeline.agents.fused.cache import announce_compilation
announce_compilation("dqn")
from tests.support.models import batch_for, build_kind, stacked
model = build_kind("dqn", "fused", {"agent.hidden": [33, 17]})
model.learn(stacked(batch_for(model, 100)), np.ones((1, 100), np.float32))
announce_compilation("dqn")
print(hashlib.sha256(model.dump_weights()).hexdigest())
"""


def test_processes_that_start_together_compile_once_outside_the_package_and_agree(tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def start():
        command = [sys.executable, "-c", LEARN_ONCE]
        return subprocess.Popen(command, cwd=ROOT, env=environment, **pipes)

    printed, said = zip(*(each.communicate() for each in [start(), start()]), strict=True)
    assert [words.count("Compiling the fused learner") for words in said] == [1, 1]
    assert "".join(printed).count("data saved") == len(list(tmp_path.rglob("*.nbc"))) > 0
    assert not list((ROOT / "pipeline").rglob("*.nb[ic]"))

    next(tmp_path.rglob("parameters.follow-*.nbi")).write_bytes(b"")
    again, silence = start().communicate()
    assert (again.count("data saved"), silence) == (1, "")
    # Whether a process has compiled a kernel or loaded it makes no difference to a single bit.
    assert len({output.split()[-1] for output in (*printed, again)}) == 1


def test_each_agents_first_compilation_is_announced(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cache, "_folder", lambda: tmp_path)
    cache.note_compiled("dqn")
    cache.announce_compilation("dqn")
    assert capsys.readouterr().err == ""
    cache.announce_compilation("sac")
    assert "Compiling the fused learner" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "_folder", lambda: tmp_path / "file" / "kernels")
    cache.announce_compilation("dqn")
    assert "cannot be written. Set XDG_CACHE_HOME" in capsys.readouterr().err
    with cache.locked_cache() as folder:
        assert folder is None
