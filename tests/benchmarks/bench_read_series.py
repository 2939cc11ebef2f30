"""CPU time and peak memory of `read_series` against `pandas.read_csv`, on 200,000 rows (Linux only)."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import format_slowdown, measure_call

import markovdce as md

ROW_COUNT = 200_000


def read_file(reader, path):
    if reader == "markovdce":
        return md.read_series(path)
    return pd.read_csv(path, **({"parse_dates": ["time"], "index_col": "time"} if "times" in path else {}))


def get_memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_memory(reader, path):
    """Print the growth of the resident memory, after a small file has triggered all imports."""
    read_file(reader, f"{path}.head")
    Path("/proc/self/clear_refs").write_text("5")
    before = get_memory("VmRSS")
    read_file(reader, path)
    print(get_memory("VmHWM") - before)


def benchmark_times():
    numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 3)), columns=list("xyz"))
    times = pd.date_range("2020-01-01", periods=ROW_COUNT, freq="min").strftime("%Y-%m-%dT%H:%M:%S")
    tables = {"numbers": numbers, "rounded numbers": numbers.round(4), "ISO times": numbers.round(4).assign(time=times)}
    readers = "markovdce", "pandas"
    with tempfile.TemporaryDirectory() as directory:
        for name, table in tables.items():
            table.to_csv(path := f"{directory}/{name}.csv", index=False)
            table[:500].to_csv(f"{path}.head", index=False)
            seconds = np.min(
                [[measure_call(read_file, reader, path)[1] for reader in readers] for _ in range(15)], axis=0
            )
            megabytes = [float(subprocess.check_output([sys.executable, __file__, reader, path])) for reader in readers]
            print(
                f"{name}: {format_slowdown(*seconds, 'pandas', 1.5)}; "
                f"{megabytes[0]:.0f} MB against {megabytes[1]:.0f} MB ({megabytes[0] / megabytes[1]:.2f})"
            )


if __name__ == "__main__":
    measure_memory(*sys.argv[1:]) if sys.argv[1:] else benchmark_times()
