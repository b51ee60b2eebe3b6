"""A private Kannel on loopback, run from the configuration in plugins/kannel."""

import subprocess
import threading
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.harness import ROOT, free_port, listening, program, until
from tests.peers.sms_wire import RECIPIENT, SENDER

DELIVERED, FAILED, ACCEPTED, REFUSED = 1, 2, 8, 16
"""Kannel's kinds of report."""


class Kannel:
    """`reports` gathers the label, the kind and the SMSC's message id of each report."""

    def __init__(self, folder, port, smsc_settings=""):
        self.reports, self._processes, self._folder = [], [], folder
        self._admin, self._boxes, self._sendsms = free_port(), free_port(), free_port()
        text = (ROOT / "plugins/kannel/kannel.conf").read_text()
        for old, new in {
            "= 13000": f"= {self._admin}\nsms-resend-freq = 1",
            "= 13001": f"= {self._boxes}",
            "= 13013": f"= {self._sendsms}",
            "= 2776": f"= {port}\n{smsc_settings}",
        }.items():
            text = text.replace(old, new.strip())
        folder.mkdir(parents=True)
        (folder / "kannel.conf").write_text(text)

    def __enter__(self):
        reports = self.reports

        class Reports(BaseHTTPRequestHandler):
            def do_GET(self):
                _, label, kind, id = self.path.split("/")
                reports.append((label, int(kind), id))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Reports)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            self._start("bearerbox", self._boxes)
            self._start("smsbox", self._sendsms)
            until(lambda: "(online" in self._get(self._admin, "status.txt", password="change-me"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        self._server.shutdown()
        self._server.server_close()

    def send(self, text, label):
        report = f"http://127.0.0.1:{self._server.server_port}/{label}/%d/%F"
        fields = {"from": SENDER, "to": RECIPIENT, "dlr-mask": 31, "dlr-url": report}
        fields |= {"username": "app", "password": "change-me", "coding": 2, "charset": "UTF-8"}
        assert self._get(self._sendsms, "cgi-bin/sendsms", text=text, **fields).startswith("0:")

    def report(self, label, kind):
        """Wait for a report, and return the message id in it."""
        return until(lambda: [r for r in self.reports if r[:2] == (label, kind)])[0][2]

    def _start(self, name, port):
        with (self._folder / f"{name}.log").open("wb") as log:
            command = [program(name, "kannel"), "-v", "1", self._folder / "kannel.conf"]
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log))
        until(lambda: listening(port))

    def _get(self, port, path, **fields):
        url = f"http://127.0.0.1:{port}/{path}?{urllib.parse.urlencode(fields)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, timeout=30) as response:
            return response.read().decode()
