"""Records the episodes of an evaluation, one after another, as `.mp4` or `.gif`."""

import importlib.util
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import lz4.frame
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from replayflow.pipeline.config.references import is_fmu, is_program
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.make import registry
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.arrays import as_array
from replayflow.pipeline.store.files import check_output, replacing
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import blame, parameters_of

Frame = NDArray[np.uint8]

_USUAL_FPS = 30
_MOST_GIF_FPS = 50  # Browsers slow a faster GIF down to 10.
_HOW = (
    "A video needs an environment whose render() returns an RGB array of shape (height, width, 3), "
    "as with Gymnasium's render_mode='rgb_array'."
)


def with_rendering(record: Record) -> Record:
    """Returns `record` with `render_mode="rgb_array"`, if the environment takes such an argument.

    One instance is made to see whether it accepts that value.
    """
    if is_program(reference := str(record.config.env.id)) or is_fmu(reference):
        raise InputError(f"A program or an FMU cannot render. {_HOW}")
    with WorkingFolder(record.working_folder):
        target = record.recipe.target()
        if isinstance(target, EnvSpec):
            target = registry.load(target.vector_entry_point or target.entry_point)
    parameters = parameters_of(target)
    if "render_mode" not in parameters and all(
        one.kind is not one.VAR_KEYWORD for one in parameters.values()
    ):
        return record
    env = record.config.env
    env = env.model_copy(update={"kwargs": env.kwargs | {"render_mode": "rgb_array"}})
    asked = record.model_copy(update={"config": record.config.model_copy(update={"env": env})})
    try:
        _try_making(asked)
    except (Exception, SystemExit) as error:
        _try_making(record)  # An error that has nothing to do with rendering is raised here.
        raise InputError(
            f"This environment cannot render: it rejects render_mode='rgb_array'. {_HOW}\n"
            f"{blame(error)}"
        ) from None
    return asked


def _try_making(record: Record) -> None:
    with own_globals():
        start(record.recipe, 1, 0).close()


@contextmanager
def filming(stepper: Stepper, path: Path) -> Iterator["Camera"]:
    """Yields a camera on `stepper`. Its file appears only if the block ends without an error."""
    check_output(path, ".mp4", ".gif")
    if importlib.util.find_spec("av") is None:
        raise InputError("A video needs PyAV. Install replayflow with its `video` extra.")
    with (
        replacing(path) as draft,
        closing(_Encoder(draft, _frames_per_second(stepper))) as encoder,
        closing(Camera(stepper, encoder)) as camera,
    ):
        yield camera
        camera.end_round()


class Camera:
    """A player's observer that renders each step of the episodes that count.

    The instances play side by side, but the video shows one episode after another. So each
    instance's frames wait, compressed, in a temporary file until the round ends.
    """

    def __init__(self, stepper: Stepper, encoder: "_Encoder") -> None:
        self._stepper, self._encoder = stepper, encoder
        self._playing = np.ones(stepper.num_envs, bool)
        self._taken: list[dict[int, Frame]] = []
        """The frames, by instance, that were rendered since the last step was observed."""
        self._reels: dict[int, tuple[IO[bytes], int]] = {}
        """Each instance's temporary file, and the number of frames in it."""
        self._files = ExitStack()
        stepper.on_move = self._take

    def __call__(self, step: Step, playing: NDArray[np.bool_]) -> None:
        ended = step.terminated | step.truncated
        if self._stepper.mode is AutoresetMode.SAME_STEP:  # That frame is of the next episode.
            self._taken[-1] = {i: frame for i, frame in self._taken[-1].items() if not ended[i]}
        for frames in self._taken:
            for instance, frame in frames.items():
                if playing[instance]:
                    self._keep(instance, frame)
        self._taken, self._playing = [], playing & ~ended

    def end_round(self) -> None:
        """Adds the episodes that wait to the video."""
        for _, (file, count) in sorted(self._reels.items()):
            file.seek(0)
            for _ in range(count):
                height, width, size = np.frombuffer(file.read(24), np.int64)
                pixels = np.frombuffer(lz4.frame.decompress(file.read(size)), np.uint8)
                self._encoder.add(pixels.reshape(height, width, 3))
        self.close()

    def close(self) -> None:
        """Deletes the temporary files."""
        self._files.close()
        self._reels = {}

    def _take(self, is_reset: bool) -> None:
        if is_reset:
            self.end_round()
            self._playing = np.ones(self._stepper.num_envs, bool)
        moved = filter(self._stepper.has_moved, np.flatnonzero(self._playing).tolist())
        self._taken.append(_render(self._stepper, list(moved)))

    def _keep(self, instance: int, frame: Frame) -> None:
        file, count = self._reels.get(instance) or (
            self._files.enter_context(tempfile.TemporaryFile()),  # noqa: SIM115
            0,
        )
        packed = lz4.frame.compress(frame)
        file.write(np.array([*frame.shape[:2], len(packed)], np.int64).tobytes() + packed)
        self._reels[instance] = file, count + 1


