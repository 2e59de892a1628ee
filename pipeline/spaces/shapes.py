"""Tells an image's or a grid's height and width from its channels, by its shape alone."""

GRID_SIDES = range(8, 21)
"""The heights and widths that a grid may have."""


def plane_axis(shape: tuple[int, ...]) -> int:
    """The axis of an image's height. That of its width is the next.

    Two equal sizes side by side are preferred, and then the pair whose shorter side is longest.
    """

    def likeliness(axis: int) -> tuple[bool, int, int]:
        height, width = shape[axis : axis + 2]
        return height == width >= 8, min(height, width), axis

    return max(range(len(shape) - 1), key=likeliness)


def grid_axis(shape: tuple[int, ...]) -> int | None:
    """The axis of a grid's height, or None if no grid has this shape.

    A grid's planes may outnumber its rows, so `plane_axis` would misjudge it. The planes are taken
    to be last, unless the shape fits a grid, or is square, only with the planes first.
    """
    if len(shape) != 3:
        return None
    fitting = [axis for axis in (0, 1) if all(side in GRID_SIDES for side in shape[axis:][:2])]
    return max(fitting, key=lambda axis: shape[axis] == shape[axis + 1], default=None)
