"""Chooses the device that the learner computes on, and checks that torch can use it."""

import subprocess
import sys
import warnings
from collections.abc import Callable

import torch

from replayflow.pipeline.errors import InputError, describe


def choose_device(name: str) -> torch.device:
    """The device of this name, once tried. `auto` is the first that works, or else the CPU."""
    if name == "auto":
        return _first_usable(_accelerators())
    if name != "cpu":
        _require_usable(name, why_unusable)
    return torch.device(name)


def check_device(name: str) -> None:
    """Refuses a device that the learner could not use.

    It is tried in another process, since one that has touched a GPU holds some of its memory for
    as long as it lives.
    """
    if name not in ("cpu", "auto"):
        _require_usable(name, _why_unusable_elsewhere)


def _accelerators() -> list[str]:
    """The names of the GPUs that torch lists. Asking for them creates no CUDA context."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return gpus + ["mps"] * torch.backends.mps.is_available()


def _require_usable(name: str, probe: Callable[[str], str | None]) -> None:
    present = _accelerators()
    if ("cuda:0" if name == "cuda" else name) not in present:
        raise InputError(
            f"learn.device is {name}, but torch finds only: {', '.join([*present, 'cpu'])}."
        )
    if cause := probe(name):
        raise InputError(
            f"learn.device is {name}, which torch {torch.__version__} cannot use: {cause} "
            "Install a build of torch that suits the GPU and its driver, or use cpu."
        )


def _why_unusable_elsewhere(name: str) -> str | None:
    """Runs `why_unusable` in a new process."""
    program = f"import sys, {__name__} as devices; sys.exit(devices.why_unusable(sys.argv[1]))"
    probe = subprocess.run(
        [sys.executable, "-P", "-W", "ignore", "-c", program, name], capture_output=True, text=True
    )
    said = probe.stderr.strip().rpartition("\n")[2]
    return (
        (said or f"Trying it ended with status {probe.returncode}.") if probe.returncode else None
    )


def why_unusable(name: str) -> str | None:
    """Tries a small product on the device, and returns why it failed, or None.

    torch lists a GPU even if its driver is too old, or if torch was built without kernels for it.
    """
    try:
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).sum().item()
    except Exception as error:
        return describe(error).splitlines()[0].rstrip(".") + "."
    return None


def _first_usable(accelerators: list[str]) -> torch.device:
    """The first accelerator that works, or else the CPU. It warns of each that it passes over."""
    causes = {}
    for name in accelerators:
        if (cause := why_unusable(name)) is None:
            break
        causes[name] = cause
    else:
        name = "cpu"
    for skipped, cause in causes.items():
        warnings.warn(
            f"Learning on {name}, since torch cannot use {skipped}: {cause}", stacklevel=1
        )
    return torch.device(name)
