"""Fixtures that start the dashboard on a Redis of its own, and open it in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.progress.scores import summarize
from replayflow.pipeline.runs import reports
from replayflow.pipeline.runs.evaluations import Evaluation, save_evaluation
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.views.report.writing import write_report
from tests.support.commands import Command
from tests.support.servers import RedisServer


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    """These tests count the runs that they see, and restart the server."""
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture(scope="module")
def address(shared_redis, tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("dashboard"))
    dashboard = command.start("dashboard", "--json", "--redis", shared_redis.url)
    try:
        yield json.loads(dashboard.stdout.readline())["url"]
    finally:
        dashboard.terminate()
        _, errors = dashboard.communicate()
    assert "Traceback" not in errors, errors


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium")) is None:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser, address, shared_redis):
    """The list, with no run yet. A script's error, or a request to elsewhere, fails the test."""
    shared_redis.client.flushall()
    page, complaints = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    page.on("request", lambda one: one.url.startswith(address) or complaints.append(one.url))
    page.goto(address)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    yield page
    page.close()
    assert complaints == []


@pytest.fixture
def finished(new_run):
    """Stores a finished run without training it. `scores` are its evaluations' returns by step."""

    def store(name, scores, settings=(), env="CartPole-v1", group=None, seconds=None, **result):
        run = new_run({"env.check": False, **dict(settings)}, env, name).revised(group=group)
        for place, (step, score) in enumerate(scores.items()):
            when = {"time": place / 10, "seconds": seconds or step / 100}
            steps = {"env_steps": step, "learner_steps": step // 2}
            fields = dict(summarize([])) | {"return_mean": score} | when | steps
            save_evaluation(run, Evaluation(**fields, version=str(step), term=run.term))
        best = max(scores.values())
        steps |= {f"eval_{key}": count for key, count in steps.items()}
        event = Event(run=name, state="running", eval_return=score, best_return=best, **steps)
        result = {"eval_return": best, "eval_episodes": 20, **result}
        reports.publish(run, reports.concluded(event, "finished", **result))
        return run

    return store


@pytest.fixture
def finished_group(new_run, finished):
    """Stores a finished group with a run for each of the given `scores`."""

    def store(name, *scores):
        members = tuple(f"{name}-{number}" for number in range(len(scores)))
        for member, own in zip(members, scores, strict=True):
            finished(member, own, group=name)
        group = new_run({"env.check": False}, name=name).revised(members=members)
        reports.publish(group, Event(run=name, state="finished", runs_total=len(members)))

    return store


@pytest.fixture
def report(browser, store, tmp_path):
    """Writes a report of the runs with the given names, and opens it in a tab of its own."""
    tab = browser.new_page()

    def open_one(*names):
        write_report([Run.open(store, name) for name in names], tmp_path / "report.html")
        tab.goto((tmp_path / "report.html").as_uri())
        return tab

    yield open_one
    tab.close()
