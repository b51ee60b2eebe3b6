"""A private Postfix on loopback, with no DNS, set up from the files in plugins/postfix."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import ROOT, free_port, listening, need_root, program, until

_MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/maillog
maillog_file_prefixes = {folder}
myhostname = mx.test
mydestination =
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
relayhost = [127.0.0.1]:{next_hop}
smtp_dns_support_level = disabled
smtpd_peername_lookup = no
in_flow_delay = 0
message_size_limit = 60000000
smtp_line_length_limit = 0
notify_classes =
"""
_MASTER = """
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
smtp unix - - n - - smtp
lmtp unix - - n - - lmtp
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""


def public_folder(parent=None):
    """A scratch folder that a peer's own user can enter, as it cannot pytest's."""
    folder = Path(tempfile.mkdtemp(prefix="filterd-", dir=parent))
    folder.chmod(0o755)
    return folder


def plugin(name, replacements):
    text = (ROOT / "plugins" / name).read_text()
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def settle(config):
    """Postfix waits for a file that has only just been written."""
    subprocess.run(["touch", "-d", "1 minute ago", *config.iterdir()], check=True)


def install(config, *options):
    """Run install.py on a folder of settings."""
    script, postconf = ROOT / "plugins/postfix/install.py", Path(program("postconf", "postfix"))
    command = [sys.executable, script, "--config", config, *options]
    done = subprocess.run(command, env={"PATH": postconf.parent}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    settle(config)
    return done.stdout


class Postfix:
    """Use as a context manager. Mail ends up at the port `next_hop`.

    `mode` is "milter", "milter-unix", "before-queue" or "after-queue". Mail sent to `port` is
    filtered and mail sent to `relay_port` is not. `settings` are the ones that filterd needs:
    `Site(folder, **postfix.settings)`. `main` is more of main.cf. With running `checkers`, their
    milters come before filterd's. With `installed`, the milter is set up by install.py.
    """

    def __init__(self, mode, next_hop, main="", checkers=None, installed=False):
        need_root("to run Postfix")
        self._postfix = program("postfix", "postfix")
        self._mode, self._main, self._next_hop = mode, main, next_hop
        self._checkers, self._installed = checkers, installed
        self.port, self.relay_port = free_port(), free_port()

    def __enter__(self):
        self.folder = public_folder()
        self._config = self.folder / "etc"
        unix = self._mode == "milter-unix"
        port = free_port()
        listen = f"unix:{self.folder}/milter" if unix else f"127.0.0.1:{port}"
        self.gateway = "milter" if self._mode.startswith("milter") else "smtp"
        self.settings = {
            self.gateway: {"listen": listen},
            "mail": {"relay": f"127.0.0.1:{self.relay_port}"},
        }
        # Postfix leaves the headers of a remote client alone, and the tests stand for one.
        front = f"127.0.0.1:{self.port} inet n - n - - smtpd -o local_header_rewrite_clients="
        ours = {
            "inet:127.0.0.1:10026": listen if unix else f"inet:{listen}",
            ":10024": f":{port}",
            ":10025": f":{self.relay_port}",
            "smtp inet n - n - - smtpd": front,
        }
        main = _MAIN.format(folder=self.folder, next_hop=self._next_hop)
        master = _MASTER + plugin("postfix/relay.master.cf", ours)
        if self._installed:
            master = f"{_MASTER}{front}\n"
        elif self.gateway == "milter":
            if self._checkers:
                main += plugin("postfix/checkers.main.cf", ours | self._checkers.milters)
            else:
                main += plugin("postfix/milter.main.cf", ours)
            master += f"{front}\n"
        else:
            back_in = f"127.0.0.1:{self.relay_port} inet n - n - - smtpd\n"
            entries, options = plugin(f"postfix/{self._mode}.master.cf", ours).split(back_in)
            master += options + entries
        for name in ("etc", "queue", "data"):
            (self.folder / name).mkdir()
        shutil.chown(self.folder / "data", "postfix")
        for name, text in (("main.cf", main + self._main), ("master.cf", master)):
            (self._config / name).write_text(text)
        settle(self._config)
        if self._installed:
            install(self._config, f"--milter=inet:{listen}", f"--relay=127.0.0.1:{self.relay_port}")
        started = subprocess.run([self._postfix, "-c", self._config, "start"], capture_output=True)
        assert started.returncode == 0, (started.stderr, self.log())
        until(lambda: listening(self.relay_port))
        self.pid = int((self.folder / "queue/pid/master.pid").read_text())
        return self

    def __exit__(self, *_):
        subprocess.run([self._postfix, "-c", self._config, "stop"], capture_output=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def log(self):
        file = self.folder / "maillog"
        return file.read_text(errors="replace") if file.exists() else ""

    def queued(self):
        """How many mails are in the queue."""
        queues = (self.folder / "queue" / name for name in ("incoming", "active", "deferred"))
        return sum(path.is_file() for queue in queues for path in queue.rglob("*"))

    def flush(self):
        postqueue = program("postqueue", "postfix")
        subprocess.run([postqueue, "-c", self._config, "-f"], check=True)
