"""Plays and scores policies, during a run and after it. All play through `playing`.

During a run, `evaluator` is the role. It asks `schedule` when to evaluate, has `scoring` do that
and keep the `leaderboard`, and ends the run with `closing`, which holds the `playoff`. After a run,
`weights` loads a checkpoint: for the user's own loop in `policy`, for a score in `on_demand`, for a
verdict against other policies in `comparing`, or for a file in `exporting`.
"""
