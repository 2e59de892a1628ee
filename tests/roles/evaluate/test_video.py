"""The videos of `evaluate`, decoded again and checked frame by frame."""

import av
import numpy as np
import pytest

from replayflow.pipeline.roles.evaluate.video import with_rendering
from tests.support.simulators.basic import Counting


class Lamp(Counting):
    """Gets brighter with each step. It draws over one array, whose sides are odd."""

    metadata = {"render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode, self.canvas = render_mode, np.zeros((33, 47, 3), np.uint8)

    def render(self):
        self.canvas[..., 0] = 60 * self.count
        return self.canvas if self.render_mode == "rgb_array" else None


class Texting(Counting):
    def render(self):
        return "count"


class Windowed(Counting):
    def __init__(self, render_mode=None):
        assert render_mode in (None, "human")
        super().__init__()


def forwarding(**kwargs):
    return Counting(**kwargs)


def frames_of(path):
    with av.open(path) as file:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]


@pytest.mark.parametrize(
    ("file", "changes"), [("a.mp4", {}), ("a.gif", {"env.exclusive": "machine"})]
)
def test_a_video_shows_each_episode_from_its_start_to_its_end(trainer, tmp_path, file, changes):
    job = trainer(Lamp, {"steps": 300}).train_async()
    job.result()
    job.evaluate(2, video=tmp_path / file, set=changes, out=tmp_path / "steps.npz")
    times, frames = zip(*frames_of(tmp_path / file), strict=True)
    reds = [frame[..., 0].mean() for frame in frames]
    assert reds == pytest.approx([0, 60, 120, 180] * 2, abs=6) and frames[3][..., 1:].max() < 10
    assert times == pytest.approx(np.arange(8) / 10)
    assert len(np.load(tmp_path / "steps.npz")["reward"]) == 6


def test_a_vector_environments_video_is_of_the_episodes_that_are_scored(trainer, tmp_path):
    job = trainer("CartPole-v1", {"steps": 300, "env.max_episode_steps": 12}).train_async()
    job.result()
    score = job.evaluate(3, seed=1, video=tmp_path / "pole.mp4")
    assert score == job.evaluate(3, seed=1)
    assert len(frames_of(tmp_path / "pole.mp4")) == round(3 * (score.length_mean + 1))


@pytest.mark.parametrize(
    ("env", "file", "message"),
    [
        (Counting, "a.mp4", "(?s)cannot render.*NotImplementedError"),
        (Windowed, "a.mp4", "(?s)cannot render.*rgb_array.*AssertionError"),
        (forwarding, "a.mp4", "(?s)cannot render.*TypeError"),
        (Texting, "a.gif", "gave 'count'"),
        ("replayflow/DoubleIntegrator-v0", "a.mp4", "render.*RGB array"),
        (Lamp, "a.avi", r"\.mp4 or \.gif"),
    ],
)
def test_what_cannot_be_filmed_is_refused_and_leaves_no_file(trainer, tmp_path, env, file, message):
    job = trainer(env, {"steps": 100, "eval.episodes": 0}).train_async()
    job.result()
    with pytest.raises(ValueError, match=message):
        job.evaluate(2, video=tmp_path / "videos" / file)
    assert list(tmp_path.glob("videos/*")) == []


def test_a_program_is_refused_by_name(new_run, languages):
    with pytest.raises(ValueError, match=r"^A program or an FMU cannot render"):
        with_rendering(new_run(env=f"exec:{languages}/tank").record)
