import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import markovdce as md


def make_table(row_count):
    rng = np.random.default_rng(0)
    values = {"rain": rng.normal(0, 3, row_count).round(3), "flow": rng.normal(2000, 600, row_count).round(2)}
    return pd.DataFrame(values, index=pd.date_range("2020-01-01", periods=row_count, name="date"))


@pytest.fixture
def read_text(tmp_path):
    """Return a function that reads a time series from text, and stores the warnings in its attribute `notes`."""

    def read_text(text, **options):
        path = tmp_path / "series.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", md.Note)
            frame = md.read_series(path, **options)
        read_text.notes = " ".join(str(warning.message) for warning in caught)
        return frame

    return read_text


def format_thousands(frame, marks):
    return frame.map(lambda value: f"{value:,}".translate(str.maketrans(",.", marks)))


FORMAT_VARIANTS = {
    "plain": lambda t: t.to_csv(),
    "tabs": lambda t: t.to_csv(sep="\t"),
    "bars": lambda t: t.to_csv(sep="|"),
    "spaces": lambda t: t.reset_index().to_string(index=False),
    "space after commas": lambda t: t.to_csv().replace(",", ", "),
    "decimal commas": lambda t: t.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "quoted decimal commas": lambda t: t.to_csv(decimal=","),
    "spaces and decimal commas": lambda t: t.to_csv(sep=" ", decimal=","),
    "thousands commas": lambda t: format_thousands(t, ",.").to_csv(),
    "thousands points": lambda t: format_thousands(t, ".,").to_csv(sep=";"),
    "thousands spaces": lambda t: format_thousands(t, "\xa0,").to_csv(sep=";"),
    "all quoted": lambda t: t.to_csv(quoting=1),
    "Windows": lambda t: t.to_csv(lineterminator="\r\n").encode("utf-8-sig"),
    "old Mac": lambda t: t.to_csv(lineterminator="\r"),
    "UTF-16": lambda t: t.to_csv(sep="\t").encode("utf-16"),
    "title": lambda t: "River gauge 7, daily\n\n" + t.to_csv(),
    "padded title": lambda t: "River gauge,,\nRate,250,\n,,\n" + t.to_csv(),
    "comments": lambda t: "# 1, 2, 3\n% more\n" + t.to_csv() + "# end",
    "units": lambda t: t.to_csv().replace("\n", "\n,[mm],m³/s\n", 1),
    "dashes for units": lambda t: t.to_csv().replace("\n", "\n,-,-\n", 1),
    "groups": lambda t: "When,What,\n" + t.to_csv(),
    "total": lambda t: t.to_csv() + "Total,12.5,99000\n",
    "footnote": lambda t: t.to_csv() + "\nSource: gauge 7\n",
    "trailing separators": lambda t: t.to_csv().replace("\n", ",\n") + ",,,\n",
    "month first": lambda t: t.to_csv(date_format="%m/%d/%Y"),
    "day first": lambda t: t.to_csv(date_format="%d/%m/%Y"),
    "two-digit years": lambda t: t.to_csv(date_format="%d/%m/%y"),
    "two-digit years first": lambda t: t.to_csv(date_format="%y-%m-%d"),
    "month names": lambda t: t.to_csv(date_format="%d %b %Y"),
    "with times": lambda t: t.to_csv(date_format="%Y-%m-%dT%H:%M:%SZ"),
    "digits alone": lambda t: t.to_csv(date_format="%Y%m%d"),
    "calendar": lambda t: t.assign(Year=t.index.year, Month=t.index.month, Day=t.index.day).to_csv(index=False),
    "row numbers too": lambda t: t.reset_index().to_csv(),
    "Fortran exponents": lambda t: t.to_csv(float_format="%.6E").replace("E", "D"),
    "typographic minus": lambda t: t.to_csv().replace(",-", ",−"),
}


@pytest.mark.parametrize("row_count", [40, 1100])  # shorter and longer than the layout's sample
@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_read_series_accepts_format_variant(read_text, variant, row_count):
    frame, expected = read_text(FORMAT_VARIANTS[variant](make_table(row_count))), make_table(row_count)
    assert list(frame) == ["rain", "flow"] and frame.index.name == "time"
    np.testing.assert_array_equal(frame, expected)
    np.testing.assert_array_equal(frame.index, expected.index)


