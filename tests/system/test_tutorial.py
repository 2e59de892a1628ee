"""The tutorial's files and commands, taken from its page, lead to what it says."""

import os
import re
import shlex
import sys
from pathlib import Path

import httpx
import pytest

from replayflow import load_policy
from tests.support.commands import ROOT


def test_the_tutorial_leads_to_a_policy_in_c_that_beats_the_rule(commands, prefect_environment):
    cli = commands(**prefect_environment)
    page, said = (ROOT / "docs/tutorial.md").read_text(), {}
    cli.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for name, text in re.findall(r"(?s)```\w+ file=(\S+)\n(.*?)```", page):
        (cli.folder / name).write_text(text)
    for line in "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).splitlines():
        program, *words = shlex.split(line)
        process = cli.start(*words, program=program)
        if words == ["dashboard"]:
            address = process.stdout.readline().split()[-1]
            assert "<title>replayflow" in httpx.get(address, trust_env=False).text
            process.terminate()
            process.communicate()
            continue
        said[words[0] if program == "replayflow" else program], errors = process.communicate()
        assert process.returncode == 0, errors

    assert f"```\n{said['check-env']}```" in page
    assert "It is better than the baseline" in said["train"]
    assert "tank is better than tank.py:rule" in said["compare"]
    assert (cli.folder / "compare.html").exists()
    watts = int(said["./controller"].removesuffix(" W\n"))
    policy = load_policy("tank", home=cli.folder / ".replayflow")
    assert watts == pytest.approx(policy.act([44.8, 45, 2500, 1.2])[0], abs=1)
