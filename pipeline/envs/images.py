"""Tells an image's height and width from its channels and its stack, by its shape alone."""


def plane_axis(shape: tuple[int, ...]) -> int:
    """The axis of the height, which that of the width follows.

    Two equal sizes side by side are taken first, then the pair whose shorter side is longest.
    """

    def likeliness(axis: int) -> tuple[bool, int, int]:
        height, width = shape[axis : axis + 2]
        return height == width >= 8, min(height, width), axis

    return max(range(len(shape) - 1), key=likeliness)
