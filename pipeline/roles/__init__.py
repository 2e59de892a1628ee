"""The roles of a run: the collector, the learner and the evaluator.

Each does its work in short steps, with collaborators that `builder` hands it.
"""
