"""Tells pictures from boards by their first values. Both are uint8, and declared 0 to 255."""

from pipeline.envs.spaces import Observations, Part, Spaces

_DIM = 8
"""No picture stays below its upper bound divided by this."""
_STEPS = 100


class Peaks:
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

    def _is_dim(self, part: Part) -> bool:
        return self._peaks[part.name] * _DIM < part.brightest

    def _judge(self, part: Part) -> Part:
        if not part.is_image or self._are_images:
            return part
        peak = self._peaks[part.name]
        if self._are_images is None and not (peak and self._is_dim(part)):
            return part
        # Flattened, a large map would make a huge first layer. It is only scaled otherwise.
        keeps_convolutions = self._are_images is None and part.is_large_image
        return part.model_copy(update={"peak": peak} if keeps_convolutions else {"pixels": False})
