"""The changing fields of a run's hash in Redis, which `docs/internals/storage.md` lists."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from replayflow.pipeline.progress.events import Estimate
from replayflow.pipeline.runs.variation import Variation

Ending = Literal["steps", "learner_steps", "time", "target"]
"""The limit that finished a run."""
Counter = Literal["starts", "evaluations", "joined"]
"""The fields of `RunState` from which processes draw numbers that nobody has had."""
Mark = Literal["retired", "replaced", "time"]
"""The fields `KIND:NAME`, of which there is one for each worker, flow run or role."""

_FROM_JSON = BeforeValidator(lambda value: json.loads(value) if isinstance(value, bytes) else value)
_FROM_TEXT = BeforeValidator(lambda value: value.decode() if isinstance(value, bytes) else value)
_Table = Annotated[dict[str, Any] | None, _FROM_JSON]


class RunState(BaseModel):
    """What a run's processes tell one another. A field that Redis lacks has its default.

    `Run.state` reads all of it, and `Run.update` writes the fields that were given.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    stop: bool = False
    """Whether someone has asked the run to stop."""
    ending: Annotated[Ending | None, _FROM_TEXT] = None
    """The first limit that the run has met."""
    error: str | None = None
    """The first error, which has failed the run."""
    learner_done: bool = False
    """Whether this term's last checkpoint is written."""
    due: int = 0
    """Where a trial's next evaluation is due. It is 0 until its evaluator has started."""
    masked: bool = False
    """Whether an `ExternalEnv`'s rows have action masks."""
    rows_freed: bool = False
    """Whether the run has lost in a sweep, which has deleted its replay."""
    published: bool | None = None
    """Whether its policy has replaced the published one. None until that has been decided."""
    unpublished_because: str = ""

    seconds: float = 0
    learner_steps: int = 0
    episodes: int = 0
    dropped_rows: int = 0
    event_ms: float = 0
    """When the last event was published, in Unix milliseconds."""
    learning: _Table = None
    """The learner's last measurements, under their names in the progress events."""
    collecting: _Table = None
    """The measurements of the collector that reported last, under the same names."""
    evaluation: _Table = None
    """The last `Evaluation`."""
    baseline: _Table = None
    """The score of random actions, as a `TermScore`."""
    eval_baseline: _Table = None
    """The score of `eval.baseline` on the common episodes, likewise."""
    baseline_error: str = ""
    """Why `eval.baseline` has been set aside."""
    variation: Annotated[Variation | None, _FROM_JSON] = None
    """That of the recorded actions, once a learner with `agent.offline` has measured it."""
    estimate: Annotated[Estimate | None, _FROM_JSON] = None
    """What the held-out episodes say of the best weights, once the run has closed."""
    doing: str = ""
    """Which of the closing steps the evaluator is busy with."""
    note: str = ""
    """What to know before trusting the best score."""

    home: bytes | None = None
    """The path of the owner's home folder."""
    flow_run: str | None = None
    """The id of the owner's flow run in Prefect."""
    page: str | None = None
    """The URL of that flow run's page."""

    starts: int = 0
    """The roles that have started so far, each of which has a seed of its own."""
    evaluations: int = 0
    """The sets of fresh episodes that have been played so far, each from a seed of its own."""
    joined: int = 0
    """The collectors and actors that have joined so far."""

    @classmethod
    def decode(cls, names: Sequence[str], values: Sequence[bytes | None]) -> Self:
        """Reads the fields `names` from their `values` in Redis, where None is a missing field."""
        pairs = zip(names, values, strict=True)
        return cls.model_validate({name: value for name, value in pairs if value is not None})

    def encode(self) -> list[Any]:
        """Returns the names and values of the fields that were given, as the arguments of HSET."""
        return [word for name in self.model_fields_set for word in (name, self._encoded(name))]

    def _encoded(self, name: str) -> Any:
        value = getattr(self, name)
        if isinstance(value, BaseModel):
            return value.model_dump_json()
        if isinstance(value, dict):
            return json.dumps(value)
        return int(value) if isinstance(value, bool) else value
