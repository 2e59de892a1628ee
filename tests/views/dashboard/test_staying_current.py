"""A page keeps up with its runs, and says so when it cannot."""

import json
import signal
import socket

from playwright.sync_api import expect
from websockets.sync.client import connect

from replayflow import Trainer
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs import reports, workers
from tests.support.commands import QUICK_FLAGS, UNHURRIED
from tests.support.pages import visit


def test_a_page_outlives_its_server_and_marks_what_is_out_of_date(browser, commands, url, name):
    command, page = commands(REPLAYFLOW_REDIS_URL=url), browser.new_page()
    training = command.start("train", UNHURRIED, "--run", name, "--local", *QUICK_FLAGS)
    server = command.start("dashboard", "--json")
    address = json.loads(server.stdout.readline())["url"]
    page.clock.install()
    page.goto(f"{address}#runs={name}")
    state, connection = page.locator("#title .badge"), page.get_by_role("status")
    expect(state).to_have_text("running")

    server.send_signal(signal.SIGSTOP)
    page.wait_for_timeout(1000)
    page.clock.run_for(4000)
    assert (state.inner_text(), connection.inner_text()) == ("was running", "Offline")
    expect(page.get_by_role("alert")).to_contain_text("Out of date")
    server.send_signal(signal.SIGCONT)
    expect(state).to_have_text("running")

    second = command.start("dashboard", "--json")
    assert json.loads(second.stdout.readline())["url"] != address
    server.terminate()
    server.communicate()
    training.kill()
    training.communicate()
    expect(state).to_have_text("was running")
    server = command.start("dashboard", "--json")
    assert json.loads(server.stdout.readline())["url"] == address
    expect(state).to_have_text("failed")
    expect(connection).to_have_text("Live")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.close()


def test_a_run_that_was_resumed_while_hidden_can_be_stopped(page, trainer, name, url, tmp_path):
    def hide(is_hidden):
        page.evaluate(
            """(value) => {
              Object.defineProperty(document, "hidden", { value, configurable: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    page.on("dialog", lambda question: question.accept())
    stop = page.get_by_role("button", name="Stop", exact=True)
    job = trainer(UNHURRIED, {"steps": 10**9}).train_async()
    page.get_by_role("link", name=name).click()
    stop.click()
    hide(True)
    assert job.result(60)[0].state == "stopped"
    job = Trainer.resume(name, url=url, home=tmp_path)
    hide(False)
    expect(page.get_by_role("status")).to_have_text("Live")
    stop.click()
    assert job.result(60)[0].state == "stopped"


def test_a_run_that_has_just_been_made_is_in_the_first_view(address, finished):
    with connect(f"ws{address.removeprefix('http')}live", proxy=None) as live:
        messages = map(json.loads, live)
        for name in (f"just-made-{number}" for number in range(3)):
            finished(name, {0: 1})
            live.send(json.dumps({"runs": [name]}))
            view = next(one for one in messages if one.get("asked") == [[name], None])
            assert view["runs"] == [name]


def test_a_live_log_keeps_its_place_and_the_selection(page, live_run, name):
    run = live_run().run
    workers.log(run, "collector-0", [f"line {number}" for number in range(490)])
    page.get_by_role("link", name=name).click()
    expect(page.get_by_text("line 489")).to_be_attached()
    read = page.locator("#logs div", has_text="line 250")
    read.select_text()
    place = read.bounding_box()
    workers.log(run, "collector-0", [f"news {number}" for number in range(100)])
    expect(page.get_by_text("news 99")).to_be_attached()
    assert "line 250" in page.evaluate("String(getSelection())")
    assert read.bounding_box() == place


def test_prefect_is_linked_only_while_it_answers(page, new_run):
    link = page.get_by_role("link", name="Open in Prefect")
    with socket.create_server(("127.0.0.1", 0)) as prefect:
        address = f"http://127.0.0.1:{prefect.getsockname()[1]}/runs/flow-run/1"
        for name, url in (("scripted", "javascript:alert(1)"), ("linked", address)):
            reports.publish(new_run(name=name), Event(run=name, state="finished", page=url))
            visit(page, f"runs={name}")
            expect(page.locator("#settings")).to_be_visible()
            expect(link).to_have_count(int(name == "linked"))
    expect(page.locator("#title")).to_contain_text("run replayflow server")
    expect(link).to_have_count(0)
