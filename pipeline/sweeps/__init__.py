"""A group whose runs have settings of their own, which Optuna proposes and prunes."""
