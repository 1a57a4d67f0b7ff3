import os
import socket
import subprocess
import sys

import pytest

from tests.support.running import DRIFTLINE

PRIMARY = ("--primary", "http://127.0.0.1:1")
ANY_PORTS = ("--port", "0", "--admin-port", "0")


def refusal(*arguments, env=None):
    done = subprocess.run([DRIFTLINE, *arguments], capture_output=True, text=True, env=env, timeout=120)
    assert done.returncode == 2
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("{")]
    return line


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["serve"], "primary: missing"),
        (["serve", "--primary", "localhost:8000"], "primary: expected http(s)://"),
        (["serve", *PRIMARY, "--sample", "2"], "sample: "),
        (["serve", *PRIMARY, "--port", "http"], "--port"),
        (["serve", *PRIMARY, "--prot", "1"], "--prot"),
        (["serve", *PRIMARY, "--config", "absent\x1b[2J.yaml"], "absent\\x1b[2J.yaml: No such file"),
        (["engine", "./absent", "--port", "0"], "cannot load the files of ./absent"),
        (["engine", "m", "--dtype", "int3"], "--dtype"),
        (["engine", "m", "--device", "gpu"], "--device"),
    ],
)
def test_a_bad_setting_gives_one_line_that_names_it(arguments, named):
    assert named in refusal(*arguments)


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        (["serve", *PRIMARY, *ANY_PORTS], "--port"),
        (["serve", *PRIMARY, *ANY_PORTS], "--admin-port"),
        (["engine", "m"], "--port"),
    ],
)
def test_a_taken_port_gives_one_line(command, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"127.0.0.1:{port}: Address already in use" in refusal(*command, flag, port)


def test_a_child_primary_that_cannot_start_stops_the_start_with_its_cause(tmp_path):
    assert "tokenizer.json" in refusal("serve", *ANY_PORTS, "--primary", f"transformers:{tmp_path}")


def test_a_missing_vllm_is_reported_before_the_start():
    assert "no `vllm`" in refusal("serve", *ANY_PORTS, "--primary", "vllm:m", env=os.environ | {"PATH": ""})


def test_help_loads_no_server_or_numerical_library():
    command = [sys.executable, "-X", "importtime", DRIFTLINE, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"aiohttp", "fastapi", "numpy", "torch", "uvicorn"}
