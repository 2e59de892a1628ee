"""Which weights actors are given, with the learner and the evaluator stepped by hand."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium import spaces

from replayflow import Actor, Config, ExternalEnv, Trainer, load_policy
from replayflow.pipeline.config import changed
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.resume import reconfigured
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.roles.evaluate.live_gate import MOST_EPISODES, passes
from replayflow.pipeline.runs import checkpoints, gate
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.variation import Variation
from replayflow.pipeline.runs.workers import WorkerId
from tests.support.servers import wait_for
from tests.support.simulators.basic import Counting

PLANT = ExternalEnv(spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,)))
SMALL = {"agent.hidden": [8], "agent.kind": "td3", "steps": 10**6, "collect.collectors": 0}
EXACT = {"collect.exploration": 0, "collect.trial_share": 0.5}


def rule(obs):
    return [0.25]


class Valve(Counting):
    """Pays its one action."""

    observation_space, action_space = PLANT.observation_space, PLANT.action_space

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


@pytest.fixture
def start(workspace, name):
    def make(settings, env=PLANT):
        return create(workspace, plan(Config.load(env=env, set=SMALL | settings), name))

    return make


def publish(run, action, updates):
    """Publishes weights whose action is always `action`, as a learner would."""
    model = torch_model(run.config, run.record.spaces)
    *others, bias = model.agent.actor.parameters()
    for tensor in others:
        tensor.data.zero_()
    bias.data.fill_(np.arctanh(action))
    checkpoints.publish_weights(run, Weights(1, updates, model.dump_weights()))
    run.update(RunState(learner_steps=updates))


def episode(actor):
    """Plays an episode that pays its one action. Returns who played it, and that action."""
    (action,) = actor.begin([0])
    actor.end([0], action)
    return actor.player, round(float(action), 3)


def test_an_actor_begins_with_the_rule_and_leaves_it_only_for_weights_that_beat_it(start):
    run = start({"eval.baseline": f"{__file__}:rule", **EXACT})
    publish(run, 0.9, updates=1)
    with (
        Actor.join(run.name, url=run.store.url) as actor,
        closing(Worker(run, WorkerId("evaluator"))) as judge,
    ):

        def play_until(condition):
            played = []
            wait_for(lambda: played.append(episode(actor)) or (judge.step() and condition(played)))
            return set(played)

        # No weights are tried before they have cloned the rule.
        assert play_until(lambda played: len(played) == 10) == {("baseline", 0.25)}
        publish(run, -0.5, updates=2)
        run.update(RunState(variation=Variation(continuous=[0], discrete=[])))
        played = play_until(lambda _: not gate.read_offers(run, gate.Offers()).trial)
        assert played == {("baseline", 0.25), ("trial", -0.5)}
        with pytest.raises(InputError, match="have beaten its baseline"):
            load_policy(run.name, url=run.store.url)
        publish(run, 0.5, updates=3)
        assert ("passed", 0.5) in play_until(lambda played: played[-1][0] == "passed")
        publish(run, 0.3, updates=4)
    assert load_policy(run.name, url=run.store.url).act([0]) == pytest.approx(0.5)


def test_beside_a_simulator_an_actor_keeps_the_first_policy_until_one_scores_as_well(
    start, url, name, tmp_path
):
    first = Config.load(env=Valve, set={**SMALL, "collect.collectors": 1, "steps": 1200})
    Trainer(first, run=f"{name}-0", url=url, home=tmp_path, local=True).train()
    kept = round(float(load_policy(f"{name}-0", url=url).act([0])[0]), 3)
    run = start({"from_run": f"{name}-0", "eval.every": 1, "eval.budget": None, **EXACT}, Valve)
    with (
        Actor.join(run.name, url=url) as actor,
        closing(Worker(run, WorkerId("evaluator"))) as judge,
    ):
        for updates, (action, expected) in enumerate([(kept - 0.5, kept), (0.9999, 1.0)], 1):
            publish(run, action, updates)
            given = set()

            def is_evaluated(updates=updates, given=given):
                given.add(episode(actor)[1])
                judge.step()
                return (run.state().evaluation or {}).get("learner_steps") == updates

            wait_for(is_evaluated)
            with Actor.join(run.name, url=url) as newcomer:
                assert episode(newcomer) == (None, expected)
            assert given <= {kept, expected}


def test_a_gate_that_a_resume_turns_on_begins_with_the_runs_weights(start):
    run = start({"collect.gate": False, **EXACT}).revised(began_with_policy=True)
    publish(run, 0.5, updates=1)
    run = reconfigured(run, changed(run.config, {"collect.gate": True}), fresh_replay=False)
    with Actor.join(run.name, url=run.store.url) as actor:
        assert episode(actor) == ("passed", 0.5)


def test_behind_a_gate_an_actor_explores_gently(start):
    run = start({"eval.baseline": f"{__file__}:rule"})
    publish(run, 0.0, updates=1)
    checkpoints.save_unscored_best(run, checkpoints.published_weights(run))
    with Actor.join(run.name, url=run.store.url) as actor:
        assert np.std([episode(actor)[1] for _ in range(200)]) == pytest.approx(0.05, rel=0.25)


def test_weights_that_are_worse_rarely_pass_by_luck_and_better_ones_mostly_do():
    rng = np.random.default_rng(0)

    def share_that_passes(gain):
        def trial():
            ours, theirs = rng.normal(gain, 1, MOST_EPISODES), rng.normal(0, 1, 100)
            verdicts = (passes(list(ours[: n + 1]), list(theirs)) for n in range(MOST_EPISODES))
            return next(verdict for verdict in verdicts if verdict is not None)

        return np.mean([trial() for _ in range(200)])

    assert share_that_passes(-0.4) < 0.02 and share_that_passes(1) > 0.9
    assert passes([500] * 5, [500] * 9) is True


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eval.baseline": "random"}, "is your rule"),
        ({"eval.baseline": f"{__file__}:rule", "collect.gate": False}, "no actor would play"),
        ({"eval.baseline": f"{__file__}:rule", "agent.offline": False}, "untrained weights"),
        ({"eval.baseline": f"{__file__}:absent"}, "absent"),
    ],
)
def test_a_baseline_that_actors_could_not_begin_with_is_refused(start, settings, message):
    with pytest.raises(InputError, match=message):
        start(settings)