def test_read_series_reads_workbook(tmp_path):
    path, expected = tmp_path / "gauge.xlsx", make_table(30)
    with pd.ExcelWriter(path) as book:
        expected.to_excel(book, sheet_name="daily", startrow=2, startcol=1)
        book.sheets["daily"]["A1"] = "River gauge"
    with pytest.warns(md.Note, match="River gauge"):
        frame = md.read_series(path)
    assert list(frame) == list(expected) and (frame.index == expected.index).all()
    np.testing.assert_array_equal(frame, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5 2\n2.5 1\n0.5 7\n", {"x1": [1.5, 2.5, 0.5], "x2": [2, 1, 7]}),
        ("0,1\n1,1\n1,0\n0,0\n", {"x1": [0, 1, 1, 0], "x2": [1, 1, 0, 0]}),
        ("0,1\n0.5,1.5\n0.25,2.5\n", {"0": [0.5, 0.25], "1": [1.5, 2.5]}),
        ("# a b\n1 2\n3 1\n", {"a": [1, 3], "b": [2, 1]}),
        ("time,7,9\n0,1,0\n1,0,0\n2,1,1\n", {"7": [1, 0, 1], "9": [0, 0, 1]}),
        (",a,b\n0,1,0\n1,0,0\n", {"a": [1, 0], "b": [0, 0]}),
        ("a,b\non,off\noff,off\noff,on\n", {"a": ["on", "off", "off"], "b": ["off", "off", "on"]}),
        ("on,off\noff,off\non,on\n", {"x1": ["on", "off", "on"], "x2": ["off", "off", "on"]}),
        ("level\n0.5\n1.5\n", {"level": [0.5, 1.5]}),
        ("a;b\n0;1000000000000000001\n1;0\n", {"a": [0, 1], "b": [10**18 + 1, 0]}),
    ],
)
def test_read_series_detects_header(read_text, text, expected):
    assert read_text(text).to_dict("list") == expected


@pytest.mark.parametrize("row_count", [12, 1100])
@pytest.mark.parametrize("marker", ["", "NaN", "NA", "n/a", "#N/A", "-"])
def test_read_series_parses_missing_markers(read_text, marker, row_count):
    expected = make_table(row_count)
    expected.iloc[[0, 5], 0] = expected.iloc[[5, -2], 1] = np.nan
    np.testing.assert_array_equal(read_text(expected.to_csv(index=False, na_rep=marker)), expected)


@pytest.mark.parametrize("code", [-9999, -99.99, -999, 9999, 1e20])
def test_read_series_rejects_undeclared_missing_code(read_text, code):
    coded = make_table(40)
    coded.iloc[7, 0] = code
    with pytest.raises(md.InputError, match=r"Line 9 has .* in column 'rain'.*missing="):
        read_text(coded.to_csv())
    assert read_text(coded.to_csv(), missing=code).isna().sum().tolist() == [1, 0]
    assert read_text(coded.to_csv(), missing={"rain": [code]}).isna().sum().tolist() == [1, 0]
    assert read_text(coded.to_csv(), missing=[])["rain"].iloc[7] == code
    assert list(read_text(coded.to_csv(), columns=["flow"])) == ["flow"]


def test_read_series_rejects_second_undeclared_code(read_text):
    coded = make_table(40)
    coded.iloc[7] = -99.99, -9999
    with pytest.raises(md.InputError, match="-9999 in column 'flow'"):
        read_text(coded.to_csv(), missing=-99.99)


def test_read_series_reads_reference_files(reference):
    directory = reference / "series"
    full = md.read_series(directory / "SFI-heartRate_breathVol_bloodOx.txt")
    np.testing.assert_array_equal(full, np.loadtxt(directory / "SFI-heartRate_breathVol_bloodOx.txt", comments="%"))
    assert {999, 9999} <= set(full["x2"])
    for name, message in ("co2-mm-mlo.csv", "header.*shorter"), ("dmi.csv", "-9999"), ("nino4.txt", "-99.99"):
        with pytest.raises(md.InputError, match=message):
            md.read_series(directory / name)
    names = ["date", "decimal date", "co2", "trend", "days", "spread", "error"]
    for column, code in ("days", "-1"), ("spread", "-9.99"), ("error", "-0.99"):
        with pytest.raises(md.InputError, match=f"{code} in column '{column}'"):
            md.read_series(directory / "co2-mm-mlo.csv", names=names, columns=[column])
    with pytest.warns(md.Note, match="decimal date"):
        assert md.read_series(directory / "co2-mm-mlo.csv", names=names, columns=["co2"])["co2"].iloc[0] == 315.71
    with pytest.raises(md.InputError, match=r"'Source'.*pivot"):
        md.series.network(md.read_series(directory / "global-temp-monthly.csv"))


