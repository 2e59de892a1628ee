"""Tells an image's or a grid's height and width from its channels, by its shape alone."""

GRID_SIDES = range(8, 21)


def plane_axis(shape: tuple[int, ...]) -> int:
    """The axis of the height, which that of the width follows.

    Two equal sizes side by side are taken first, then the pair whose shorter side is longest.
    """

    def likeliness(axis: int) -> tuple[bool, int, int]:
        height, width = shape[axis : axis + 2]
        return height == width >= 8, min(height, width), axis

    return max(range(len(shape) - 1), key=likeliness)


def grid_axis(shape: tuple[int, ...]) -> int | None:
    """Likewise for a grid, whose planes may well outnumber its rows. None if no grid has `shape`.

    The planes are last, unless the shape fits only the other way, or is square only the other way.
    """
    if len(shape) != 3:
        return None
    fitting = [axis for axis in (0, 1) if all(side in GRID_SIDES for side in shape[axis:][:2])]
    return max(fitting, key=lambda axis: shape[axis] == shape[axis + 1], default=None)
