"""Running the installed command as a user would, and finding the peers that tests need."""

import json
import os
import random
import shutil
import smtplib
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from itertools import starmap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORPORA = Path(os.environ.get("FILTERD_CORPORA") or ROOT / "corpora")
COMMAND = str(Path(sys.executable).with_name("filterd"))
TOKEN = "test-token"
QUICK_CFLAGS = "-O0 -fwrapv"
"""For a test that builds the package again. Most of a build's time is the optimiser's."""


def need(present, what):
    """Skip a test that lacks something. In CI, where every test must run, fail it."""
    if not present:
        (pytest.fail if os.environ.get("FILTERD_NO_SKIP") else pytest.skip)(f"needs {what}")
    return present


def program(name, package):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    return need(shutil.which(name, path=path), f"{name}, from the Debian package {package}")


def need_root(why):
    need(os.geteuid() == 0, f"root, {why}")


def corpora():
    need(CORPORA.is_dir(), "the labelled corpora, in the folder that FILTERD_CORPORA names")
    return CORPORA


_PORTS = range(12000, 32000)
"""Below the kernel's own range for clients, so no connection takes one before it is bound."""
_BLOCK = 100
_claims, _unused = [], []


def free_port():
    """A port that nothing listens on, and that no other test gets, in this process or another."""
    while True:
        try:
            port = _unused.pop()
        except IndexError:
            _claim_ports()
            continue
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def _claim_ports():
    """A block belongs to the process that holds its abstract socket, until that process ends."""
    firsts = _PORTS[::_BLOCK]
    _claims.append(claim := socket.socket(socket.AF_UNIX))
    for first in random.SystemRandom().sample(firsts, len(firsts)):
        with suppress(OSError):
            claim.bind(f"\0filterd-test-ports-{first}")
            _unused.extend(range(first, first + _BLOCK))
            return
    raise RuntimeError("every block of ports is claimed")


def until(condition, seconds=60):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.03)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def toml(settings):
    """A dict is a table, and a list of dicts an array of tables."""

    def line(key, value):
        return f"{key} = {json.dumps(value, ensure_ascii=False)}"

    top, tables = [], []
    for name, value in settings.items():
        if isinstance(value, dict):
            tables += [f"[{name}]", *starmap(line, value.items())]
        elif isinstance(value, list):
            for table in value:
                tables += [f"[[{name}]]", *starmap(line, table.items())]
        else:
            top.append(line(name, value))
    return "\n".join(top + tables)


class Site:
    """One installation: a settings file, a state folder, and perhaps a running daemon.

    Keyword arguments are settings, with a dict for each table. A listener's table gets a free
    port unless it has `listen`, and `[http]` gets the test token.
    """

    def __init__(self, folder, **settings):
        self.folder = folder
        self.state = folder / "state"
        self.config = folder / "filterd.toml"
        self.log_file = folder / "log"
        self.process = None
        self.broken = False
        self.settings = {"state": str(self.state)}
        folder.mkdir(parents=True, exist_ok=True)
        self.configure(**settings)

    def configure(self, **settings):
        for name, value in settings.items():
            if isinstance(value, dict):
                value = {**self.settings.get(name, {}), **value}
            if name in ("smtp", "milter", "spamd", "smpp", "cmpp", "http"):
                for table in value if isinstance(value, list) else [value]:
                    table.setdefault("listen", f"127.0.0.1:{free_port()}")
            if name == "http":
                value.setdefault("token", TOKEN)
            self.settings[name] = value
        self.config.write_text(toml(self.settings))

    def port(self, listener):
        """Of a listener's table, or of the carrier of that name."""
        lists = (value for value in self.settings.values() if isinstance(value, list))
        tables = {table.get("name"): table for each in lists for table in each} | self.settings
        return int(tables[listener]["listen"].rpartition(":")[2])

    def command(self, *words):
        return [COMMAND, "--config", str(self.config), *map(str, words)]

    def run(self, *words, input=None, ok=True):
        """Run a command. Assert that it succeeds or, with `ok=False`, that it fails."""
        done = subprocess.run(
            self.command(*words), input=input, capture_output=True, text=True, timeout=240
        )
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done

    def lines(self, *words, input=None):
        """The objects that a command prints, one a line."""
        output = self.run(*words, input=input).stdout
        return [json.loads(line) for line in output.split("\n") if line]

    def held(self, *options):
        """Without the campaigns, which a running daemon may assign at any moment."""
        listed = self.lines("quarantine", "list", "--json", *options)
        return [{key: entry[key] for key in entry if key != "campaign"} for entry in listed]

    def start(self, **popen):
        starts = len(self.events("ready"))
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(self.command("serve"), stderr=log, **popen)
        until(lambda: len(self.events("ready")) > starts or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log_file.read_text()
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(60)
            finally:
                self.process.kill()

    def events(self, name):
        """The daemon's log lines of one kind."""
        text = self.log_file.read_text() if self.log_file.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1] if f'"event":"{name}"' in line]

    def send(self, mail, sender="a@example.com", recipients=("b@example.org",)):
        """Send a mail to the SMTP proxy. A refusal raises as it does in `smtplib`."""
        with smtplib.SMTP("127.0.0.1", self.port("smtp"), "client", timeout=60) as client:
            return client.sendmail(sender, recipients, mail)

    def http(self, path, body=None, *, token=TOKEN, method=None):
        """Return the status and the answer. Bytes are sent as a mail, anything else as JSON."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if isinstance(body, bytes):
            headers["Content-Type"] = "message/rfc822"
        elif body is not None:
            headers["Content-Type"], body = "application/json", json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.port('http')}{path}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(
                urllib.request.Request(url, body, headers, method=method), None, 60
            )
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            answer = response.read().decode()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.loads(answer) if is_json else answer
