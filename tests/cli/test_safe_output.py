"""Output that is interrupted by Ctrl-C, a closed pipe or a full disk."""

import errno
import os
import signal
import subprocess
import sys

import pytest
from support.commands import CIRCUIT, EXAMPLES, run_command

import markovdce as md

COMMAND = [sys.executable, "-m", "markovdce"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


@pytest.mark.parametrize(("error", "exit_code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Full"), 2)])
@pytest.mark.parametrize(("command", "option", "name"), [("describe", "--plot", "p.png"), ("report", "-o", "r.html")])
def test_output_file_is_written_atomically(tmp_path, monkeypatch, error, exit_code, command, option, name):
    def raise_error(_):
        raise error

    (path := tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", raise_error)
    run_command(command, EXAMPLES / "weather.csv", option, path, exit_code=exit_code)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@requires_posix
@pytest.mark.parametrize("output_format", ["table", "csv"])
def test_closed_pipe_exits_without_traceback(output_format):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [*COMMAND, "describe", CIRCUIT, "--noise=0.1", f"--format={output_format}"]
    result = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


@requires_posix
def test_sigint_exits_without_traceback(tmp_path):
    os.mkfifo(path := tmp_path / "m.bnet")
    with subprocess.Popen(
        [*COMMAND, "describe", path], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **PIPES
    ) as process:
        with path.open("w"):  # this waits until the command reads its model
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == 130


def test_describe_escapes_unencodable_name(tmp_path):
    md.save(md.MarkovChain([[1]], {"心拍": 1}), tmp_path / "m.npz")
    arguments = [*COMMAND, "describe", tmp_path / "m.npz"]
    assert rb"\u5fc3\u62cd" in subprocess.check_output(arguments, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
