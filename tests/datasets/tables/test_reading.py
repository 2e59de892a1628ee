"""A table as people save it gives the steps of a clean one, or an error that names the cell."""

import io
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replayflow.pipeline.config.settings import DataSettings
from replayflow.pipeline.datasets.tables.steps import read_steps
from replayflow.pipeline.errors import InputError

CLEAN = """time,line,temp,power,gain,done
2026-03-14 23:59:20,Süd,45.25,1200.5,-5.25,false
2026-03-14 23:59:40,Süd,45.75,2535,-4.75,false
2026-03-15 00:00:00,Süd,46.5,900,-4,true
2026-03-14 23:59:20,West,38.5,4600,-3.5,false
2026-03-14 23:59:40,West,38.25,4750.5,-3.75,false
2026-03-15 00:00:00,West,38.125,4825,-3.875,false
"""
STEPS = [
    # obs, action, reward, next_obs, terminated, truncated
    [38.25, 4750.5, -3.75, 38.125, 0, 1],
    [38.5, 4600, -3.5, 38.25, 0, 0],
    [45.25, 1200.5, -5.25, 45.75, 0, 0],
    [45.75, 2535, -4.75, 46.5, 0, 0],
    [46.5, 900, -4, 46.5, 1, 0],
]
COLUMNS = {"obs": "temp", "action": "power", "reward": "gain"}
NAMED = COLUMNS | {"episode": "line", "time": "time", "terminated": "done"}
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def steps_of(file, **columns):
    return sorted(np.column_stack(read_steps(file, DataSettings(**columns))[:6]).tolist())


@pytest.fixture
def read(tmp_path):
    def read(content, columns=NAMED, name="logs.csv", **more):
        file = tmp_path / str(len(list(tmp_path.iterdir()))) / name
        file.parent.mkdir()
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return steps_of(file, **columns | more)

    return read


def saved(dates=None, **options):
    table = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"])
    return table.to_csv(index=False, date_format=dates, **options)


def grouped(mark, separator):
    return re.sub(r"(?<=\D)(\d)(\d\d\d)(?=[.,;])(?!-)", rf"\1{mark}\2", saved(**separator))


