"""Copies of rejected messages, which are kept for the record."""

from msgspec.structs import replace

from filterd import config
from filterd.review import upkeep
from filterd.store import Store
from tests.harness import until
from tests.peers.sms_wire import RECIPIENT
from tests.sms.rig import ADVERT, HAM

POLICIES = [
    {"accounts": ["kept"], "on_spam": "reject", "keep_rejected": True},
    {"on_spam": "reject"},
]


def rejected(rig, query=""):
    groups = rig.site.http(f"/v1/quarantine?shelf=rejected{query}")[1]["groups"]
    return [group["latest"] for group in groups]


def test_a_rejected_text_is_kept_but_never_sent_and_owes_no_receipt(own_rig):
    rig = own_rig(policy=POLICIES)
    assert rig.client(account="other").submit(ADVERT).status
    assert rig.client(account="kept").submit(ADVERT, registered=1).status
    [copy] = until(lambda: rejected(rig))
    assert (copy["account"], copy["text"], copy["recipients"]) == ("kept", ADVERT, [RECIPIENT])
    assert rejected(rig, f"&search={RECIPIENT}") and not rejected(rig, "&search=nothing")
    [entry] = until(lambda: rig.site.http(f"/v1/trace?id={copy['id']}")[1]["entries"])
    assert (entry["fate"], entry["copies"][0]["state"]) == ("reject", "rejected")
    for action in ("release", "delete"):
        report = rig.site.http("/v1/decisions", {"action": action, "ids": [copy["id"]]})[1]
        assert report["results"] == [{"id": copy["id"], "fate": "absent"}]
    assert rig.sent() == []

    rig.site.stop()
    settings = config.load(rig.site.config)
    store = Store(settings)
    upkeep.expire(settings, store)
    assert store.queue.totals()["rejected"] == 1 and not store.counters()["held.bytes"]
    upkeep.expire(replace(settings, quarantine=replace(settings.quarantine, keep_days=0)), store)
    assert "rejected" not in store.queue.totals() and not store.counters()["rejected.bytes"]
    assert not store.queue.miscounted()
    with store.engine.read() as transaction:
        assert not transaction.rows("SELECT 1 FROM sms_receipts")
    store.engine.close()


def test_a_full_shelf_does_not_change_the_refusal(own_rig):
    rig = own_rig(policy=POLICIES, quarantine={"max_megabytes": 0.0001})
    refusal = rig.client(account="other").submit(ADVERT).status
    client = rig.client(account="kept")
    assert client.submit(ADVERT).status == refusal and client.submit(HAM).status == 0
    until(lambda: 'tagged_copy"} 1' in rig.site.http("/metrics")[1])
    assert not rejected(rig)
