"""The bookkeeping behind the published training figures. Nothing here is timed."""

import pytest

from benchmarks.journal import Journal
from benchmarks.tables import MARKED_TABLE, PAGES, RESULTS, from_results, updated
from benchmarks.tables.cells import TABLES, outcome
from benchmarks.tables.statistics import interquartile_mean, paired_difference
from benchmarks.training.throughput import steps_per_second
from benchmarks.training.trials import NO_EVALUATIONS, Trial, Trials, train
from tests.support.commands import QUICK_FLAGS


def test_the_pages_show_each_table_once_as_its_raw_results_give_it():
    shown = [match[2] for page in PAGES for match in MARKED_TABLE.finditer(page.read_text())]
    assert sorted(shown) == sorted(TABLES) and all(map(from_results, shown))
    assert {file.stem for file in RESULTS.iterdir()} == {one.benchmark for one in TABLES.values()}
    for page in PAGES:
        assert page.read_text() == updated(page), "Run python -m benchmarks.tables --write."


def test_a_trial_records_a_miss_and_survives_the_journal(tmp_path):
    # With earlier evaluations, the score would be that of the best weights and not of the last.
    flags = ("--steps", 1000, "--target-return", 501, *QUICK_FLAGS, *NO_EVALUATIONS)
    trial = train(Trial("CartPole-v1", "ours", 3), tmp_path, "--local", *flags)
    assert not trial.reached and trial.env_steps >= 1000
    assert all(8 <= score <= 500 for score in (trial.curve[-1][1], trial.score))
    assert 0 < trial.training_seconds < trial.seconds

    Trials(Journal(tmp_path / "journal.jsonl")).add(trial)
    journal = Trials(Journal(tmp_path / "journal.jsonl"))
    assert outcome(journal.of("CartPole-v1", "ours")) == outcome([trial])
    assert not journal.lacks(Trial("CartPole-v1", "ours", 3))
    assert journal.lacks(Trial("CartPole-v1", "ours", 4))


def test_a_command_that_fails_is_no_trial(tmp_path):
    with pytest.raises(RuntimeError, match="NoSuchTask"):
        train(Trial("NoSuchTask-v0", "ours", 1), tmp_path)


def test_a_miss_counts_in_the_median():
    trials = [
        Trial("", "", 0, seconds, reached, progress=[(seconds, steps)])
        for seconds, reached, steps in ((1, True, 1000), (2, True, 3000), (9, False, 8000))
    ]
    assert outcome(trials) == ("2 of 3", "2.0 (1.0 to 9.0)", "3.0 (1.0 to 8.0)")


def test_a_paired_difference_leaves_out_what_the_pairs_share():
    # The differences are 1, 2 and 3. Their standard error is 0.577, and Student's factor 4.303.
    estimate = paired_difference([101, -48, 3], [100, -50, 0])
    assert estimate == pytest.approx((2, -0.484, 4.484), abs=1e-3)


def test_the_interquartile_mean_leaves_the_outer_quarters_out():
    mean, low, high = interquartile_mean([[-90, 1, 2, 3], [4, 5, 6, 90]])
    assert low < mean == 3.5 < high


def test_speed_leaves_the_start_out():
    trial = Trial("", "", 0, progress=[(5, 100), (9, 400), (10, 700), (11, 900)])
    assert steps_per_second(trial) == 250
