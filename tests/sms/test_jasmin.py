"""plugins/jasmin under Jasmin's own interceptor code, and the proxy behind Jasmin's connector."""

import json
import math
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.harness import ROOT, TOKEN, free_port, need, until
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


def test_rules_for_an_account_and_a_direction_apply(site, intercept):
    one = site(http={})
    one.run("rules", "add", "block", "phrase", "周末全场", "--account", "app", "--direction", "out")
    cases = [SMPP.message("周末全场八折"), SMPP.message("周末全场八折", command=DELIVER)]
    sent, received = intercept(one.start().port("http"), cases)
    assert sent == REFUSED and received in ([], ["spam"])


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


@pytest.fixture
def connector(tmp_path):
    """Start one, and give a function that reads what it has done so far."""
    need(PYTHON.exists(), "Jasmin, from tests/peers/install-jasmin.sh")
    output, processes = tmp_path / "output", []

    def start(rig, text, dlr_msgid=0):
        script = ROOT / "tests/peers/jasmin_connector.py"
        arguments = rig.port, rig.account, dlr_msgid, tmp_path / "jasmin.log", text
        with output.open("w") as file:
            processes.append(
                subprocess.Popen([PYTHON, "-I", script, *map(str, arguments)], stdout=file)
            )
        return lambda: list(map(json.loads, output.read_text().split("\n")[:-1]))

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_jasmin_retries_a_deferral_twenty_times_and_a_rejection_never(own_rig, connector):
    rig = own_rig(quarantine={"max_megabytes": 1e-6})
    done = connector(rig, SPAM)
    until(lambda: ["finished"] in done())
    assert [line["fate"] for line in rig.site.events("message")] == ["deferred"] * 20

    rig.site.configure(sms={"on_spam": "reject"})
    rig.site.process.send_signal(signal.SIGHUP)
    until(lambda: rig.site.events("reloaded"))
    done = connector(rig, SPAM)
    assert until(done)[0] == ["finished"]
    assert until(lambda: rig.site.events("message")[20:])[0]["fate"] == "reject"


@pytest.mark.parametrize("dlr_msgid", [0, 1, 2])
def test_jasmin_matches_the_receipt_of_a_released_message(smpp, connector, dlr_msgid):
    done = connector(smpp, SPAM, dlr_msgid)
    [(_, status, id)] = until(lambda: done()[1:])
    assert (status, smpp.release()) == ("ESME_ROK", [])
    assert until(lambda: done()[2:]) == [["receipt", "DELIVRD", id]]
