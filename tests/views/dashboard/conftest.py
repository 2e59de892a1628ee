"""Fixtures that start the dashboard on a Redis of its own, and open it in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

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