@pytest.mark.parametrize("row_count", [12, 1100])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2030-01-01,1.5", "has 2 cells"),
        ("2030-01-01,1.5,2,3", "has 4 cells"),
        ("2030-01-01,about 3,2", "'about 3' in column 'rain'"),
        ("2030-01-01,inf,2", "'inf' in column 'rain'"),
        ("2030-13-45,1,2", "'2030-13-45' in column 'date'"),
        ("date,rain,flow", "'rain' in column 'rain'"),
    ],
)
def test_read_series_reports_invalid_row(read_text, row, message, row_count):
    lines = make_table(row_count).to_csv().splitlines()
    for line in 3, row_count - 1:
        with pytest.raises(md.InputError, match=f"Line {line} .*{message}|Line {line} {message}"):
            read_text("\n".join([*lines[: line - 1], row, *lines[line - 1 :]]))


@pytest.mark.parametrize("cell", ["inf", "#DIV/0!", "about 2.5"])
@pytest.mark.parametrize("header", ["", "rain,flow\n"])
def test_read_series_does_not_read_invalid_first_row_as_header(read_text, header, cell):
    with pytest.raises(md.InputError, match=f"has '{cell}'"):
        read_text(f"{header}{cell},3.2\n" + make_table(12).to_csv(index=False, header=False))


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ("a,b\n1,2,3\n4,5,6\n", "header on line 1 is shorter", {"names": ["a", "b", "c"]}, 1),
        ("a;b\n1,250;2\n3,500;5\n", "'1,250'.*decimals or thousands", {"decimal": ","}, 1.25),
        ("a;b\n1,250;2\n3,500;5\n", "'1,250'.*decimals or thousands", {"decimal": "."}, 1250),
        ("a;b\n3;2\n?;5\n4;1\n", "'[?]'.*`missing`", {"missing": "?"}, 3),
        ("a,a\n1,2\n4,5\n", "named 'a'", {"names": ["a", "b"]}, 1),
        ("date,a\n01/02/2024,4\n01/03/2024,5\n", "day or the month", {"dayfirst": True}, 4),
    ],
)
def test_read_series_requires_option_for_ambiguous_input(read_text, text, message, options, first):
    with pytest.raises(md.InputError, match=message):
        read_text(text)
    assert read_text(text, **options)["a"].iloc[0] == first


def test_read_series_infers_field_order_of_monthly_dates(read_text):
    monthly = make_table(30).set_axis(pd.date_range("2020-01-01", periods=30, freq="MS", name="date"))
    assert (read_text(monthly.to_csv(date_format="%d/%m/%Y")).index == monthly.index).all()
    assert "day first" in read_text.notes and "unevenly" not in read_text.notes


def test_read_series_moves_time_columns_to_index(read_text):
    data = make_table(40).reset_index(drop=True)
    for times in np.arange(40), 5 + 0.25 * np.arange(40):
        frame = read_text(data.assign(counter=times).to_csv(index=False))
        assert list(frame) == ["rain", "flow"] and frame.index.tolist() == times.tolist()
    assert list(read_text(data.rename(columns={"rain": "T"}).to_csv(index=False))) == ["T", "flow"]
    hours = pd.date_range("2020-01-01 23:00", periods=40, freq="5min").strftime("%H:%M")
    assert (np.diff(read_text(data.assign(at=hours).to_csv(index=False)).index) == np.timedelta64(5, "m")).all()


def test_read_series_reports_uneven_spacing(read_text):
    read_text(make_table(40).drop(pd.Timestamp("2020-01-10")).to_csv())
    assert "unevenly spaced at 1 of 38 steps, first from 2020-01-09" in read_text.notes


