"""The dashboard, through its command and in a real browser."""

import re
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from replayflow import RunFailedError
from replayflow.pipeline.envs.info_sums import GAME_RESULTS
from replayflow.pipeline.progress.events import Difference, Estimate, Event, InfoSum
from replayflow.pipeline.runs import reports, workers
from replayflow.pipeline.runs.evaluations import read_evaluations
from tests.support.pages import chart, step_shown, values_at, visit, zoom
from tests.support.simulators.basic import Breaking

MARKUP = "</pre><script>document.title='ran'</script><img src=x>"


def marked(obs, action, next_obs, info):
    return {MARKUP: 1.0}


def test_a_run_is_followed_from_its_start_to_its_end(page, trainer, name, store):
    expect(page.locator(".empty pre")).to_contain_text("replayflow train CartPole-v1 --redis")
    job = trainer("MountainCar-v0", {"env.max_episode_steps": 20, "steps": 10**9}).train_async()
    expect(page.locator(".runs .badge")).to_have_text(["running", re.compile(r"\d finding")])
    page.get_by_role("link", name=name).click()
    expect(page.locator("#title .badge")).to_have_text("running")
    expect(page.locator("#work tbody tr")).to_have_count(4)
    expect(page.locator("#work")).to_contain_text("waits for")
    steps = page.locator(".tile", has_text="Steps").locator("strong")
    expect(steps).not_to_have_text(steps.inner_text())
    workers.log(job._run, "collector-0", ["a line of the simulator's"])
    expect(page.locator("#logs")).to_contain_text("collector-0 a line of the simulator's")

    job._run.end("steps")
    [result] = job.result()
    expect(page.locator("#title .badge")).to_have_text("finished")
    expect(steps).to_have_text(f"{result.env_steps:,}")
    expect(page.locator("#work tbody tr")).to_have_count(0)
    expect(page.locator("#findings")).to_contain_text("no_reward")
    tip = values_at(page, chart(page, "Eval return"), 0.999)
    # A collector's last block may arrive after the last evaluation has begun.
    last = read_evaluations(job._run)[-1]
    assert last.learner_steps == result.learner_steps
    expect(tip).to_contain_text(f"policy-20at {last.env_steps:,}")
    expect(
        values_at(page, chart(page, "Priorities drawn: 10th to 90th percentile"), 0.9)
    ).to_contain_text(" to ")

    job.delete()
    expect(page.locator("#title .badge")).to_have_text("deleted")
    expect(values_at(page, chart(page, "Eval return"), 0.999)).to_contain_text("policy-20")
    page.reload()
    expect(page.get_by_text(f"There is no run named {name}.")).to_be_visible()


def test_two_runs_are_compared_and_zoomed(page, trainer):
    for run, rate in (("slow", 1e-4), ("quick", 1e-2)):
        trainer(settings={"learn.lr": rate, "eval.every": 250, "steps": 2000}, run=run).train()
        page.get_by_label(f"Choose {run}").check()
    page.get_by_role("button", name="Compare 2").click()
    differing = page.locator("#differences tbody tr")
    expect(differing).to_have_text(["learn.lr0.00010.01"])

    area = chart(page, "Eval return")
    tip = values_at(page, area, 0.99)
    expect(tip).to_contain_text(re.compile("slow.*quick"))
    assert step_shown(tip) > 1800
    zoom(area, 0.2, 0.5)
    assert 800 < step_shown(values_at(page, chart(page, "Value of a start"), 0.99)) < 1300
    page.get_by_role("button", name="Reset zoom").click()
    assert step_shown(values_at(page, chart(page, "Eval return"), 0.99)) > 1800

    page.get_by_role("button", name="seconds").click()
    expect(page.get_by_role("button", name="seconds")).to_have_attribute("aria-pressed", "true")
    expect(values_at(page, chart(page, "Eval return"), 0.5)).to_contain_text("seconds")
    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_a_run_is_stopped_after_redis_has_restarted(page, trainer, name, shared_redis):
    job = trainer(settings={"steps": 10**9}).train_async()
    page.get_by_role("link", name=name).click()
    expect(page.locator("#title .badge")).to_have_text("running")
    shared_redis.kill()
    expect(page.get_by_role("alert")).to_contain_text("Redis does not answer")
    shared_redis.start()
    expect(page.get_by_role("status")).to_have_text("Live")

    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Stop").click()
    assert job.result(60)[0].state == "stopped"
    expect(page.locator("#title .badge")).to_have_text("stopped")


def test_groups_and_series_fold_and_runs_sort_by_their_best_return(page, trainer, new_run):
    trainer(settings={"steps": 300}, runs=2, run="seeds").train()
    for day, best in (("mon", 9000), ("tue", -1)):
        run = new_run(name=f"nightly-{day}").revised(series="nightly")
        reports.publish(run, Event(run=run.name, state="finished", best_return=best))
    names = page.locator(".runs tbody a")
    expect(names).to_have_text(["nightly", "seeds"])
    page.get_by_role("button", name="series of 2").click()
    page.get_by_role("button", name="Best").click()
    expect(names).to_have_text(["seeds", "nightly", "nightly-mon", "nightly-tue"])
    page.get_by_label("Filter").fill("seeds-1")
    expect(names).to_have_text(["seeds-1"])

    visit(page, "runs=seeds")
    expect(page.locator("#members tbody tr")).to_have_count(2)


