"""Tells pictures from boards by their first values, since both are uint8 Boxes from 0 to 255."""

from replayflow.pipeline.spaces.observations import ImagePart
from replayflow.pipeline.spaces.spaces import Observations, Spaces

_DIM = 8
"""A part is dim while its values stay below its upper bound divided by this. Few pictures do."""
_MOST_STEPS = 100


class ImageDetector:
    """Watches the largest value of each part that has an image's shape, and then judges it."""

    def __init__(self, spaces: Spaces, are_images: bool | None) -> None:
        """`are_images` is `env.images`. Unless it is None, it decides, and nothing is guessed."""
        self._spaces, self._are_images = spaces, are_images
        self._parts = [part for part in spaces.parts if isinstance(part, ImagePart)]
        self._largest = {part.name: 0 for part in self._parts}

    def see(self, obs: Observations) -> None:
        """Takes in a batch of observations."""
        for name, largest in self._largest.items():
            self._largest[name] = max(largest, int(obs[name].max()))

    def wants_more(self, steps: int) -> bool:
        """Whether it is too soon to judge, since a picture may begin dark and a board empty."""
        is_guessing = self._are_images is None
        return is_guessing and steps < _MOST_STEPS and any(map(self._is_dim, self._parts))

    def judged(self) -> Spaces:
        """The spaces, with a board in place of each image that seems to be one."""
        boards = {part.name: part.as_board() for part in self._parts if self._is_board(part)}
        return self._spaces.with_parts([boards.get(p.name, p) for p in self._spaces.parts])

    def doubts(self) -> dict[str, str]:
        """A warning for each part, by name, whose guess later values may prove wrong."""
        dim = filter(self._is_dim, self._parts) if self._are_images is None else ()
        return {part.name: self._doubt(part) for part in dim if part.brightest > _DIM}

    def _is_dim(self, part: ImagePart) -> bool:
        return self._largest[part.name] * _DIM < part.brightest

    def _is_board(self, part: ImagePart) -> bool:
        if self._are_images is not None:
            return not self._are_images
        # A large one stays an image, since flattening it would make a huge first layer.
        return self._largest[part.name] > 0 and self._is_dim(part) and not part.is_large_image

    def _doubt(self, part: ImagePart) -> str:
        if not self._is_board(part):
            return (
                f"{part.name} is taken for a picture and divided by {part.brightest}, though no "
                f"value above {self._largest[part.name]} has been seen. If it is a board of small "
                "numbers, declare its true upper bound, or set env.images=false. If it is a "
                "picture, set env.images=true."
            )
        return (
            f"{part.name} is taken for a board, neither scaled nor convolved, since no value above "
            f"{self._largest[part.name]} has been seen. If it is a picture that begins dark, set "
            "env.images=true. If it is a board, set env.images=false."
        )
