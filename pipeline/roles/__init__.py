"""The collector, the learner and the evaluator: short steps over what they are handed."""
