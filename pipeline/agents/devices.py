"""The device that the learner computes on."""

import warnings

import torch

from pipeline.errors import InputError, describe


def choose_device(name: str) -> torch.device:
    """`auto` is the first accelerator that works, or else the CPU."""
    if name == "cpu":
        return torch.device(name)
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available()
    if name == "auto":
        return _first_usable(present)
    if ("cuda:0" if name == "cuda" else name) not in present:
        raise InputError(
            f"learn.device is {name}, but torch finds only: {', '.join([*present, 'cpu'])}."
        )
    if cause := why_unusable(name):
        raise InputError(
            f"learn.device is {name}, which torch {torch.__version__} cannot use: {cause} "
            "Install a build of torch that suits the GPU and its driver, or use cpu."
        )
    return torch.device(name)


def why_unusable(name: str) -> str | None:
    """torch also lists a GPU whose driver is too old, or for which it was built with no kernels."""
    try:
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).sum().item()
    except Exception as error:
        return describe(error).splitlines()[0].rstrip(".") + "."
    return None


def _first_usable(accelerators: list[str]) -> torch.device:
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
