"""The package as a user gets it: installed by pip, and run away from the checkout."""

import os
import subprocess
import sys

import pytest

from tests.harness import COMMAND, ROOT, need, program


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


def assert_shows_each_action_and_a_release(output):
    rows = [tuple(line.split()) for line in output.splitlines() if line[:4] in ("mail", "sms ")]
    for channel in ("mail", "sms"):
        assert {(channel, "pass"), (channel, "quarantine"), (channel, "released")} <= {
            row[:2] for row in rows
        }
    assert "tag" in {row[1] for row in rows}
    assert all((row[1] == "quarantine") == ("nothing" in row) for row in rows)


def test_the_demo(tmp_path):
    assert_shows_each_action_and_a_release(run(COMMAND, "demo", "--once", cwd=tmp_path))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git", "no compiler"])
def test_the_demo_after_pip_install(tmp_path, monkeypatch, source):
    need(os.environ.get("FILTERD_NO_SKIP"), "a package index; set FILTERD_NO_SKIP=1 to run it")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    if source == "no compiler":
        monkeypatch.setenv("CC", "/nonexistent/cc")
    if source == "wheel":
        run("venv/bin/pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=tmp_path)
        [package] = tmp_path.glob("filterd-*.whl")
    else:
        program("git", "git")
        package = f"git+{ROOT.as_uri()}"
    run("venv/bin/pip", "install", "--quiet", "--no-compile", package, cwd=tmp_path)
    said = subprocess.run(["venv/bin/filterd", "doctor"], cwd=tmp_path, capture_output=True).stdout
    assert (b"not compiled" in said, b"compiled" in said) == (source == "no compiler", True)
    assert_shows_each_action_and_a_release(run("venv/bin/filterd", "demo", "--once", cwd=tmp_path))
