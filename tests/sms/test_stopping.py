"""Stopping a release that the proxy is sending."""

from tests.harness import until
from tests.sms.rig import SPAM, accepted


def test_each_message_of_a_stopped_release_is_either_sent_or_held(own_rig):
    rig, numbers = own_rig(smpp={"release_per_second": 5}), [f"137{n:08}" for n in range(150)]
    assert accepted(rig.client().calls([rig.wire.message(SPAM, to) for to in numbers]))
    release = {"action": "release", "all": True, "teach": False}
    event = rig.site.http("/v1/decisions", release)[1]["event"]
    until(rig.sent)
    report = rig.site.http("/v1/decisions", {"action": "cancel", "decision": event})[1]
    stopped = [result for result in report["results"] if result["fate"] == "cancelled"]
    until(lambda: not rig.site.http("/v1/releases")[1]["events"])
    held, sent = [one["recipients"][0] for one in rig.held()], rig.smsc.messages
    assert sorted(held + [pdu.recipients[0] for pdu in sent]) == numbers
    record = rig.site.http(f"/v1/history/{event}")[1]
    assert record["sent"] == len(sent) and record["cancelled"] == len(held) == len(stopped) > 0
