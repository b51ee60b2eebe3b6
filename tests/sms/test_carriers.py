"""Several carriers in one daemon, and what a held message belongs to."""

import signal
import ssl

import pytest

from filterd import config
from filterd.errors import InputError
from tests.daemon.test_service import metrics
from tests.harness import free_port, until
from tests.peers.sms_wire import CMPP3, SMPP
from tests.peers.smsc import Client, Smsc
from tests.sms.rig import ADVERT, HAM, SPAM


def restart(one, **settings):
    one.stop()
    one.configure(**settings)
    one.start()


@pytest.mark.parametrize("workers", [1, 2])
def test_each_carrier_has_its_own_messages_health_and_figures(site, workers):
    with Smsc(SMPP) as mobile, Smsc(SMPP) as unicom:
        tables = [
            {"name": n, "upstream": s.address} for n, s in (("移动", mobile), ("unicom", unicom))
        ]
        down = {"name": "telecom", "upstream": f"127.0.0.1:{free_port()}"}
        one = site(smpp=tables, cmpp=[down], http={}, workers=workers)
        one.run("rules", "add", "block", "phrase", ADVERT)
        one.start()
        with Client(SMPP, one.port("移动")) as first, Client(SMPP, one.port("unicom")) as second:
            assert Client(CMPP3, one.port("telecom"), kind=None).call(CMPP3.bind()) is None
            id = second.submit(SPAM, registered=1).id
            assert first.submit(HAM).status == 0
            assert one.http("/healthz", token=None) == (
                200,
                {
                    "status": "ok",
                    "carriers": {
                        "移动": {"up": True, "binds": 1},
                        "unicom": {"up": True, "binds": 1},
                        "telecom": {"up": False, "binds": 0},
                    },
                },
            )
            one.run("quarantine", "release", "--no-teach", one.held()[0]["id"])
            assert until(lambda: second.receipts) == [(id, "DELIVRD")]
            until(lambda: metrics(one)["filterd_carrier_released_total", "unicom"] == 1)
        assert [len(smsc.messages) for smsc in (mobile, unicom)] == [1, 1]
        assert metrics(one)["filterd_carrier_messages_total", "quarantine", "unicom"] == 1
        assert metrics(one)["filterd_carrier_messages_total", "quarantine", "移动"] == 0
        assert [line["carrier"] for line in one.events("message")] == ["unicom", "移动"]
        until(lambda: metrics(one)["filterd_carrier_binds", "unicom"] == 0)


def test_held_messages_follow_a_carrier_to_a_new_address_and_a_first_name(own_rig):
    rig = own_rig()
    id = rig.client().submit(SPAM, registered=1).id
    with Smsc(SMPP) as moved:
        restart(rig.site, smpp={"upstream": moved.address, "name": "mobile"})
        client = rig.client()
        assert rig.release() == []
        assert until(lambda: client.receipts) == [(id, "DELIVRD")]
        assert (len(moved.messages), rig.smsc.messages) == (1, [])


def test_doctor_finds_what_a_renamed_carrier_left_and_rerouting_sends_it(own_rig, engine):
    rig = own_rig(smpp={"name": "old"}, **engine)
    rig.smsc.receipts, client = False, rig.client()
    sent = client.submit(SPAM, registered=1).id
    assert rig.release() == []
    queued, deleted = (client.submit(SPAM, registered=1).id for _ in range(2))
    restart(rig.site, smpp={"name": "new"})
    client, upstream = rig.client(), rig.smsc.connections[-1]
    for action, message in zip(("release", "delete"), rig.held(), strict=True):
        rig.decide(action, message)
    assert "filterd quarantine reroute old NAME" in rig.site.run("doctor", ok=False).stdout
    assert rig.store.sms.reroute("old", "new") == 1
    until(lambda: not rig.held("releasing"))
    for pdu in rig.smsc.messages:
        upstream.call(SMPP.receipt(pdu.id))
    due = {(sent, "DELIVRD"), (queued, "DELIVRD"), (deleted, "DELETED")}
    until(lambda: set(client.receipts) == due)
    assert rig.store.sms.carriers() == []


def test_unnamed_carriers_of_nodes_that_share_a_store_keep_apart(own_rig, postgres):
    store = postgres.database()
    one, other = own_rig(store=store), own_rig(store=store)
    with one.client() as client:
        client.submit(SPAM)
    bound = other.client(account=one.account)
    bound.submit(SPAM + "！")
    for message in other.held():
        other.decide("release", message)
    until(lambda: other.texts("releasing") == [SPAM])
    one.client()
    until(lambda: one.smsc.messages)
    assert len(other.smsc.messages) == 1


def test_a_reload_turns_on_tls_to_the_upstream(own_rig, certificate):
    rig, server = own_rig(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(*certificate)
    with Smsc(SMPP, tls=server) as secure:
        tls = {"upstream": secure.address, "upstream_tls": True}
        for ca, event in (("absent.pem", "reload_refused"), (certificate[0], "reloaded")):
            rig.site.configure(smpp={**tls, "upstream_ca": ca})
            rig.site.process.send_signal(signal.SIGHUP)
            until(lambda event=event: rig.site.events(event))
        assert rig.site.events("reloaded")[0]["needs_restart"] == []
        assert rig.client().submit(HAM).status == 0
        assert len(secure.messages) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[smpp]]\n[[smpp]]", "a name of its own"),
        ('[[smpp]]\nname = "a"\n[[cmpp]]\nname = "a"', "a name of its own"),
        ('[smpp]\nname = "http"', "name cannot be http"),
        ('[smpp]\nname = "a b"', "name"),
        ('[[policy]]\nchannel = "mail"\nreview = true', "are for SMS"),
        ('[[policy]]\ndirection = "out"\nopt_outs = true', "opt-outs are inbound"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, text, cause):
    (file := tmp_path / "filterd.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        config.load(file)
