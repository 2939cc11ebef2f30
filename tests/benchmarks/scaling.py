"""Every public function and command at three sizes: CPU seconds and added peak memory.

Each case runs in a fork of this process, once at its smallest size to warm up and then at the size measured.
Arguments select the cases whose names contain them. A case whose time grows faster than its input is flagged.
"""

import io
import math
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import harness  # noqa: F401 (adds tests/ to sys.path)
from scaling_cases import CASES, find_uncovered_names

SCALES = (1, 10, 100)
CPU_TIMEOUT = 60  # CPU seconds, preparation included
MAX_GROWTH = 25  # the time ratio for ten times the input; caches and nested dissection explain up to this


def read_memory_kilobytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure_case(prepare, scale, pipe):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_TIMEOUT, CPU_TIMEOUT))
    output = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        try:
            prepare(1)()
            call = prepare(scale)
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before, start = read_memory_kilobytes("VmRSS"), time.process_time()
            call()
            pipe.send((time.process_time() - start, (read_memory_kilobytes("VmHWM") - before) / 1000))
        except (Exception, SystemExit) as error:
            pipe.send(f"{type(error).__name__}: {error} {output.getvalue()[-200:]}"[:200])


def measure_in_subprocess(prepare, scale):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=measure_case, args=(prepare, scale, sender))
    child.start()
    child.join()
    return receiver.recv() if receiver.poll() else f"over {CPU_TIMEOUT} s"


def main():
    assert not (missing := find_uncovered_names(CASES)), f"no case for {missing}"
    for name, prepare in CASES.items():
        if len(sys.argv) > 1 and not any(part in name for part in sys.argv[1:]):
            continue
        results = [measure_in_subprocess(prepare, scale) for scale in SCALES]
        cells = [result if isinstance(result, str) else f"{result[0]:7.3f} s {result[1]:5.0f} MB" for result in results]
        middle, last = (math.inf if isinstance(result, str) else result[0] for result in results[1:])
        mark = "  <- superlinear" if last == math.inf or last > max(MAX_GROWTH * middle, 0.5) else ""
        print(f"{name:46}", " |".join(cells) + mark, flush=True)


if __name__ == "__main__":
    main()