def test_read_series_renames_trial_column(read_text):
    data = make_table(40).assign(run=np.repeat([*"abcdefgh"], 5), step=np.tile(np.arange(5), 8))
    frame = read_text(data.to_csv(index=False), trial="run")
    assert list(frame) == ["repetition", "rain", "flow"]
    assert md.series.transfer_entropy(frame, source="rain", target="flow").samples == 32


@pytest.mark.parametrize("text", ["", "\n\n", "a,b\n", "# only\n", b"\x00\x01\x02", 'a,b\n"1,2\n3,4\n'])
def test_read_series_rejects_file_without_table(read_text, text):
    with pytest.raises(md.InputError, match=r"series\.csv: "):
        read_text(text)


TOKENS = [
    *',,,;\t \n\n\n"#-',
    "1",
    "2.5",
    "-9999",
    "a",
    "time",
    "trial",
    "2020-01-01",
    "12:30",
    "1/2/20",
    "NaN",
    "1e999",
]


@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=30).map("".join), min_size=10, max_size=10))
def test_read_series_arbitrary_text_returns_table_or_raises(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    for text in texts:
        path.write_text(text)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", md.Note)
            try:
                assert md.read_series(path).size
            except md.InputError as error:
                assert "any.csv" in str(error)


@pytest.mark.parametrize("date_format", ["%b-%y", "%d-%b-%y", "%m/%d/%y"])
@pytest.mark.parametrize("step", [1, -1])
def test_read_series_unwraps_two_digit_years(read_text, date_format, step):
    monthly = make_table(840).set_axis(pd.date_range("1950-01-01", periods=840, freq="MS", name="date"))[::step]
    assert (read_text(monthly.to_csv(date_format=date_format)).index == monthly.index).all()
    assert "unevenly" not in read_text.notes


@pytest.mark.parametrize(
    ("header", "date_format", "frequency"),
    [
        ("YR,MON", "%Y,%m", "MS"),
        ("Jahr,Monat", "%Y,%m", "MS"),
        ("Year,Month", "%Y,%b", "MS"),
        ("YEAR,MO,DY", "%Y,%m,%d", "D"),
        ("YEAR,DOY", "%Y,%j", "D"),
        ("date,year", "%Y-%m-%d,%Y", "D"),
        ("date,hour", "%Y-%m-%d,%H", "h"),
        ("TIMESTAMP", "%Y%m%d%H%M", "h"),
    ],
)
def test_read_series_assembles_multicolumn_dates(read_text, header, date_format, frequency):
    dates, counts = pd.date_range("2019-12-01", periods=60, freq=frequency), np.arange(60) * 5 % 12 + 1
    lines = [f"{date:{date_format}},{count}" for date, count in zip(dates, counts, strict=True)]
    frame = read_text("\n".join([f"{header},storms", *lines]))
    assert frame.to_dict("list") == {"storms": counts.tolist()} and (frame.index == dates).all()


@pytest.mark.parametrize(
    "dates",
    [
        [f"{month} 1999" for month in ("Jan", "Feb", "Mrz", "Apr", "Mai", "Jun", "Jul", "Aug")],
        [f"2001-02-{day}" for day in range(23, 31)],
    ],
)
def test_read_series_keeps_order_of_unparsed_dates(read_text, dates):
    np.testing.assert_array_equal(read_text(make_table(8).set_axis(dates).to_csv()), make_table(8))
    assert "keep the file's order" in read_text.notes


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "осадки"), ("cp1250", "srážky"), ("Shift-JIS", "雨量　計")])
def test_read_series_decodes_given_encoding(read_text, encoding, name):
    content = make_table(12).rename(columns={"rain": name}).to_csv().encode(encoding)
    try:
        read_text(content)
        message = read_text.notes
    except md.InputError as error:
        message = str(error)
    assert "Windows-1252" in message and "encoding=" in message
    assert list(read_text(content, encoding=encoding)) == [name, "flow"] and not read_text.notes


def test_read_series_reads_xvg(tmp_path):
    preamble = '# gmx energy\n@    title "Energies"\n@TYPE xy\n@ s0 legend "Potential"\n@ s1 legend "Kinetic En."\n'
    (path := tmp_path / "energy.xvg").write_text(preamble + "  0.0  -5.5  1.25\n  0.2  -5.0  1.5\n  0.4  -6.0  1.0\n")
    with pytest.warns(md.Note, match="named after"):
        frame = md.read_series(path)
    assert frame.to_dict("list") == {"Potential": [-5.5, -5, -6], "Kinetic En.": [1.25, 1.5, 1]}
    assert frame.index.tolist() == [0, 0.2, 0.4]


