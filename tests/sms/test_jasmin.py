"""plugins/jasmin under Jasmin's own interceptor code."""

import json
import math
import socket
import subprocess
from pathlib import Path

import pytest

from tests.harness import ROOT, TOKEN, free_port, need
from tests.peers.sms_wire import DELIVER, SMPP, tlv
from tests.sms.rig import ADVERT, BLOCKING, HAM, PREAMBLE, SPAM

PYTHON = Path("/opt/filterd-test-peers/jasmin/bin/python")
REFUSED = {"smpp_status": 0x45, "http_status": 403, "extra": {}}


@pytest.fixture
def intercept(tmp_path):
    """For each case, the statuses if it is refused, or else its tags."""
    need(PYTHON.exists(), "Jasmin, from tests/peers/install-jasmin.sh")

    def run(port, cases, token=TOKEN):
        (tmp_path / "token").write_text(f"{token}\n")
        script = ROOT / "plugins/jasmin/filterd_interceptor.py"
        cases = [{"pdu": SMPP.numbered(c, 1).hex()} if isinstance(c, bytes) else c for c in cases]
        done = subprocess.run(
            [PYTHON, "-I", ROOT / "tests/peers/jasmin.py", script, tmp_path / "jasmin.log"],
            input="\n".join(map(json.dumps, cases)),
            env={
                "FILTERD_URL": f"http://127.0.0.1:{port}",
                "FILTERD_TOKEN_FILE": tmp_path / "token",
                "http_proxy": f"http://127.0.0.1:{free_port()}",
            },
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_what_would_be_held_is_refused_and_the_rest_passes(smpp, intercept):
    straddling, sender = PREAMBLE[:-2] + ADVERT + HAM, f"1{smpp.account}"
    smpp.site.http("/v1/rules", {"effect": "block", "kind": "sender", "pattern": sender})
    cases = [
        ({"text": HAM, "split": "udh"}, []),
        ({"text": straddling, "split": "udh"}, REFUSED),
        ({"text": straddling, "split": "sar"}, REFUSED),
        (SMPP.message(SPAM), REFUSED),
        (SMPP.message(SPAM, coding=0x18), REFUSED),
        (SMPP.message(SPAM.encode("gbk"), coding=15), REFUSED),
        (SMPP.message(b"", options=tlv(0x0424, SPAM.encode("utf-16-be"))), REFUSED),
        (SMPP.messages(PREAMBLE + SPAM)[1], REFUSED),
        (SMPP.message(HAM, BLOCKING), REFUSED),
        (SMPP.message(SPAM, command=DELIVER), REFUSED | {"smpp_status": 0x65}),
        (SMPP.message(HAM, sender=sender), REFUSED),
        (SMPP.message("退订", sender=sender, command=DELIVER), []),
        (SMPP.message(SPAM, coding=4), []),
        (SMPP.receipt("7", quoted=SPAM.encode()), []),
    ]
    results = intercept(smpp.site.port("http"), [case for case, _ in cases])
    assert results == [expected for _, expected in cases]


def test_what_would_be_tagged_is_tagged(site, intercept):
    one = site(http={}, sms={"tag_cost": math.exp(-25)}).start()
    assert intercept(one.port("http"), [SMPP.message(HAM)]) == [["spam"]]


def test_observing_refuses_nothing(site, intercept):
    one = site(http={}, sms={"observe": True})
    one.run("rules", "add", "block", "phrase", ADVERT)
    assert intercept(one.start().port("http"), [SMPP.message(ADVERT)]) == [[]]
    assert one.events("message")[0]["action"] == "quarantine"


def test_it_passes_if_filterd_is_down_stalled_or_refuses_the_token(smpp, intercept, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        for port in (free_port(), stalled.getsockname()[1], smpp.site.port("http")):
            assert intercept(port, [SMPP.message(SPAM)], "wrong") == [["unchecked"]]
    assert "filterd was not asked: status 401" in (tmp_path / "jasmin.log").read_text()
