"""Starts and watches the processes of a run's roles.

    Where the owner or a joiner is    supervisor.py, which uses starters.py and child.py; joining.py
    The fork server                   forkserver.py
    A role's process                  role_process.py, with its end of link.py

A local run has no such processes: local.py steps its roles in turn.
"""