def test_read_series_joins_blocks_of_large_file(read_text):
    expected = make_table(50_000)
    lines = [*expected.to_csv().splitlines(), "Total,1,2"]
    pd.testing.assert_frame_equal(read_text("\n".join(lines)), expected.rename_axis("time"), check_freq=False)
    assert "Line 50002 " in read_text.notes
    lines[45_000] = lines[45_000].replace(",", ",x", 1)
    with pytest.raises(md.InputError, match="Line 45001 "):
        read_text("\n".join(lines))


@pytest.mark.parametrize(
    ("invalid", "options", "message", "valid", "valid_options"),
    [
        ("a,b\n1,2\n3,5", {"sheet": 0}, "Omit `sheet`", None, {}),
        ("a,b\n1,2\n3,5", {"header": 9}, "Line numbers start at 1", None, {"header": 1}),
        ("1,2\n3,5", {"names": ["a"]}, "Name every column", None, {"names": ["a", "b"]}),
        ("a,b\n1,2\n3,5", {"time_direction": "up"}, "'forward'", None, {"time_direction": "forward"}),
        ("a,b\n1,2\n3,5", {"encoding": "klingon"}, "not text in klingon", None, {"encoding": "shift_jis"}),
        ("trial,a\n0,1\n0,3", {"time": "trial"}, "cannot also be", None, {}),
        ("run,repetition,a\n0,0,1\n0,0,3", {"trial": "run"}, "remove one", "run,a\n0,1\n0,3", {"trial": "run"}),
        ("Gauge,Rhine\n1,2,3\n3,5,6", {}, "title line with #", "#Gauge,Rhine\n1,2,3\n3,5,6", {}),
        ("a,b\n1,2\n3\n4,5", {}, "a cell for each column", "a,b\n1,2\n3,\n4,5", {}),
        ("a,b\n1,2\n3,inf", {}, "Write NaN", "a,b\n1,2\n3,NaN", {}),
        ("a,t\n1,13:04\n3,13.05h\n4,13:06", {}, "13:05:00", "a,t\n1,13:04\n3,13:05:00\n4,13:06", {}),
    ],
)
def test_read_series_accepts_suggested_fix(read_text, invalid, options, message, valid, valid_options):
    with pytest.raises(md.InputError, match=message):
        read_text(invalid, **options)
    frame = read_text(valid or invalid, **valid_options).drop(columns="repetition", errors="ignore")
    assert frame.iloc[:2, 0].tolist() == [1, 3]


def test_read_series_detects_r_row_names(read_text):
    frame = read_text('"a" "b"\n"1" 0.5 3\n"2" 1.5 2\n"3" NA 7\n')
    assert list(frame) == ["a", "b"] and frame["b"].tolist() == [3, 2, 7]


@pytest.mark.parametrize("code", [-8888, -6999, 65535, -999000])
def test_read_series_rejects_repeated_integer_outlier(read_text, code):
    coded = make_table(40)
    coded.iloc[[7, 20], 0] = code
    with pytest.raises(md.InputError, match=f"Line 9 has {code} in column 'rain'"):
        read_text(coded.to_csv())
    assert read_text(coded.assign(rain=(coded["rain"] > 0) * 10**9).to_csv())["rain"].max() == 10**9


def test_read_series_accepts_alphanumeric_labels(read_text):
    stages = list("W123R21" * 3)
    assert read_text(make_table(21).assign(stage=stages).to_csv())["stage"].tolist() == stages
    with pytest.raises(md.InputError, match="'W' in column 'stage', among numbers"):
        read_text(make_table(21).assign(stage=list("W123321" * 3)).to_csv())


def test_read_series_notes_possible_integer_header(read_text):
    text = "101,102\n" + make_table(12).to_csv(index=False, header=False)
    assert len(read_text(text)) == 13 and "`header`" in read_text.notes
    assert list(read_text(text, header=1)) == ["101", "102"] and not read_text.notes


def test_network_rejects_transposed_table(read_text):
    with pytest.raises(md.InputError, match=r"400 variables and only 2 steps.*transpose"):
        md.series.network(read_text(make_table(400).T.to_csv(index=False, header=False)))
