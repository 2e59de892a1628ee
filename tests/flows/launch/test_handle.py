"""An owner that was started in advance, and then gets no run, leaves no process behind."""

import sys

DISMISS_AT_FIRST_CHILD = """
import psutil
from replayflow.flows.launch.handle import warm_owner

with warm_owner("home", local=False, starts_roles=True):
    while len(psutil.Process().children(recursive=True)) < {processes}:
        pass
"""


def test_an_owner_that_is_dismissed_while_it_starts_a_process_ends_that_too(commands, tmp_path):
    cli = commands()
    for processes in (2, 3) * 5:
        script = cli.start(
            "-c", DISMISS_AT_FIRST_CHILD.format(processes=processes), program=sys.executable
        )
        assert script.communicate() == ("", "")
        assert cli.processes() == [] and list(tmp_path.iterdir()) == []
