"""A file, a DataFrame and the command get the same validation. In every table, x drives y one step later."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import markovdce as md
from markovdce._cli import main

pytestmark = pytest.mark.filterwarnings("ignore::markovdce.Note")
ROW_COUNT = 120
STEPS = np.arange(ROW_COUNT)
MONTHS = pd.date_range("2001-01-01", periods=ROW_COUNT, freq="MS")
QUARTERS = pd.period_range("1990Q1", periods=ROW_COUNT, freq="Q")
GERMAN_MONTHS = MONTHS.strftime("%b %Y").str.replace("Oct", "Okt").str.replace("Dec", "Dez")


def make_table(seed=0, row_count=ROW_COUNT):
    x, noise = np.random.default_rng(seed).normal(size=(2, row_count))
    return pd.DataFrame({"x": x, "y": np.roll(x, 1) + noise / 2})


def compute_granger(trials):
    """Return ln(RSS without x / RSS with x) by least squares, over the windows of each of `trials`."""
    rows = np.vstack([np.column_stack([t["y"][1:], t["y"][:-1], t["x"][:-1]]) for t in trials])
    design = np.column_stack([np.ones(len(rows)), rows[:, 1:]])
    without_x, with_x = (np.linalg.lstsq(design[:, :count], rows[:, 0])[1][0] for count in (2, 3))
    return pytest.approx(np.log(without_x / with_x), rel=1e-9)


def estimate_link(data):
    table = md.series.network(data, "granger_causality", order=1).set_index(["source", "target"])
    return table["value"]["x", "y"]


@pytest.fixture(params=["frame", "file", "command"])
def estimate(request, tmp_path):
    """Return a function that estimates x → y by one route. Its keywords are those of `read_series`."""

    def estimate(frame, **options):
        if request.param == "frame":
            return estimate_link(frame)
        frame.to_csv(path := tmp_path / "data.csv", index=False)
        if request.param == "file":
            return estimate_link(md.read_series(path, **options))
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        result = CliRunner().invoke(
            main, ["series", str(path), "--method=granger", "--order=1", "--format=csv", *flags]
        )
        if result.exit_code == 2:
            raise md.InputError(result.stderr)
        return pd.read_csv(io.StringIO(result.stdout)).set_index(["source", "target"])["value"]["x", "y"]

    estimate.is_frame, estimate.is_file = request.param == "frame", request.param == "file"
    return estimate


def make_local_times(frequency):
    times = pd.date_range(end="2023-10-29 09:00", periods=ROW_COUNT, freq=frequency, tz="Europe/Berlin")
    return times.strftime("%Y-%m-%d %H:%M")


TIME_COLUMNS = {
    "2019Q4": {"period": QUARTERS.astype(str)},
    "2019-Q4": {"when": QUARTERS.strftime("%Y-Q%q")},
    "Q4 2019": {"when": QUARTERS.strftime("Q%q %Y")},
    "2023-W44": {"when": pd.date_range("2020-06-01", periods=ROW_COUNT, freq="7D").strftime("%G-W%V")},
    "2016M08": {"when": MONTHS.strftime("%YM%m")},
    "day first": {"when": pd.date_range("2020-01-01", periods=ROW_COUNT).strftime("%d/%m/%Y")},
    "month names": {"when": MONTHS.strftime("%B %Y")},
    "year": {"year": 1900 + STEPS},
    "t": {"t": STEPS / 8},
    "camel case": {"sampleTime": STEPS**1.1},
    "Time": {"Time": STEPS**1.1},
    "year and quarter": {"Year": QUARTERS.year, "Quarter": QUARTERS.quarter},
    "year and month": {"Jahr": MONTHS.year, "Monat": MONTHS.month},
    "durations": {"elapsed": pd.to_timedelta(5 * STEPS, unit="h")},
    "midnight": {"at": pd.date_range("2020-01-01 20:00", periods=ROW_COUNT, freq="5min").strftime("%H:%M")},
    "clock change": {"when": make_local_times("15min")},
    "hourly clock change": {"when": make_local_times("h")},
}


@pytest.mark.parametrize(
    ("name", "step"), [*((name, -1) for name in TIME_COLUMNS), ("clock change", 1), ("midnight", 1)]
)
def test_rows_are_ordered_by_time(estimate, name, step):
    assert estimate(make_table().assign(**TIME_COLUMNS[name])[::step]) == compute_granger([make_table()])


@pytest.mark.parametrize(("name", "position"), [("day first", 0), ("2019Q4", ROW_COUNT), ("year", ROW_COUNT)])
def test_row_of_totals_is_skipped(estimate, name, position):
    table = pd.DataFrame(TIME_COLUMNS[name]).join(make_table())
    total = pd.DataFrame([["Total", 12.5, -7.5]], columns=table.columns)
    frame = pd.concat([table[:position], total, table[position:]], ignore_index=True)
    assert estimate(frame) == compute_granger([make_table()])


@pytest.mark.parametrize("columns", [{}, {"step": STEPS // 2}, {"when": MONTHS[::-1]}, {"repetition": STEPS // 40}])
def test_range_index_equals_integer_index(columns):
    frame = make_table().assign(**columns)
    actual, expected = (
        md.series.transfer_entropy(frame.set_axis(index), source="x", target="y", surrogates=0, local=True)
        for index in (pd.RangeIndex(0, 2 * ROW_COUNT, 2, name="time"), pd.Index(2 * STEPS, name="time"))
    )
    assert actual.notes == expected.notes and actual.local_values.to_dict() == expected.local_values.to_dict()


def test_shuffled_rows_are_sorted(estimate):
    shuffled = make_table().assign(year=1900 + STEPS).sample(frac=1, random_state=0)
    assert estimate(shuffled) == compute_granger([make_table()])


@pytest.mark.parametrize(
    "index", [pd.Index(1900 + STEPS, name="year"), QUARTERS, QUARTERS.astype(str), MONTHS, 1900 + STEPS]
)
def test_rows_are_ordered_by_index(index):
    assert estimate_link(make_table().set_axis(index)[::-1]) == compute_granger([make_table()])


@pytest.mark.parametrize("times", [GERMAN_MONTHS, MONTHS.strftime("%Y年%m月"), [f"FY{1900 + step}" for step in STEPS]])
def test_unparsed_times_require_rising_years(estimate, times):
    table = make_table().assign(when=times)
    with pytest.raises(md.InputError, match=r"cannot be parsed.*oldest row first"):
        estimate(table[::-1])
    assert estimate(table) == compute_granger([make_table()])


@pytest.mark.parametrize("name", ["Age", "age_kyr_BP", "AgeKa", "year_BP", "Time (ka)", "depth_cm"])
def test_rising_age_requires_direction(estimate, name):
    for step, direction in (1, "forward"), (-1, "backward"):
        frame = make_table()[::step].assign(**{name: 0.5 + STEPS**1.2})
        with pytest.raises(md.InputError, match="direction of time"):
            estimate(frame)
        frame = frame.assign(time=step * frame.eval(f"`{name}`")) if estimate.is_frame else frame
        assert estimate(frame, time_direction=direction) == compute_granger([make_table()])
    assert estimate(make_table().assign(**{name: STEPS[::-1]})) == compute_granger([make_table()])


def test_countdown_requires_direction(estimate):
    frame = make_table().assign(anno=1900 + STEPS)[::-1]
    with pytest.raises(md.InputError, match="direction of time"):
        estimate(frame)
    frame = frame.assign(time=frame.eval("`anno`")) if estimate.is_frame else frame
    assert estimate(frame, time_direction="forward") == compute_granger([make_table()])


TRIALS = [make_table(seed, 15) for seed in range(20)]
PANEL = pd.concat([trial.assign(time=STEPS[:15], key=100 + index) for index, trial in enumerate(TRIALS)])
PANEL = PANEL.sort_values(["time", "key"], ignore_index=True)


@pytest.mark.parametrize("name", ["subject", "Participant_ID", "id"])
def test_subjects_sorted_by_time_are_trials(estimate, name):
    assert estimate(PANEL.rename(columns={"key": name})) == compute_granger(TRIALS)
    assert estimate(PANEL.rename(columns={"key": name}).drop(columns="time")) == compute_granger(TRIALS)


@pytest.mark.parametrize("time", ["time", "year"])
def test_repeated_times_require_trial_column(estimate, time):
    frame = PANEL.rename(columns={"time": time})
    with pytest.raises(md.InputError, match="once for each value in column 'key'"):
        estimate(frame)
    frame = frame.rename(columns={"key": "repetition"}) if estimate.is_frame else frame
    assert estimate(frame, trial="key") == compute_granger(TRIALS)


@pytest.mark.parametrize("time", ["t", "step", "frame", "day", "sample", "elapsedTime"])
def test_restarting_times_require_trial_column(estimate, time):
    frame = pd.concat([trial.assign(**{time: STEPS[:15]}, key=7 * index) for index, trial in enumerate(TRIALS)])
    with pytest.raises(md.InputError, match="once for each value in column 'key'"):
        estimate(frame := frame.reset_index(drop=True))
    frame = frame.rename(columns={"key": "repetition"}) if estimate.is_frame else frame
    assert estimate(frame, trial="key") == compute_granger(TRIALS)


def test_restarting_times_without_key_are_rejected(estimate):
    with pytest.raises(md.InputError, match="number them in a column `repetition`"):
        estimate(make_table().assign(t=STEPS % 30 / 4))
    assert estimate(make_table().assign(hour=STEPS % 24)) > 1


def test_read_series_rejects_dropping_the_series_identifier(tmp_path):
    PANEL.to_csv(path := tmp_path / "panel.csv", index=False)
    with pytest.raises(md.InputError, match="trial='key'"):
        md.read_series(path, columns=["x", "y"])
    assert md.read_series(path).pivot(columns="key").shape == (15, 40)


@pytest.mark.parametrize(
    "frame",
    [
        pd.concat(TRIALS, keys=range(20)),
        pd.concat({f"run {index}": trial for index, trial in enumerate(TRIALS)}, names=["run", "row"]),
        pd.concat([trial.set_axis(MONTHS[:15])[::-1] for trial in TRIALS], keys=range(20), names=["animal", "date"]),
        PANEL.set_index(["time", "key"]),
        PANEL.rename(columns={"key": "trial", "time": "t"}).set_index(["t", "trial"]),
        PANEL.assign(a=PANEL["key"] // 5, b=PANEL["key"] % 5).drop(columns="key").set_index(["a", "b"]),
    ],
)
def test_index_levels_identify_trials(frame):
    assert estimate_link(frame) == compute_granger(TRIALS)


REPEATED = pd.concat([trial.assign(time=STEPS[:15]) for trial in TRIALS], ignore_index=True)
NUMBERED = REPEATED.assign(repetition=np.repeat(np.arange(20), 15))


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (REPEATED, "number them in a column `repetition`"),
        (NUMBERED.assign(repetition=NUMBERED["repetition"].mask(NUMBERED.index == 40)), "Give every row an identifier"),
        (NUMBERED.assign(x=NUMBERED["x"].map("{:.3f} mm".format)), "without units"),
    ],
)
def test_corrected_table_is_accepted(estimate, invalid, message):
    with pytest.raises(md.InputError, match=message):
        estimate(invalid)
    assert estimate(NUMBERED) == compute_granger(TRIALS)


def test_day_and_hour_are_not_a_long_format(estimate):
    assert estimate(make_table().assign(day=STEPS // 6, hour=STEPS % 6)) > 1


def test_ambiguous_dates_in_frame_are_accepted_after_conversion():
    frame = make_table(row_count=12).assign(date=[f"01/{number:02}/2020" for number in range(1, 13)])
    with pytest.raises(md.InputError, match=r"pandas\.to_datetime"):
        estimate_link(frame[::-1])
    converted = frame.assign(date=pd.to_datetime(frame["date"], dayfirst=True))
    assert estimate_link(converted[::-1]) == compute_granger([frame])


def test_total_row_without_date_is_skipped(estimate):
    table = make_table() + 50
    assert estimate(pd.concat([table.assign(date=MONTHS), table.sum().to_frame().T])) == compute_granger([table])


def test_empty_row_breaks_the_series_at_an_interruption(estimate):
    table = make_table().assign(date=MONTHS)
    before, after = table[:50], table[60:]
    assert estimate(table.reindex([*STEPS[:50], -1, *STEPS[60:]])) == compute_granger([before, after])
    assert estimate(table.reindex([*STEPS[:50], -1, *STEPS[50:]])) == compute_granger([table])


def test_empty_row_in_workbook_is_missing_value(tmp_path):
    from openpyxl import Workbook

    table, book = make_table(), Workbook()
    for row in [["x", "y"], *table[:50].to_numpy().tolist(), [], *table[51:].to_numpy().tolist()]:
        book.active.append(row)
    book.save(path := tmp_path / "data.xlsx")
    assert estimate_link(md.read_series(path)) == compute_granger([table[:50], table[51:]])


@pytest.mark.parametrize(("code", "message"), [(-9999, "resembles a missing-value code"), ("?", "among numbers")])
def test_undeclared_missing_code_is_error(estimate, code, message):
    table = make_table()
    frame = table.assign(x=table["x"].astype(object).mask(STEPS == 50, code))
    with pytest.raises(md.InputError, match=f"(Row 50|Line 52) .*column 'x'.*{message}"):
        estimate(frame)
    frame = frame.replace(code, float("nan")) if estimate.is_frame else frame
    assert estimate(frame, missing=code) == compute_granger([table[:50], table[51:]])


def test_outlier_is_kept_if_declared_a_measurement(estimate):
    frame = make_table()
    frame.loc[50, "x"] = -9999
    frame.attrs["check_missing_codes"] = False
    assert estimate(frame, missing=[] if estimate.is_file else "none") == compute_granger([frame])


@pytest.mark.parametrize("order", [None, 1, 3, 13])
@pytest.mark.parametrize(
    "column", [STEPS % 12 + 1, STEPS % 24, 0.1 * STEPS, 1.0 * (STEPS == 0), 1.0 * (STEPS == ROW_COUNT - 1)]
)
def test_granger_network_accepts_deterministic_columns(column, order):
    table = md.series.network(make_table().assign(z=column), "granger_causality", order=order)
    links = table.set_index(["source", "target"])
    assert links["significant"]["x", "y"] and table.attrs["settings"]["order"] == (order or 1)
    pair = ("z", "y") if column[-1] == column.sum() else ("y", "z")
    assert links.loc[pair, ["value", "p_value"]].tolist() == [0, 1]


def test_constant_source_has_p_value_one_with_covariates():
    table = make_table(row_count=400).assign(weekday=np.arange(400) % 7, z=np.arange(400) // 399 * 1.0)
    links = md.series.network(table, "granger_causality").set_index(["source", "target"])
    assert links.loc[("z", "y"), ["value", "p_value"]].tolist() == [0, 1]


def test_granger_causality_counts_independent_lags_of_a_clock():
    table = make_table().assign(z=0.1 * STEPS)
    y = table["y"].to_numpy()
    design = np.column_stack([np.ones(ROW_COUNT - 2), y[1:-1], y[:-2], STEPS[2:]])
    without_z, with_z = (np.linalg.lstsq(design[:, :count], y[2:])[1][0] for count in (3, 4))
    result = md.series.granger_causality(table, source="z", target="y", order=2)
    assert result.statistic == pytest.approx((without_z / with_z - 1) * (len(design) - 4))
    assert result.settings["degrees_of_freedom"] == (1, len(design) - 4)
