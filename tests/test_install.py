"""The package as a user gets it: installed by pip, and run away from the checkout."""

import os
import subprocess
import sys

import pytest

from tests.harness import COMMAND, QUICK_CFLAGS, ROOT, need, program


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


@pytest.mark.timeout(900)
def test_the_demo_after_pip_install_with_no_compiler_and_from_a_wheel(tmp_path, monkeypatch):
    """The two share the dependencies and Cython's output, which take most of the time."""
    need(os.environ.get("FILTERD_NO_SKIP"), "a package index; set FILTERD_NO_SKIP=1 to run it")

    def pip(*words):
        run(sys.executable, "-m", "pip", "--python=venv/bin/python", "-q", *words, cwd=tmp_path)

    def works(compiled):
        doctor = subprocess.run(["venv/bin/filterd", "doctor"], cwd=tmp_path, capture_output=True)
        assert b"compiled" in doctor.stdout
        assert (b"not compiled" not in doctor.stdout) == compiled
        shown = run("venv/bin/filterd", "demo", "--once", cwd=tmp_path)
        assert_shows_each_action_and_a_release(shown)

    run(program("git", "git"), "clone", "--quiet", ROOT.as_uri(), "clone", cwd=tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("CC", "/nonexistent/cc")
        pip("install", "--no-compile", "./clone")
    works(compiled=False)

    monkeypatch.setenv("CFLAGS", QUICK_CFLAGS)
    pip("wheel", "--no-deps", "./clone")
    [wheel] = tmp_path.glob("filterd-*.whl")
    pip("install", "--no-compile", "--no-deps", "--force-reinstall", wheel)
    works(compiled=True)