GERMAN = {"sep": ";", "decimal": ","}
FORMS = {
    "clean": CLEAN,
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "decimal commas": saved(**GERMAN),
    "quoted decimal commas": saved(decimal=","),
    "thousands by points": grouped(".", GERMAN),
    "thousands by spaces": grouped("\u00a0", GERMAN),
    "all quoted": saved(quoting=1),
    "spaces": CLEAN.replace(",", " , "),
    "windows": CLEAN.replace("\n", "\r\n").encode("windows-1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": saved(sep="\t").encode("utf-16"),
    "title": 'sep=,\n"Tank 7: time, temp"\n\nExported,today\n' + CLEAN,
    "units": HEADER + ",,°C,W,EUR,\n" + "".join(ROWS),
    "letter case": CLEAN.upper(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "footer": CLEAN + "Total,,252.4,18811,-25,\nEnd of report\n",
    "newest first": HEADER + "".join(ROWS[::-1]),
    "machines interleaved": HEADER + "".join(sorted(ROWS)),
    "exports that overlap": CLEAN + HEADER + "".join(ROWS[2:]),
    "signs": CLEAN.replace("-5.25", "(5.25)").replace("-4.75", "\u22124.75").replace("-4,", "4-,"),
    "day first": saved("%d/%m/%Y %H:%M:%S"),
    "month first": saved("%m/%d/%y %I:%M:%S %p"),
    "points": saved("%d.%m.%Y %H:%M:%S,000", sep=";"),
    "month's name": saved("%a, %d %b %Y %H:%M:%S"),
    "compact": saved("%Y%m%dT%H%M%S"),
    "midnight left out": CLEAN.replace(" 00:00:00", ""),
    "zones": saved("%Y-%m-%dT%H:%M:%SZ").replace("15T00:00:00Z", "15T01:00:00+01:00"),
    "points in the time": saved("%d.%m.%Y %H.%M.%S"),
    "milliseconds after a colon": saved("%Y-%m-%d %H:%M:%S:100"),
    "spans": CLEAN.replace("2026-03-14", "0 days").replace("2026-03-15", "1 days"),
    "numpy's header": "# " + saved("%s", sep=" "),
    "times of day across midnight": saved("%H:%M:%S"),
    "unix time": saved("%s"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, form):
    assert read(FORMS[form]) == STEPS


def test_a_date_and_a_time_may_be_two_columns(read):
    text = CLEAN.replace(" ", ",").replace("time", "date,time")
    assert read(text, time="date,time") == read(text, time=None) == STEPS


def test_parquet_keeps_its_types_and_its_index(read):
    table = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"], index_col="time")
    assert read(table[::-1].to_parquet(), name="logs.PARQUET") == STEPS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("45.75", ""), "row 3, column 'temp' is empty"),
        ("Title\n\n" + CLEAN.replace("2535", "Bad"), "row 5, column 'power' has 'Bad'"),
        (CLEAN.replace("-3.5", "inf"), "row 5, column 'gain' has 'inf'"),
        (CLEAN.replace("45.75", "45%"), "row 3, column 'temp' has '45%'"),
        (CLEAN.replace("true", "2"), "row 4, column 'done' has '2'"),
        (CLEAN.replace("West,38.5", ",38.5"), "row 5, column 'line' is empty"),
        (CLEAN.replace("2026-03-14 23:59:40", "soon"), "row 3, column 'time' has 'soon'"),
        (CLEAN.replace("45.75", "45,75"), "row 3 has 7 cells, but the header has 6"),
        (CLEAN.replace("West", "Süd"), "row 5, column 'time' has the same time as row 2"),
        (saved("%d.%m.%Y %H:%M"), "row 3, column 'time' has the same time as row 2"),
        (CLEAN.replace("temp", "tmp"), "no column 'temp'. Did you mean 'tmp'"),
        (CLEAN.replace("done", "done,temp"), "columns 3 and 7 are both named 'temp'"),
        (HEADER, "no rows below its header"),
        ("", "is empty"),
    ],
)
def test_what_is_wrong_is_named_with_its_row_and_column(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


def test_a_mark_that_could_mean_either_is_refused_until_it_is_named(read):
    text = "temp;power;gain\n1.250;7;0\n2.500;8;0\n"
    with pytest.raises(InputError, match=r"row 2, column 'temp' has '1.250'.*data.decimal"):
        read(text, COLUMNS)
    assert read(text, COLUMNS, decimal="comma")[0][0] == 1250
    assert read(text, COLUMNS, decimal="point")[0][0] == 1.25
    assert read(text.replace(";7", ";7,5"), COLUMNS)[0][0] == 1250
    assert read(text.replace(";", ","), COLUMNS)[0][0] == 1.25


def test_day_and_month_are_asked_for_only_if_the_steps_depend_on_them(read):
    text = saved("%d/%m/%Y %H:%M:%S").replace("14/03", "01/03").replace("15/03", "02/03")
    with pytest.raises(InputError, match=r"row 2, column 'time'.*data.day_first"):
        read(text)
    assert read(text, day_first=True) == STEPS
    assert (
        read(re.sub(r"\d\d/03/2026 23:59", "02/03/2026 11:59", text).replace(" 00:", " 12:"))
        == STEPS
    )


def test_a_column_named_like_a_time_orders_the_rows_unless_that_is_declined(read):
    text = "Time (s),temp,power,gain\n2,30,3,0\n1,20,2,0\n0,10,1,0\n"
    assert [step[:4] for step in read(text, COLUMNS)] == [[10, 1, 0, 20], [20, 2, 0, 30]]
    assert [step[:4] for step in read(text, COLUMNS, time=[])] == [[20, 2, 0, 10], [30, 3, 0, 20]]


def test_rows_without_times_are_not_taken_as_steps_in_silence(read):
    with pytest.warns(UserWarning, match="data.time is not set"):
        read("day,temp,power,gain\n1,10,1,0\n9,20,2,0\n", COLUMNS)


def test_a_label_that_is_used_again_begins_another_episode(read):
    rows = [f"{label},{n},0,0\n" for n, label in enumerate([1, 1, 1, 2, 2, 2, 1, 1, 1])]
    steps = read("run,temp,power,gain\n" + "".join(rows), COLUMNS, episode="run")
    assert [step[0] for step in steps] == [0, 1, 3, 4, 6, 7]


def test_a_reward_function_gets_the_rows_in_order_and_as_numbers(read, tmp_path):
    (file := tmp_path / "pay.py").write_text(
        "def pay(table): return table['temp'].diff(-1) * table['gain']\n"
        "def short(table): return [1, 2]\n"
    )
    text = (HEADER + "".join(ROWS[:2:-1])).replace(",", ";").replace(".", ",").upper()
    assert [step[2] for step in read(text, reward=f"{file}:pay")] == [-0.46875, -0.875]
    with pytest.raises(InputError, match=r"row 4 gets the reward nan.*no number in 'GAIN'"):
        read(text.replace("-3,5", ""), reward=f"{file}:pay")
    with pytest.raises(InputError, match="one for each of the table's 3 rows"):
        read(text, reward=f"{file}:short")


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_no_gap_is_learned_as_a_step(tmp_path_factory, seed):
    """Each observation tells its machine and its time, so a false step shows in its values."""
    rng, file = np.random.default_rng(seed), tmp_path_factory.mktemp("gaps") / "logs.csv"
    marks = np.array([1000 * line + tick for line in range(3) for tick in range(60)])
    marks = rng.permutation(marks[rng.random(len(marks)) < 0.9])
    is_blank = rng.random(len(marks)) < 0.05
    times = 20 * (marks % 1000) + rng.uniform(-1, 1, len(marks))
    table = {"line": marks // 1000, "time": times, "temp": np.where(is_blank, np.nan, marks)}
    pd.DataFrame(table | {"power": 0.5, "gain": 0}).to_csv(file, index=False)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        steps = steps_of(file, **COLUMNS, episode="line", time="time", skip_bad_rows=True)
    whole = set(marks[~is_blank].tolist())
    pairs = [(mark, mark + 1) for mark in sorted(whole) if mark + 1 in whole]
    assert [(step[0], step[3]) for step in steps] == pairs
    assert [step[5] for step in steps] == [after + 1 not in whole for _, after in pairs]
    assert "No gap is learned as a step" in str(told[0].message)
