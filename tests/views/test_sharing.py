"""Nothing that is made to be shared holds a secret, while the simulator gets the real ones."""

import json

import gymnasium
import pytest

from replayflow import Config
from replayflow.pipeline.errors import RunFailedError
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import read_logs
from replayflow.pipeline.store import passwords
from replayflow.pipeline.views.dashboard.contents import ViewCache
from replayflow.pipeline.views.dashboard.feed import Feed
from replayflow.pipeline.views.dashboard.rows import Rows
from replayflow.pipeline.views.summary import markdown_summary
from tests.support.simulators.basic import Counting

TOKEN, PASSWORD, KEY = "hush-token", "hush-password", "hush-key"
DATABASE = f"postgres://me:{PASSWORD}@db/sim"
SETTINGS = {
    "steps": 300,
    "env.kwargs": {"token": TOKEN, "database": DATABASE, "max_tokens": 5, "maze": "S***G"},
    "env.wrappers": [{"id": f"{__name__}:Signed", "kwargs": {"headers": {"X-Api-Key": KEY}}}],
}


class Remote(Counting):
    def __init__(self, token, database, max_tokens, maze, lifetime=None):
        super().__init__()
        assert token.startswith(TOKEN) and database == DATABASE
        self.token, self.lifetime, self.steps = token, lifetime, 0

    def step(self, action):
        self.steps += 1
        if self.steps == self.lifetime:
            raise ConnectionError(f"{self.token} and {PASSWORD} have expired")
        return super().step(action)


class Signed(gymnasium.Wrapper):
    def __init__(self, env, headers):
        super().__init__(env)
        assert headers == {"X-Api-Key": KEY}


gymnasium.register("Remote-v0", f"{__name__}:Remote")


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(passwords, "_known", frozenset())


def shared(job, store, folder):
    """By place, the text that others may come to see."""
    run = Run.open(store, job.name)
    with Feed(store) as feed:
        entries = {one.name: feed.entries[one.name] for one in (run, *run.members())}
    events = [event for one in (run, *run.members()) for event in history(store, one.name)]
    return {
        "page": job.report(folder / "report.html").read_text(),
        "table": job.report(folder / "report.csv").read_text(),
        "dashboard": "".join(
            ViewCache(folder, Rows()).get([one], None, entries) for one in entries
        ),
        "list": str(Rows().get(entries)),
        "events": str(store.call("XRANGE", run.keys.history, "-", "+")) + str(events),
        "logs": str(read_logs(run)),
        "artifact": markdown_summary(entries[job.name].event),
    }


def leaks(places):
    return [place for place, text in places.items() if "hush" in text]


def test_reports_datasets_and_exports_hold_none(trainer, store, tmp_path):
    (job := trainer("Remote-v0", SETTINGS).train_async()).result()
    job.evaluate(1, out=tmp_path / "played")
    places = shared(job, store, tmp_path)
    places["dataset"] = (tmp_path / "played" / "data" / "metadata.json").read_text()
    places["export"] = job.export(tmp_path / "policy.pt2").with_suffix(".json").read_text()
    assert leaks(places) == []
    assert "max_tokens<td>5" in places["page"] and "postgres://me:***@db/sim" in places["page"]
    assert json.loads(json.loads(places["dataset"])["env_spec"])["kwargs"]["max_tokens"] == 5

    with pytest.raises(ValueError, match=r"env\.kwargs\.token and .* was starred out.*--set"):
        plan(Config.load(preload=tmp_path / "played"))
    given = SETTINGS | {"env.kwargs": {"token": TOKEN, "database": DATABASE}}
    again = plan(Config.load(preload=tmp_path / "played", set=given))
    assert again.config.env.kwargs == SETTINGS["env.kwargs"]


def test_an_error_that_quotes_one_bare_is_starred_out(trainer, store, tmp_path):
    job = trainer(Remote, SETTINGS | {"env.kwargs.lifetime": 20, "env.check": False}).train_async()
    with pytest.raises(RunFailedError, match=r"\*\*\* and \*\*\* have expired"):
        job.result()
    places = shared(job, store, tmp_path)
    assert leaks(places) == [] and "have expired" in places["page"]


def test_a_sweep_over_secrets_shows_none_and_its_winner_keeps_its_own(trainer, store, tmp_path):
    tokens = [f"{TOKEN}-a", f"{TOKEN}-b"]
    settings = SETTINGS | {"eval.env_kwargs.token": TOKEN}
    job = trainer(Remote, settings).sweep({"env.kwargs.token": tokens})
    assert job.best().settings["env.kwargs.token"] in tokens
    assert leaks(shared(job, store, tmp_path)) == []
