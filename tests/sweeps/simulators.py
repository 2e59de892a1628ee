import os

from tests.simulators import Counting


class Dial(Counting):
    """Each episode is one step that earns `pay`, so a trial's score is its setting."""

    def __init__(self, pay=0.0, fault=None):
        if fault == "refuses" or (pay and os.environ.get("DIAL_IS_AWAY")):
            raise ValueError("no such dial")
        if fault == "crashes":
            os._exit(7)
        super().__init__(length=1)
        self.pay, self.fault, self.steps = pay, fault, 0

    def step(self, action):
        self.steps += 1
        if (self.fault == "breaks" or os.environ.get("DIAL_IS_AWAY")) and self.steps > 100:
            raise RuntimeError("the dial broke")
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest
