"""Commands that turn a run into scores and files."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from replayflow.commands.options import (
    Checkpoint,
    Force,
    Home,
    Json,
    Redis,
    RunName,
    Seed,
    Set,
    Text,
    open_output,
    open_workspace,
    text,
    wrote,
)


def evaluate(
    run: RunName,
    episodes: Annotated[Text, text("--episodes", "N", "The number of episodes to play.")] = "20",
    seed: Seed = None,
    checkpoint: Checkpoint = "best",
    out: Annotated[
        Path | None,
        text("--out", "PLACE", "Save the episodes: FILE.npz, minari:ID or a new folder."),
    ] = None,
    video: Annotated[Path | None, text("--video", "FILE", "Record them as .mp4 or .gif.")] = None,
    force: Force = False,
    changes: Set = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Score a run's greedy policy on fresh episodes."""
    from replayflow.pipeline.config import Config
    from replayflow.pipeline.runs.run import Run
    from replayflow.pipeline.views.terminal import listings

    output, asked = (
        open_output(as_json),
        Config.load(seed=seed or 0, set={"eval.episodes": episodes}),
    )
    with open_workspace(redis, home) as workspace:
        found = Run.open(workspace.store, run)
        from replayflow.pipeline.roles.evaluate import on_demand

        score = on_demand.evaluate(
            found, checkpoint, asked.eval.episodes, asked.seed, out, changes or (), video, force
        )
    output.result(score, listings.score_lines(score))
    if video is not None:
        output.say(f"Wrote {video}.")


def estimate(
    run: RunName,
    data: Annotated[
        Text,
        text(
            "--data",
            "FILE",
            "Episodes that the run has not learned from. Default: its held-out ones.",
        ),
    ] = None,
    checkpoint: Checkpoint = "best",
    changes: Set = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Estimate a policy's return from recorded episodes alone."""
    from replayflow.pipeline.progress.verdicts import estimate_lines
    from replayflow.pipeline.runs.run import Run

    output = open_output(as_json)
    with open_workspace(redis, home) as workspace:
        found = Run.open(workspace.store, run)
        from replayflow.pipeline.roles.estimate import on_demand

        estimated = on_demand.estimate(found, checkpoint, data, changes or ())
    output.result(estimated, "\n".join(estimate_lines(estimated)))


def compare(
    names: Annotated[
        list[str],
        Argument(
            metavar="POLICY POLICY...",
            help="The policies. Each is RUN, RUN@last, RUN@50000, FILE.pt2, FILE.onnx, random, "
            "or file.py:function.",
        ),
    ],
    episodes: Annotated[
        Text, text("--episodes", "N", "The number of episodes for each policy.")
    ] = "100",
    seed: Seed = None,
    env: Annotated[
        Text, text("--env", "ENV", "The environment to play in. Default: that of the first run.")
    ] = None,
    changes: Set = None,
    out: Annotated[
        Path | None, text("--out", "FILE", "Write an .html page, or a .csv of the episodes.")
    ] = None,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Play policies on the same episodes, and say if each beats the first."""
    from replayflow.pipeline.config import Config
    from replayflow.pipeline.prepare.comparison import plan_comparison
    from replayflow.pipeline.roles.evaluate import comparing
    from replayflow.pipeline.views.comparison import as_text
    from replayflow.pipeline.views.report.writing import check_report_file, write_comparison
    from replayflow.pipeline.views.terminal.meter import LoadingBar

    output = open_output(as_json)
    asked = Config.load(seed=seed or 0, set={"eval.episodes": episodes})
    if out is not None:
        check_report_file(out)
    count = asked.eval.episodes
    record, policies, others = plan_comparison(names, env, changes or (), count, redis, home)
    with LoadingBar("episodes") as meter:
        comparison = comparing.compare(record, policies, others, count, asked.seed, meter)
    for one in comparison.policies:
        output.result(one, None)
    output.result(None, as_text(comparison))
    if out is not None:
        write_comparison(comparison, out)
        output.say(f"Wrote {out}.")


def report(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="The runs, groups or sweeps to show.")
    ],
    out: Annotated[
        Path, text("--out", "FILE", "The file to write: an .html page, or a .csv of the events.")
    ] = Path("report.html"),
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Chart and compare runs and groups, and rank a sweep's trials."""
    from replayflow.pipeline.runs.run import Run
    from replayflow.pipeline.views.report.writing import write_report

    with open_workspace(redis, home) as workspace:
        write_report([Run.open(workspace.store, name) for name in dict.fromkeys(runs)], out)
    wrote(open_output(as_json), out)


def export(
    run: RunName,
    out: Annotated[Path, text("--out", "FILE", "The file to write: .pt2, .onnx or .c.")],
    checkpoint: Checkpoint = "best",
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Write a run's policy to a file that works without replayflow."""
    from replayflow.pipeline.model.formats import check_export_file
    from replayflow.pipeline.runs.run import Run

    output = open_output(as_json)
    check_export_file(out)
    with open_workspace(redis, home) as workspace:
        found = Run.open(workspace.store, run)
        from replayflow.pipeline.roles.evaluate import exporting

        description = exporting.export(found, checkpoint, out)
    wrote(output, out, description)


def export_replay(
    run: RunName,
    out: Annotated[Path, text("--out", "FILE.npz", "The file to write.")],
    force: Force = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Write a replay's rows and priorities to a file, the oldest first."""
    from replayflow.pipeline.replay import npz
    from replayflow.pipeline.replay.table import Table
    from replayflow.pipeline.runs.run import find

    with open_workspace(redis, home) as workspace:
        if (found := find(workspace.store, run)) is not None:
            found.require_single()
        npz.export_replay(Table.open(workspace.store, run), out, force)
    wrote(open_output(as_json), out)
