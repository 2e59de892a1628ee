"""The evaluations that a run stores."""

from replayflow import Trainer
from replayflow.pipeline.runs import evaluations


def test_a_job_gives_each_due_evaluation_once_across_a_resume(trainer, url, name, tmp_path):
    live = trainer(settings={"eval.every": 320, "steps": 960}).train_async()
    first = list(live.evaluations())
    assert [one.due for one in first] == [320, 640, 960]
    live.result()
    resumed = list(Trainer.resume(name, steps=1700, url=url, home=tmp_path).evaluations())
    assert resumed[:3] == first
    assert [one.due for one in resumed[3:]] == [1280, 1600]


def test_stored_evaluations_stay_bounded_and_span_the_run(new_run, monkeypatch):
    monkeypatch.setattr(evaluations, "KEPT_EVALUATIONS", 8)
    run, blank = (
        new_run(),
        {k: 0 for k, field in evaluations.Evaluation.model_fields.items() if field.is_required()},
    )
    for step in range(50):
        fields = blank | {"version": f"1:{step}", "time": step}
        evaluations.save_evaluation(run, evaluations.Evaluation(**fields))
    times = [one.time for one in evaluations.read_evaluations(run)]
    assert len(times) <= 8 and (times[0], times[-1]) == (0, 49)
