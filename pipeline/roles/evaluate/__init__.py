"""Plays and scores greedy policies, during a run and after it.

During a run, `evaluator` is the role. It asks `schedule` when to evaluate, has `scoring` do that,
and ends the run with `closing`. After a run, `weights` loads a checkpoint, for the user's own loop
in `policy`, for a score in `on_demand`, or for a file in `exporting`. All play through `playing`.
"""
