"""Debian's Exim and Sendmail, as install-exim.sh unpacks them. Each runs for one SMTP session."""

import re
import shutil
import subprocess
from base64 import b64encode
from pathlib import Path

from tests.harness import need, need_root, program
from tests.peers.postfix import plugin, public_folder

_UNPACKED = Path("/opt/filterd-test-peers")

_EXIM = """
exim_path = {binary}
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
primary_hostname = mx.test
keep_environment =
deliver_drop_privilege = true
tls_advertise_hosts =
host_lookup =
rfc1413_hosts =
acl_smtp_rcpt = accept
acl_smtp_data = data
{main}
begin acl
data:
{acl}
  accept
begin authenticators
plain:
  driver = plaintext
  public_name = PLAIN
  server_condition = yes
begin routers
all:
  driver = manualroute
  route_list = * 127.0.0.1
  self = send
  transport = sink
begin transports
sink:
  driver = smtp
  port = {next_hop}
  allow_localhost
  hosts_try_fastopen =
"""

_SENDMAIL = """V10
Djmx.test
O QueueDirectory={folder}/queue
O DeliveryMode=interactive
O DefaultUser=nobody
O DontProbeInterfaces=true
O Timeout.ident=0
O SevenBitInput=false
O EightBitMode=pass8
O InputMailFilters=filterd
O Milter.macros.connect=j
H?P?Return-Path: <$g>
Xfilterd, S=local:{folder}/milter, F=T
Mlocal, P=/bin/sh, F=lDFMmn8, A=sh {folder}/deliver $u
Mprog, P=/bin/false, F=l, A=false
S3
R$* < $* > $*\t$2
S0
R$*\t$#local $: $1
"""


def _unpacked(path):
    need_root("to run a mail server")
    need((_UNPACKED / path).exists(), f"{Path(path).name}, from tests/peers/install-exim.sh")
    return _UNPACKED / path


def _session(command, mail, recipients, login=None):
    """Return the first refusal, or else the reply to the mail."""
    lines = [b"HELO client.test", b"MAIL FROM:<from@client.test>"]
    if login:
        lines[:1] = b"EHLO client.test", b"AUTH PLAIN " + b64encode(b"\0%s\0x" % login.encode())
    lines += [f"RCPT TO:<{recipient}>".encode() for recipient in recipients]
    lines += [b"DATA", re.sub(rb"(?m)^\.", b"..", mail) + b"."]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        reply = server.stdout.readline()
        while lines and reply[:1] in (b"2", b"3"):
            server.stdin.write(lines.pop(0) + b"\r\n")
            server.stdin.flush()
            while (reply := server.stdout.readline())[3:4] == b"-":
                pass
        server.communicate(b"QUIT\r\n", timeout=120)
    return reply.decode()


class _Scratch:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)


class Exim(_Scratch):
    """Set up from plugins/exim, with `changes` to the text. Mail ends up at the port `next_hop`."""

    def __init__(self, spamd_port, next_hop, changes=()):
        self._binary, self.folder = _unpacked("usr/sbin/exim4"), public_folder()
        (self.folder / "spool").mkdir()
        shutil.chown(self.folder / "spool", "Debian-exim", "Debian-exim")
        (self.folder / "exim.conf").write_text(
            _EXIM.format(
                binary=self._binary,
                folder=self.folder,
                next_hop=next_hop,
                main=plugin("exim/main.conf", {"10783": str(spamd_port)}),
                acl=plugin("exim/data-acl.conf", dict(changes)),
            )
        )

    def send(self, mail, recipients=("to@mx.test",), login=None):
        command = [self._binary, "-C", self.folder / "exim.conf", "-odi", "-bs"]
        return _session(command, mail, recipients, login)


class Sendmail(_Scratch):
    """Calls the milter at `listen`, and delivers to files. It runs with no network at all."""

    def __init__(self):
        self._binary = _unpacked("usr/libexec/sendmail/sendmail")
        # Sendmail distrusts a socket anywhere below a folder that all can write to.
        self.folder = public_folder("/run")
        self.listen = f"unix:{self.folder}/milter"
        (self.folder / "queue").mkdir(mode=0o700)
        (self.folder / "out").mkdir()
        shutil.chown(self.folder / "out", "nobody")
        (self.folder / "deliver").write_text(f'cd {self.folder}/out && tee "$@" >/dev/null\n')
        config = _SENDMAIL.format(folder=self.folder)
        (self.folder / "sendmail.cf").write_text(config)

    def send(self, mail, recipients):
        # With no dot in the host's name, Sendmail sleeps for a minute.
        named = ["sh", "-c", 'hostname mx.test && exec "$@"', "sh"]
        alone = [program("unshare", "util-linux"), "--net", "--uts", *named]
        return _session(
            [*alone, self._binary, f"-C{self.folder}/sendmail.cf", "-bs"], mail, recipients
        )

    def delivered(self):
        """Take what has arrived, by recipient."""
        mails = {file.name: file.read_bytes() for file in (self.folder / "out").iterdir()}
        for name in mails:
            (self.folder / "out" / name).unlink()
        return mails
