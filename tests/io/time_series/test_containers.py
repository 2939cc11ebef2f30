"""Time series as arrays, xarray and MNE objects, binary files, monthly tables and several files."""

import calendar
import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import io
from support.commands import run_command

import markovdce as md

TRIALS = np.random.default_rng(0).normal(size=(3, 120, 2))
TRIALS[:, 1:, 1] += TRIALS[:, :-1, 0]
FRAMES = [pd.DataFrame(trial, columns=["x1", "x2"]) for trial in TRIALS]
MONTHS = pd.date_range("1990-01-01", periods=120, freq="MS", name="time")


def estimate_link(data):
    estimate = md.series.granger_causality(data, source="x1", target="x2", order=1)
    return pytest.approx(estimate.value), estimate.samples


def test_arrays_equal_frames():
    assert estimate_link(TRIALS[0]) == estimate_link(FRAMES[0])
    assert estimate_link(TRIALS) == estimate_link(list(TRIALS)) == estimate_link(FRAMES)
    assert estimate_link(np.ma.masked_greater(TRIALS[0], 2)) == estimate_link(FRAMES[0].mask(FRAMES[0] > 2))


@pytest.mark.parametrize(("array", "message"), [(TRIALS[0].T, "transpose"), (TRIALS[None], "shape")])
def test_array_of_wrong_shape_is_rejected(array, message):
    with pytest.raises(md.InputError, match=message):
        md.series.network(array)


def test_xarray_objects_equal_frames():
    xr = pytest.importorskip("xarray")
    array = xr.DataArray(TRIALS, {"time": MONTHS, "channel": ["x1", "x2"]}, ("trial", "time", "channel"))
    for data in array, array.transpose("channel", "time", "trial"), array.to_dataset("channel"):
        assert estimate_link(data) == estimate_link(FRAMES)
        assert estimate_link(data.isel(trial=0, time=slice(None, None, -1))) == estimate_link(FRAMES[0])
    assert estimate_link(xr.DataArray(TRIALS[0])) == estimate_link(FRAMES[0])
    with pytest.raises(md.InputError, match="'latitude'"):
        md.series.network(array.to_dataset("channel").rename(trial="latitude"))


def test_mne_objects_equal_frames():
    mne = pytest.importorskip("mne")
    info = mne.create_info(["x1", "x2", "broken"], 100.0, "eeg")
    info["bads"], values = ["broken"], TRIALS[:, :, [0, 1, 1]].mT
    raw, epochs = mne.io.RawArray(values[0], info, verbose=False), mne.EpochsArray(values, info, verbose=False)
    assert (estimate_link(raw), estimate_link(epochs)) == (estimate_link(FRAMES[0]), estimate_link(FRAMES))
    assert set(md.series.network(epochs)["source"]) == {"x1", "x2"}


WRITERS = {
    "a.npy": lambda path: np.save(path, TRIALS[0]),
    "vectors.mat": lambda path: io.savemat(path, {"x1": TRIALS[0, :, 0], "x2": TRIALS[0, :, 1]}),
    "matrix.mat": lambda path: io.savemat(path, {"x": TRIALS[0]}),
    "a.parquet": lambda path: pytest.importorskip("pyarrow") and FRAMES[0].set_axis(MONTHS)[::-1].to_parquet(path),
    "a.csv.gz": lambda path: FRAMES[0].to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_series_reads_format_and_rejects_truncated_file(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert estimate_link(md.read_series(path)) == estimate_link(FRAMES[0])
    assert "yes" in run_command("series", path).stdout
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(md.InputError, match="again"):
        md.read_series(path)


def test_read_series_reads_trials_but_no_pickle_from_npy(tmp_path):
    np.save(path := tmp_path / "a.npy", TRIALS)
    assert estimate_link(md.read_series(path)) == estimate_link(FRAMES)
    np.save(path, np.array([{}], dtype=object))
    with pytest.raises(md.InputError, match="not a valid"):
        md.read_series(path)


@pytest.mark.parametrize("header", [list(calendar.month_abbr)[1:], list(range(1, 13)), False])
def test_read_series_stacks_months(tmp_path, header):
    table = pd.DataFrame(TRIALS[0, :, 0].reshape(10, 12), pd.RangeIndex(1990, 2000, name="Year"))
    (path := tmp_path / "x1.csv.gz").write_bytes(gzip.compress(table.to_csv(header=header).encode()))
    with pytest.warns(md.Note, match="months"):
        series = md.read_series(path)["x1"]
    assert (series.index == MONTHS).all() and series.tolist() == pytest.approx(TRIALS[0, :, 0])


def test_read_series_orders_months_by_name(tmp_path):
    table = pd.DataFrame(TRIALS[0, :, 0].reshape(10, 12), np.arange(1990.0, 2000), list(calendar.month_name)[1:])
    table.iloc[:, :0:-1].assign(Annual=0.5).to_csv(path := tmp_path / "x1.csv", index_label="Year")
    with pytest.warns(md.Note, match="not months were skipped: 'Annual'"):
        np.testing.assert_allclose(md.read_series(path)["x1"], table.assign(January=np.nan).to_numpy().ravel())


def test_read_series_keeps_twelve_named_variables(tmp_path):
    table = pd.DataFrame(TRIALS[0, :, 0].reshape(10, 12), pd.RangeIndex(1990, 2000, name="year"), list("abcdefghijkl"))
    table.to_csv(path := tmp_path / "a.csv")
    with pytest.warns(md.Note, match="'year'"):
        assert md.read_series(path).shape == (10, 12)


def test_read_series_joins_files_on_time(tmp_path):
    paths = [tmp_path / "x1.csv", tmp_path / "x2.csv"]
    pd.DataFrame({"value": TRIALS[0, :, 0]}, MONTHS)[:100].to_csv(paths[0])
    pd.DataFrame({"value": TRIALS[0, :, 1]}, MONTHS + pd.Timedelta(days=14))[:9:-1].to_csv(paths[1])
    with pytest.warns(md.Note, match="90 steps"):
        assert estimate_link(md.read_series(paths)) == estimate_link(FRAMES[0][10:100])
    assert "yes" in run_command("series", *paths).stdout
    pd.DataFrame({"value": TRIALS[0, :, 1]}, pd.date_range("1990-01-01", periods=120, name="time")).to_csv(paths[1])
    with pytest.raises(md.InputError, match="Resample"):
        md.read_series(paths)
    FRAMES[0].to_csv(paths[1], index=False)
    with pytest.raises(md.InputError, match="distinct dates"):
        md.read_series(paths)


def test_joined_reference_files_equal_prepared_table(reference):
    with pytest.warns(md.Note, match="joined"):
        joined = md.read_series([reference / "series/dmi.csv", reference / "series/nino4.txt"], missing=[-99.99, -9999])
    expected = md.read_series(reference / "series/dmi_nino4.csv")
    np.testing.assert_array_equal(joined[["dmi", "nino4"]][: len(expected)], expected[["dmi", "nino4"]])
