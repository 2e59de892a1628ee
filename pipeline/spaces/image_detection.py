"""Tells pictures from boards by their first values. Both are uint8, and declared 0 to 255."""

from replayflow.pipeline.spaces.spaces import Observations, Part, Spaces

_DIM = 8
"""Few pictures stay below its upper bound divided by this."""
_STEPS = 100


class ImageDetector:
    """The largest value seen in each part that has an image's shape."""

    def __init__(self, spaces: Spaces, are_images: bool | None) -> None:
        """`are_images` is the user's word on them, if any."""
        self._spaces, self._are_images = spaces, are_images
        self._parts = [part for part in spaces.parts if part.is_image]
        self._peaks = {part.name: 0 for part in self._parts}

    def see(self, obs: Observations) -> None:
        for name, peak in self._peaks.items():
            self._peaks[name] = max(peak, int(obs[name].max()))

    def wants_more(self, steps: int) -> bool:
        """A picture may begin dark, and a board empty."""
        return self._are_images is None and steps < _STEPS and any(map(self._is_dim, self._parts))

    def judged(self) -> Spaces:
        parts = tuple(map(self._judge, self._spaces.parts))
        return Spaces(parts=parts, actions=self._spaces.actions, mask=self._spaces.mask)

    def doubts(self) -> dict[str, str]:
        """By part, what the user should know of a guess that later values may prove wrong."""
        dim = filter(self._is_dim, self._parts) if self._are_images is None else ()
        return {part.name: self._doubt(part) for part in dim if part.brightest > _DIM}

    def _is_dim(self, part: Part) -> bool:
        return self._peaks[part.name] * _DIM < part.brightest

    def _judge(self, part: Part) -> Part:
        if not part.is_image or self._are_images:
            return part
        # Flattened, a large map would make a huge first layer.
        looks_a_board = self._peaks[part.name] and self._is_dim(part) and not part.is_large_image
        is_board = self._are_images is False or looks_a_board
        return part.model_copy(update={"pixels": False}) if is_board else part

    def _doubt(self, part: Part) -> str:
        if self._judge(part).is_image:
            return (
                f"{part.name} is taken for a picture and divided by {part.brightest}, though no "
                f"value above {self._peaks[part.name]} has been seen. If it is a board of small "
                "numbers, declare its true upper bound, or set env.images=false. If it is a "
                "picture, set env.images=true."
            )
        return (
            f"{part.name} is taken for a board, neither scaled nor convolved, since no value above "
            f"{self._peaks[part.name]} has been seen. If it is a picture that begins dark, set "
            "env.images=true. If it is a board, set env.images=false."
        )