class _Encoder:
    """Writes frames to a video file with PyAV. Every frame is scaled to the size of the first."""

    def __init__(self, path: Path, fps: float) -> None:
        import av

        self._is_gif = path.suffix.lower() == ".gif"
        options = {} if self._is_gif else {"movflags": "faststart"}
        # FFmpeg would take what comes before a colon in a relative path for a protocol.
        self._file = av.open(path.absolute(), "w", options=options)
        rate = Fraction(min(fps, _MOST_GIF_FPS) if self._is_gif else fps).limit_denominator(1000)
        self._stream: Any = self._file.add_stream("gif" if self._is_gif else "h264", rate)
        self._stream.pix_fmt = "pal8" if self._is_gif else "yuv420p"
        # A GIF's frames are written whole: with a palette each, FFmpeg's differences go wrong.
        self._stream.options = {"gifflags": "0"} if self._is_gif else {"preset": "veryfast"}
        self._is_empty = True

    def add(self, frame: Frame) -> None:
        import av
        from PIL import Image

        if self._is_empty:  # yuv420p, which every player shows, needs even sides.
            self._stream.height, self._stream.width = (side + side % 2 for side in frame.shape[:2])
            self._is_empty = False
        image = Image.fromarray(frame).resize(
            (self._stream.width, self._stream.height), Image.Resampling.NEAREST
        )
        if self._is_gif:
            image = image.quantize(method=Image.Quantize.FASTOCTREE)
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            palette = np.full((256, 4), 255, np.uint8)
            palette[: len(colours), 1:] = colours
            picture = av.VideoFrame.from_ndarray((np.asarray(image), palette), "pal8")  # type: ignore[arg-type]
        else:
            picture = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
        self._file.mux(self._stream.encode(picture))

    def close(self) -> None:
        if not self._is_empty:
            self._file.mux(self._stream.encode())
        self._file.close()


def _render(stepper: Stepper, instances: list[int]) -> dict[int, Frame]:
    env = stepper.env
    try:
        with stepper.folder:
            pictures: Any = (
                {i: env.envs[i].render() for i in instances}
                if isinstance(env, Copies)
                else env.render()
            )
    except Exception as error:
        raise InputError(f"This environment cannot render. {_HOW}\n{blame(error)}") from None
    if pictures is None or len(pictures) not in (len(instances), stepper.num_envs):
        raise InputError(f"This vector environment renders no frame for each instance. {_HOW}")
    return {instance: _checked(pictures[instance]) for instance in instances}


def _checked(picture: Any) -> Frame:
    frame = None if picture is None or isinstance(picture, str) else as_array(picture)
    if frame is None or frame.dtype != np.uint8 or frame.shape[2:] not in ((3,), (4,)):
        got = repr(picture)[:40] if frame is None else f"{frame.dtype} of shape {frame.shape}"
        raise InputError(f"This environment cannot render: render() gave {got}. {_HOW}")
    return np.array(frame[..., :3], order="C")  # A simulator may draw over its array.


def _frames_per_second(stepper: Stepper) -> float:
    env = stepper.env.envs[0] if isinstance(stepper.env, Copies) else stepper.env
    return float(env.metadata.get("render_fps") or _USUAL_FPS)
