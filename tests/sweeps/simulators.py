from tests.simulators import Counting


class Dial(Counting):
    """Each episode is one step that earns `pay`, so a trial's score is its setting."""

    def __init__(self, pay=0.0, fault=None):
        if fault == "refuses":
            raise ValueError("no such dial")
        super().__init__(length=1)
        self.pay, self.fault, self.steps = pay, fault, 0

    def step(self, action):
        self.steps += 1
        if self.fault == "breaks" and self.steps > 100:
            raise RuntimeError("the dial broke")
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest
