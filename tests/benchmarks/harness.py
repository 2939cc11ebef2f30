"""Timing against baselines. Each bench_*.py is a script whose arguments select among its benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).resolve().parents[1]
REFERENCE = TESTS.parents[1] / "shared" / "reference"
sys.path.insert(0, str(TESTS))


class Comparison(NamedTuple):
    seconds: float
    baseline_seconds: float
    baseline: str
    max_ratio: float | None  # the goal for seconds / baseline_seconds


COMPARISONS = []  # each formatted result is appended, so that survey.py can rank those of other scripts
DEFAULTS = {"clock": time.perf_counter}


class BenchmarkSkipped(Exception):
    pass


def get_reference_path(name):
    """Return the path of a published model or data file. Raise BenchmarkSkipped if it is absent."""
    if not (REFERENCE / name).exists():
        raise BenchmarkSkipped(f"../shared/reference/{name} is absent")
    return REFERENCE / name


def measure_call(function, *arguments, **options):
    """Return the result of one call, and its CPU seconds."""
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def time_functions(*functions, repeats=3, clock=None):
    """Return the minimum time and the result of each function. The runs are interleaved, after one warm-up."""
    clock = clock or DEFAULTS["clock"]
    results, min_seconds = [function() for function in functions], [float("inf")] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start = clock()
            function()
            min_seconds[index] = min(min_seconds[index], clock() - start)
    return list(zip(min_seconds, results, strict=True))


def run_python(*arguments, **options):
    """Run Python with `arguments`. Return the elapsed seconds and the peak memory in GB."""
    start = time.perf_counter()
    usage = _wait_for_python(*arguments, **options)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def measure_process_time(*arguments):
    """Run Python with `arguments`. Return its CPU seconds."""
    usage = _wait_for_python(*arguments)
    return usage.ru_utime + usage.ru_stime


def _wait_for_python(*arguments, **options):
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **options,
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise RuntimeError(f"{arguments} failed")
    return usage


def format_speedup(seconds, baseline_time, baseline, goal):
    """Format a result whose goal is to be at least `goal` times as fast as `baseline`."""
    COMPARISONS.append(Comparison(seconds, baseline_time, baseline, 1 / goal))
    ratio = baseline_time / seconds
    status = "met" if ratio >= goal else "MISSED"
    return f"{seconds:.3g} s; {baseline} {baseline_time:.3g} s; {ratio:.3g}x faster, goal {goal:g}x {status}"


def format_slowdown(seconds, baseline_time, baseline, goal):
    """Format a result whose goal is to take at most `goal` times as long as `baseline`."""
    COMPARISONS.append(Comparison(seconds, baseline_time, baseline, goal))
    ratio = seconds / baseline_time
    status = "met" if ratio <= goal else "MISSED"
    return f"{seconds:.3g} s; {baseline} {baseline_time:.3g} s; {ratio:.3g} times as long, goal {goal:g} {status}"


def run_benchmarks(*benchmarks):
    """Run the benchmarks named on the command line (without "benchmark_"), or all, and print their results."""
    for benchmark in benchmarks:
        name = benchmark.__name__.removeprefix("benchmark_")
        if name in sys.argv[1:] or len(sys.argv) == 1:
            try:
                print(f"{name}: {benchmark()}", flush=True)
            except BenchmarkSkipped as reason:
                print(f"{name}: skipped, {reason}")