def test_users_text_stays_text_and_passwords_stay_hidden(page, trainer, name):
    kwargs = {"message": f"{MARKUP} redis://me:hush@host", "after": 100}
    with pytest.raises(RunFailedError):
        trainer(Breaking, {"env.kwargs": kwargs, "metrics.custom": [marked]}).train()
    page.get_by_role("link", name=name).click()
    for place in (".card.error", "#logs", "#settings", "#charts"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("main script, main img").count() == 0
    assert page.title() != "ran" and "hush" not in page.content()


def test_only_its_own_page_with_the_token_is_answered(address, new_run):
    run, parts = new_run(), urlsplit(address)
    root, stop = f"http://{parts.netloc}", f"{address}stop/{run.name}"
    with httpx.Client(trust_env=False) as client:
        assert "default-src 'self'" in client.get(address).headers["content-security-policy"]
        refused = [
            client.get(f"{root}/"),
            client.get(f"{root}/{'x' * 32}/app.js"),
            client.post(f"{root}/stop/{run.name}"),
            client.get(address, headers={"host": "other.example"}),
            client.post(stop, headers={"origin": "http://other.example"}),
            client.post(stop, headers={"origin": "http://127.0.0.1:1"}),
        ]
        assert [reply.status_code for reply in refused] == [403] * len(refused)
        assert client.get(stop).is_error and client.post(f"{stop}?id=earlier").status_code == 404
    assert parts.hostname == "127.0.0.1" and not run.signals().halted
    live = f"ws://{parts.netloc}{parts.path}live"
    with connect(live, origin=root, proxy=None) as socket:
        assert '"hello"' in socket.recv()
    for url, origin in ((live, "http://other.example"), (f"ws://{parts.netloc}/live", root)):
        with pytest.raises(InvalidStatus, match="403"):
            connect(url, origin=origin, proxy=None)


def test_a_port_that_is_taken_is_named(address, commands, tmp_path):
    port = urlsplit(address).port
    assert f"Cannot listen on port {port}" in commands()("dashboard", "--port", port, status=2).err
    assert list(tmp_path.iterdir()) == []


def test_a_failure_leads_with_the_exception_and_the_users_frame(page, trainer, name, report):
    message = "the solver diverged\n  residual 3e9\ntry a smaller step"
    with pytest.raises(RunFailedError):
        trainer(Breaking, {"env.kwargs": {"message": message, "after": 100}}).train()
    page.get_by_role("link", name=name).click()
    for tab in (page, report(name)):
        card = tab.locator(".error")
        expect(card).to_contain_text(f"RuntimeError: {message}")
        shown = card.inner_text()
        assert re.search(r"basic\.py, line \d+, in step", shown) and "pipeline/" not in shown
        card.locator("summary").click()
        assert "pipeline/" in card.inner_text()


def test_intervals_the_baseline_sums_games_and_an_estimate_are_shown(page, finished, report):
    def sums(mean):
        return InfoSum(mean=mean, mean_ci=(mean - 1, mean + 1), share=0.75, share_ci=(0.5, 0.9))

    gain = Difference(
        difference=3,
        difference_ci=(2, 4),
        wins=19,
        losses=1,
        verdict="better",
        episodes_needed=None,
    )
    scores = {"eval_return_ci": (7, 9), "baseline_return": 5, "baseline_return_ci": (4, 6)}
    info = {"eval_info": {"cost": sums(2), GAME_RESULTS[0]: sums(1)}, "against_baseline": gain}
    finished("judged", {100: 8}, baseline_info={"cost": sums(12)}, **scores, **info)
    returns = {"estimate": -150, "estimate_ci": (-170, -130), "logged_return": -175}
    rest = {"coverage": 1, "verdict": "better", "episodes": 12, "episode_steps": 100}
    finished("logs", {100: 0}, estimate=Estimate(**returns, difference_ci=(2, 48), **rest))

    expect(page.locator(".runs tbody tr", has_text="logs")).to_contain_text("estimate -150")
    tab = report("judged", "logs")
    for run, texts in {
        "judged": [
            "8 (7 to 9)",
            "5 (4 to 6)",
            "by 3 (2 to 4)",
            "12 (11 to 13)",
            "Games won",
            "75.0%",
        ],
        "logs": ["-150.0 (-170.0 to -130.0)", "-175", "Verdict: better"],
    }.items():
        visit(page, f"runs={run}")
        for text in texts:
            expect(page.locator("#scores")).to_contain_text(text)
            assert text in tab.inner_text("body")
