import re
import subprocess

import pytest

from tests.harness import QUICK_CFLAGS, ROOT, need_root, program


@pytest.mark.parametrize("unit", ["filterd.service", "filterd-digest.service"])
def test_the_sandbox_leaves_little_exposed(unit):
    command = [program("systemd-analyze", "systemd"), "security", "--offline=true"]
    report = subprocess.check_output([*command, ROOT / "systemd" / unit], text=True)
    assert float(re.search(r"exposure level for \S+: (\S+)", report)[1]) <= 1.5


@pytest.mark.timeout(900)
def test_the_installed_service_under_a_real_systemd(tmp_path, monkeypatch):
    need_root("to boot a systemd in namespaces of its own")
    packages = {"systemctl": "systemd", "postfix": "postfix", "ip": "iproute2", "spamc": "spamc"}
    for name, package in packages.items():
        program(name, package)
    monkeypatch.setenv("CFLAGS", QUICK_CFLAGS)
    subprocess.run([ROOT / "tests" / "daemon" / "boot.sh", tmp_path], cwd=ROOT, check=True)
    logs = "\n".join(f"{file.name}:\n{file.read_text()}" for file in (tmp_path / "out").iterdir())
    assert (tmp_path / "out" / "passed").exists(), logs
