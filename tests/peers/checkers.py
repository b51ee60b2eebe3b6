"""A private OpenDKIM and OpenDMARC, set up from the files in plugins/, and the DNS that they ask.

Each runs in a mount namespace whose resolv.conf names only that DNS server, which is on loopback
and forwards nothing, so no look-up leaves the machine. Without root or the programs, tests skip.
"""

import base64
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import dkim
from dnslib import QTYPE, RCODE, RR, TXT
from dnslib.server import DNSLogger, DNSServer

from tests.harness import free_port, listening, need, need_root, program, until
from tests.peers.postfix import plugin, public_folder

AUTHSERV_ID = "mx.corp.example"
# For XCLIENT. A loopback address cannot stand for them, because libspf2 passes it for any domain.
SERVERS = {
    "corp.example": "192.0.2.1",
    "partner.example": "192.0.2.2",
    "stranger.example": "192.0.2.3",
}
_SELECTOR = "mail"


class Zone:
    """Answers from `records`, which maps a name to its TXT record. No other name exists."""

    def __init__(self, records):
        self._records = records

    def resolve(self, request, _handler):
        reply, question = request.reply(), request.q
        text = self._records.get(str(question.qname).lower().rstrip("."))
        if text is None:
            reply.header.rcode = RCODE.NXDOMAIN
        elif question.qtype == QTYPE.TXT:
            # RFC 1035 3.3: one string holds at most 255 bytes.
            strings = [text[at : at + 255] for at in range(0, len(text), 255)]
            reply.add_answer(RR(question.qname, QTYPE.TXT, rdata=TXT(strings), ttl=60))
        return reply


@contextmanager
def nameserver(records):
    """Yields its address. resolv.conf cannot name a port, so each has an address of its own."""
    address = "127." + ".".join(str(1 + byte % 254) for byte in os.urandom(3))
    server = DNSServer(Zone(records), address, 53, logger=DNSLogger(logf=lambda _: None))
    server.start_thread()
    try:
        yield address
    finally:
        server.stop()
        server.server.server_close()


class Checkers:
    """Use as a context manager, and give it to `Postfix` as `checkers`.

    Each domain in `SERVERS` has an SPF record for its server alone, a DKIM key, and `p=reject`.
    """

    def __init__(self):
        need_root("to run OpenDKIM and OpenDMARC")
        self._programs = {name: program(name, name) for name in ("opendkim", "opendmarc")}
        self._openssl = program("openssl", "openssl")
        self._unshare = [program("unshare", "util-linux"), "--mount"]
        trial = subprocess.run([*self._unshare, "true"], capture_output=True)
        need(trial.returncode == 0, "the right to make a mount namespace")
        self._ports = {"opendkim": free_port(), "opendmarc": free_port()}
        self.milters = {
            "inet:127.0.0.1:8891": f"inet:127.0.0.1:{self._ports['opendkim']}",
            "inet:127.0.0.1:8893": f"inet:127.0.0.1:{self._ports['opendmarc']}",
        }

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = public_folder()
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._key = subprocess.check_output([self._openssl, "genrsa", "-traditional", "2048"])
            self.nameserver = stack.enter_context(nameserver(self._records()))
            (self.folder / "resolv.conf").write_text(f"nameserver {self.nameserver}\n")
            for name in self._programs:
                stack.enter_context(self._running(name))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def signed(self, mail, domain):
        return dkim.sign(mail, _SELECTOR.encode(), domain.encode(), self._key) + mail

    def _records(self):
        command = [self._openssl, "rsa", "-pubout", "-outform", "DER"]
        public = subprocess.run(command, input=self._key, capture_output=True, check=True).stdout
        key, records = base64.b64encode(public).decode(), {}
        for domain, server in SERVERS.items():
            records[domain] = f"v=spf1 ip4:{server} -all"
            records[f"{_SELECTOR}._domainkey.{domain}"] = f"v=DKIM1; k=rsa; p={key}"
            records[f"_dmarc.{domain}"] = "v=DMARC1; p=reject"
        return records

    @contextmanager
    def _running(self, name):
        home, port = self.folder / name, self._ports[name]
        home.mkdir()
        shutil.chown(home, name)
        ours = {
            "inet:8891@": f"inet:{port}@",
            "inet:8893@": f"inet:{port}@",
            f"/run/{name}": str(home),
            "Nameservers         127.0.0.1": f"Nameservers {self.nameserver}",
        }
        settings, log = home / "conf", home / "log"
        settings.write_text(plugin(f"{name}/{name}.conf", ours))
        # OpenDKIM has its own resolver, which would go to the root servers if told of no other.
        assert name != "opendkim" or self.nameserver in settings.read_text()
        script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        private = [*self._unshare, "sh", "-c", script, self.folder / "resolv.conf"]
        command = [*private, self._programs[name], "-f", "-x" if name == "opendkim" else "-c"]
        with log.open("wb") as output:
            process = subprocess.Popen([*command, settings], stdout=output, stderr=output)
        try:
            until(lambda: listening(port) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            # Asked politely, libmilter takes up to five seconds to stop.
            process.kill()
            process.wait()
