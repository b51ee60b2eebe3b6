"""Private, offline copies of rspamd, bogofilter and SpamAssassin, from their Debian packages.

Each is a context manager with `learn` and `scores`. It keeps its files in a temporary folder,
listens on loopback alone, and loads nothing that asks the network. A peer that is missing, or
fails, raises `RuntimeError`.
"""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.corpora import Sample
from filterd.message import LABELS
from tests.harness import free_port, listening

_START_SECONDS = 300


def mbox(samples: Iterable[Sample]) -> bytes:
    return b"".join(
        b"From sender@example.com Mon Apr 25 10:00:00 2005\n%s\n\n"
        % re.sub(rb"(?m)^(>*From )", rb">\1", sample.as_mail().rstrip(b"\n"))
        for sample in samples
    )


class Peer:
    folder: Path
    processes: list[subprocess.Popen[bytes]]
    """The servers that were started. Their children count as theirs."""

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            self.processes = []
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start(self) -> None:
        """Only a server has anything to start."""

    def learn(self, samples: Sequence[Sample]) -> None:
        raise NotImplementedError

    def scores(self, samples: Sequence[Sample]) -> list[float]:
        """Each message's probability of spam, as exactly as the peer will give it."""
        raise NotImplementedError

    def _command(self, program: str, *arguments: object) -> dict[str, Any]:
        found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
        if not found:
            raise RuntimeError(f"{program} is not installed")
        options: dict[str, Any] = {"args": [found, *map(str, arguments)], "cwd": self.folder}
        options["env"] = {**os.environ, "HOME": str(self.folder)}
        if os.geteuid() == 0:
            # Neither rspamd nor spamd will work as root.
            shutil.chown(self.folder, "nobody")
            options |= {"user": "nobody", "group": "nogroup", "extra_groups": []}
        return options

    def _run(self, program: str, *arguments: object, given: bytes = b"", ok: int = 0) -> bytes:
        """`ok` is the highest exit status that is not a failure."""
        done = subprocess.run(
            **self._command(program, *arguments), input=given, capture_output=True
        )
        if not 0 <= done.returncode <= ok:
            raise RuntimeError(f"{program} failed: {done.stderr[-1000:]!r}")
        return bytes(done.stdout)

    def _serve(self, ports: Sequence[int], program: str, *arguments: object) -> None:
        log = self.folder / f"{program}.out"
        with log.open("wb") as output:
            process = subprocess.Popen(
                **self._command(program, *arguments), stdout=output, stderr=output
            )
        self.processes.append(process)
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        deadline = time.monotonic() + _START_SECONDS
        while not all(map(listening, ports)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{program} did not start: {log.read_text()[-1000:]}")
            time.sleep(0.05)


_RSPAMD = """
options {{
  .include "$CONFDIR/options.inc"
  .include(priority=10) "{folder}/offline.inc"
}}
logging {{ type = "file"; filename = "{folder}/rspamd.log"; level = "{log_level}"; }}
.include "{folder}/rules.conf"
worker "normal" {{ bind_socket = "127.0.0.1:{scan}"; count = {workers}; task_timeout = 60s; }}
worker "controller" {{ bind_socket = "127.0.0.1:{control}"; secure_ip = "127.0.0.1"; }}
worker "rspamd_proxy" {{
  bind_socket = "{milter}"; milter = true; count = {workers};
  upstream "local" {{ default = true; self_scan = true; }}
}}
"""
_RSPAMD_BAYES = """
actions {{ reject = 15; add_header = 6; }}
group "statistics" {{ .include "$CONFDIR/scores.d/statistics_group.conf" }}
lua = "{folder}/exact.lua";
redis {{ servers = "127.0.0.1:{redis}"; timeout = 30s; }}
classifier "bayes" {{
  tokenizer {{ name = "osb"; }}
  cache {{ }}
  backend = "redis"; new_schema = true; min_tokens = 1; min_learns = 1; timeout = 30s;
  statfile {{ symbol = "BAYES_HAM"; spam = false; }}
  statfile {{ symbol = "BAYES_SPAM"; spam = true; }}
}}
"""
_RSPAMD_OFFLINE = """
%s disable_monitoring = true;
dns { nameserver = ["127.0.0.1:%d"]; timeout = 0.01s; retransmits = 1; }
"""
# The BAYES_SPAM symbol is rounded, and absent near 0.5, which would cost rspamd its ranking.
_RSPAMD_EXACT = """
rspamd_config:register_symbol{name = 'EXACT', type = 'postfilter', callback = function(task)
  local probability = task:get_mempool():get_variable('bayes_prob', 'double')
  task:insert_result('EXACT', 0, string.format('%.17g', probability or 0.5))
end}
"""


class Rspamd(Peer):
    """Its Bayes classifier alone, on Redis, with no module or rule loaded.

    The stock minimum of 11 words is lifted, as it would refuse most SMS. With `exact` off it logs
    as it does in service, and runs no code of ours, which is how to time it.
    """

    def __init__(self, *, exact: bool = True, workers: int = 1, milter: str = "") -> None:
        self.scan_port, self.control_port = free_port(), free_port()
        self.milter = milter or f"127.0.0.1:{free_port()}"
        """HOST:PORT, or "PATH mode=0666"."""
        self._exact, self._workers = exact, workers

    def _start(self) -> None:
        redis, folder = free_port(), self.folder
        self._serve([redis], "redis-server", "--bind", "127.0.0.1", "--port", redis, "--save", "")
        # It insists on a name server, so it gets a socket of ours that never answers.
        silent = self._stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        silent.bind(("127.0.0.1", 0))
        options, places = self._write_rules(redis)
        (folder / "offline.inc").write_text(_RSPAMD_OFFLINE % (options, silent.getsockname()[1]))
        (folder / "rspamd.conf").write_text(
            _RSPAMD.format(
                folder=folder,
                scan=self.scan_port,
                control=self.control_port,
                milter=self.milter,
                workers=self._workers,
                log_level="error" if self._exact else "info",
            )
        )
        places += [f"--var={name}={folder}" for name in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR")]
        ports = [self.scan_port, self.control_port]
        self._serve(ports, "rspamd", "--no-fork", "-c", folder / "rspamd.conf", *places)
        if not self._exact:
            self._await_rest()

    def _await_rest(self) -> None:
        """At first it compiles expressions on a whole core, which is no cost of any message."""
        deadline, main = time.monotonic() + _START_SECONDS, psutil.Process(self.processes[-1].pid)
        before = -1.0
        while (spent := sum(each.cpu_times().user for each in main.children())) > before + 0.1:
            if time.monotonic() > deadline:
                raise RuntimeError("rspamd did not come to rest")
            before = spent
            time.sleep(2)

    def _write_rules(self, redis: int) -> tuple[str, list[str]]:
        """Write rules.conf. Return the options and the arguments that go with it."""
        (self.folder / "exact.lua").write_text(_RSPAMD_EXACT if self._exact else "-- nothing\n")
        (self.folder / "rules.conf").write_text(
            _RSPAMD_BAYES.format(folder=self.folder, redis=redis)
        )
        return 'filters = ""; disable_hyperscan = true; explicit_modules = [];', []

    def _post(self, port: int, path: str, mail: bytes) -> dict[str, Any]:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_START_SECONDS)
        try:
            connection.request("POST", path, mail)
            answer: dict[str, Any] = json.loads(connection.getresponse().read() or "{}")
        finally:
            connection.close()
        return answer

    def learn(self, samples: Sequence[Sample]) -> None:
        for sample in samples:
            answer = self._post(self.control_port, f"/learn{sample.label}", sample.as_mail())
            # It declines a message with no words, or with the same words as one that it has.
            if not re.search("^$|already learned|tokens", cause := answer.get("error", "")):
                raise RuntimeError(f"rspamd would not learn: {cause}")

    def scan(self, mail: bytes) -> dict[str, Any]:
        return self._post(self.scan_port, "/checkv2", mail)

    def scores(self, samples: Sequence[Sample]) -> list[float]:
        symbols = (self.scan(sample.as_mail())["symbols"] for sample in samples)
        return [float(found["EXACT"]["options"][0]) for found in symbols]


_RSPAMD_ONLINE = """
arc asn bimi dcc dkim dkim_signing dmarc emails fuzzy_check greylist hfilter known_senders multimap
mx_check neural once_received p0f rbl reputation rspamd_update spf surbl url_redirector whitelist
"""


class StockRspamd(Rspamd):
    """The rules that it ships with, and Bayes, less the modules and maps that ask the network."""

    def _write_rules(self, redis: int) -> tuple[str, list[str]]:
        stock, overrides = self.folder / "stock", self.folder / "override.d"
        shutil.copytree("/etc/rspamd", stock)
        for name in ("mid", "mime_types", "phishing"):
            file = stock / "modules.d" / f"{name}.conf"
            file.write_text(re.sub(r".*https://.*\n", "", file.read_text()))
        overrides.mkdir()
        settings = dict.fromkeys(_RSPAMD_ONLINE.split(), "enabled = false;")
        settings["phishing"] = "phishtank_enabled = false; openphish_enabled = false;"
        settings["redis"] = f'servers = "127.0.0.1:{redis}"; timeout = 30s;'
        for name, text in settings.items():
            (overrides / f"{name}.conf").write_text(text)
        (self.folder / "rules.conf").write_text('.include "$CONFDIR/common.conf"')
        return 'filters = "chartable,regexp";', [f"--var=CONFDIR={stock}"]


class Bogofilter(Peer):
    """In batch, on Unicode, and with words of one character allowed, as SMS need."""

    def _bogofilter(self, *arguments: str, given: bytes) -> bytes:
        options = ("-C", "-d", self.folder, "--unicode=yes", "--min-token-len=1", "-M")
        return self._run("bogofilter", *options, *arguments, given=given, ok=2)

    def learn(self, samples: Sequence[Sample]) -> None:
        for label, flag in zip(LABELS, ("-n", "-s"), strict=True):
            self._bogofilter(flag, given=mbox(each for each in samples if each.label == label))

    def scan(self, mailbox: bytes) -> list[float]:
        return list(map(float, self._bogofilter("-TT", given=mailbox).split()))

    def scores(self, samples: Sequence[Sample]) -> list[float]:
        return self.scan(mbox(samples))


_SPAMASSASSIN = """
loadplugin Exact {folder}/Exact.pm
dns_available no
bayes_path {folder}/bayes
bayes_auto_learn 0
bayes_auto_expire 0
clear_report_template
report _EXACT_
"""
# The _BAYES_ tag has four digits, which would cost SpamAssassin its ranking.
_SPAMASSASSIN_EXACT = """
package Exact;
use parent 'Mail::SpamAssassin::Plugin';
sub check_end {
  my $status = $_[1]->{permsgstatus};
  $status->set_tag('EXACT', sprintf('%.17g', $status->{bayes_score} // 0.5));
}
1;
"""
_SPAMASSASSIN_PLUGINS = "Check Bayes BodyEval HeaderEval HTMLEval HTTPSMismatch ImageInfo MIMEEval"
_SPAMASSASSIN_PLUGINS += " MIMEHeader RelayEval ReplaceTags URIDetail URIEval WLBLEval FreeMail"


class SpamAssassin(Peer):
    """spamd with local tests only. Without `rules`, with Bayes alone."""

    def __init__(self, *, rules: bool = False) -> None:
        self.port, self._rules = free_port(), rules

    def _start(self) -> None:
        stock, site, bayes = (
            Path("/usr/share/spamassassin"),
            self.folder / "site",
            self.folder / "cf",
        )
        site.mkdir()
        bayes.mkdir()
        for name in ("10_default_prefs", "20_aux_tlds", "23_bayes", "60_bayes_stopwords"):
            shutil.copy(stock / f"{name}.cf", bayes)
        plugins = [f"Mail::SpamAssassin::Plugin::{name}" for name in _SPAMASSASSIN_PLUGINS.split()]
        (site / "init.pre").write_text("".join(f"loadplugin {name}\n" for name in plugins))
        (site / "local.cf").write_text(_SPAMASSASSIN.format(folder=self.folder))
        (self.folder / "Exact.pm").write_text(_SPAMASSASSIN_EXACT)
        rules = stock if self._rules else bayes
        self._options = ("--local", f"--configpath={rules}", f"--siteconfigpath={site}")
        serving = (f"--listen=127.0.0.1:{self.port}", "--max-children=1", "--syslog=stderr")
        self._serve([self.port], "spamd", *self._options, *serving, "--nouser-config")

    def learn(self, samples: Sequence[Sample]) -> None:
        for label in LABELS:
            file = self.folder / f"{label}.mbox"
            file.write_bytes(mbox(each for each in samples if each.label == label))
            self._run("sa-learn", *self._options, f"--{label}", "--mbox", file)

    def scan(self, mail: bytes) -> bytes:
        with socket.create_connection(("127.0.0.1", self.port), _START_SECONDS) as connection:
            connection.sendall(b"REPORT SPAMC/1.5\r\nContent-length: %d\r\n\r\n" % len(mail) + mail)
            return connection.makefile("rb").read()

    def scores(self, samples: Sequence[Sample]) -> list[float]:
        return [float(self.scan(each.as_mail()).partition(b"\r\n\r\n")[2]) for each in samples]
