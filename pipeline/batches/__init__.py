"""Takes a stored run to its end, and conducts the runs of a batch.

A batch is several runs under one name: a group, which trains one setting on several seeds, or a
sweep, which searches over settings. Its runs are its members.

    kinds.py       tells a run, a group and a sweep apart, and creates and resumes each
    planning.py    checks a sweep before it is created
    owning.py      `own(run, driver)`, which every owner calls
    conductor.py   the one loop over a batch's members
    seeds.py       the strategy of a group
    search.py      the strategy of a sweep, with study.py and trial_faults.py

The first two run in the command's process, and the others in the owner's.
"""
