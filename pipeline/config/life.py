"""The life of a setting: what depends on it once a run exists, and whether it is inherited."""

from enum import Flag, auto

from pydantic.fields import FieldInfo


class Life(Flag):
    """What a setting declares about itself, in its annotation. Members combine with `|`.

    `resume`, `--from`, sweeps and evaluations read these declarations, and keep no lists of keys.
    """

    FREE = auto()
    """Nothing stored depends on it. A resume may change it, and `--from` does not inherit it."""
    INHERITED = auto()
    """`--from` takes it from the parent run, unless it is given."""
    TUNED = auto()
    """It is inherited like an `INHERITED` one, unless the new run asks for another preset."""
    WEIGHTS = auto()
    """It shapes the weights, so it is inherited and can never change."""
    ROWS = auto()
    """It shapes the rows, so it is inherited, and cannot change while those rows are in use."""
    REPLAY = auto()
    """It is fixed when the replay is made. A run that starts `--from` this one makes a replay of
    its own, so it may have another value."""
    START = auto()
    """It applies only when a run starts, so a resume cannot change it."""
    TASK = auto()
    """It decides what a return means. A resume may change it, which outdates earlier scores."""
    OPEN_IF_NULL = auto()
    """Null leaves it open, exactly as if it were not given, and `resolve` chooses its value. Its
    field in `ResolvedConfig` then has a type without None."""

    @classmethod
    def of(cls, field: FieldInfo) -> "Life":
        """The life that a setting declares. It is empty if the setting declares none."""
        return next((each for each in field.metadata if isinstance(each, cls)), cls(0))

    @property
    def why_fixed(self) -> str | None:
        """Why a resume cannot change a setting with this life, or None if it can."""
        return next((why for life, why in _WHY_FIXED.items() if life in self), None)


_WHY_FIXED = {
    Life.WEIGHTS: "the stored weights were made with it",
    Life.ROWS: "the stored rows were made with it",
    Life.REPLAY: "it is fixed when the replay is made",
    Life.START: "it applies only when a run starts",
}
