"""Digests, and what the link in one allows."""

import subprocess
from urllib.parse import urlsplit

from filterd.message import GTUBE
from filterd.review import digest
from tests.review.desk import Visitor, digest_link, digest_part, digest_settings, mail

ANN, BOB = "ann@corp.example", "bob@corp.example"


def send(desk):
    return list(digest.send_digests(desk.settings, desk.store))


def own_page(desk, address):
    return "/mine?" + urlsplit(digest.link(desk.settings.digest, desk.store, address)).query


def test_digests_are_off_until_set_up(desks):
    assert "[digest]" in desks().site.run("digest", ok=False).stderr


def test_each_message_is_announced_once_and_a_failure_is_tried_again(desks, engine):
    desk = desks(**digest_settings(), **engine)
    desk.hold(mail("甲", "第一封"), ANN, "Bob@CORP.example", "out@else.example", "corp.example")
    desk.hold(mail("乙", "第二封"), ANN)
    desk.hold(mail("丙", "已投递"), ANN, kept="tagged")
    desk.hold("短信", ANN)
    desk.sink.refuse[BOB] = "450 4.2.0 Busy"
    assert f"{BOB}: 450 4.2.0 Busy" in desk.site.run("digest", ok=False).stderr
    desk.sink.refuse.clear()
    nodes = [subprocess.Popen(desk.site.command("digest")) for _ in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    ann, bob = desk.sink.mails
    assert (ann.recipients, bob.recipients) == ([ANN], [BOB])
    assert "有 2 封" in digest_part(ann) and "第二封" not in digest_part(bob)
    desk.hold(mail("丁", "第三封"), ANN)
    assert send(desk) == [digest.Sent(ANN, 1)]
    assert "第一封" not in digest_part(desk.sink.mails[-1])


def test_a_digest_full_of_spam_is_delivered_and_neither_held_nor_learned(desks):
    desk = desks(**digest_settings(), smtp={})
    desk.site.start()
    for number in range(digest.LISTED + 2):
        desk.hold(mail("正文", f"代开发票 http://piao.example {GTUBE}"), score=5 + number)
    send(desk)
    [sent] = desk.sink.mails
    assert b"X-Spam" not in sent.raw and b"Auto-Submitted: auto-generated" in sent.raw
    for kind in ("plain", "html"):
        text = digest_part(sent, kind)
        assert text.count("代开发票 http[:]//piao[.]example") == digest.LISTED
        assert "and 2 more" in text
    assert desk.store.queue.totals()["held"] == digest.LISTED + 2 and desk.examples() == (0, 0)


def test_a_blind_recipient_is_named_nowhere(desks):
    desk = desks(**digest_settings())
    desk.site.start()
    id = desk.hold(mail("报价单", headers=f"To: {ANN}\r\n"), ANN, BOB)
    send(desk)
    announced = desk.sink.mails[0]
    page, ann = "/mine?" + urlsplit(digest_link(announced)).query, Visitor(desk.site)
    seen = [announced.raw.decode(), digest_part(announced), digest_part(announced, "html")]
    seen += [ann.ask(page).text, ann.ask(f"{page}&id={id}").text]
    assert all("报价单" in text for text in seen[-2:])
    ann.ask(page, {"action": f"release {id}"})
    released = desk.sink.mails[-1]
    assert released.recipients == [ANN]
    assert BOB not in "".join([*seen, released.raw.decode()])


def test_a_link_reaches_only_its_own_mail_never_acts_on_get_and_does_not_teach(desks, engine):
    desk = desks(**digest_settings(), **engine)
    desk.site.start()
    own, shared = desk.hold(mail("自己的"), ANN), desk.hold(mail("共同的"), ANN, BOB)
    others = [
        desk.hold(mail("别人的"), BOB),
        desk.hold(mail("别人的"), f"jo{ANN}"),
        desk.hold(mail("别人的"), ANN, kept="tagged"),
        desk.hold("别人的", ANN),
    ]
    page, ann = own_page(desk, ANN), Visitor(desk.site)
    listing = ann.ask(f"{page}&action=release&pick={own}").text
    assert "自己的" in listing and "别人的" not in listing and desk.sink.mails == []
    assert [ann.ask(f"{page}&id={id}").status for id in others] == [404] * 4
    ann.ask(page, {"action": "release", "pick": others, "recipient": BOB})
    ann.ask(page, {"action": "spam", "pick": [shared, *others], "teach": "true"})
    assert desk.states(shared) == {ANN: "deleted", BOB: "held"}
    assert desk.store.queue.totals() == {"held": 5, "tagged": 1, "releasing": 0}
    assert desk.sink.mails == [] and desk.examples() == (0, 0)

    [deletion] = desk.store.audit.latest(9)
    assert ann.ask(own_page(desk, BOB), {"id": deletion.id}).status == 404
    assert ann.ask(page, {"id": deletion.id}).status == 303
    assert desk.states(shared) == {ANN: "held", BOB: "held"}
    ticket = page.partition("=")[2]
    bobs_name = own_page(desk, BOB).partition(".")[0]
    assert ann.ask(f"{bobs_name}.{ticket.partition('.')[2]}").status == 403
    assert ann.ask(own_page(desk, "out@else.example")).status == 403
    ann.cookie = f"filterd_session={ticket}"
    assert ann.ask("/").status == ann.ask(f"/sign-in?link={ticket}").status == 401


def test_recipients_teach_once_the_operator_allows_it(desks):
    desk = desks(**digest_settings(recipients_teach=True))
    desk.site.start()
    Visitor(desk.site).ask(own_page(desk, ANN), {"action": "spam", "pick": desk.hold(mail("广告"))})
    assert desk.examples() == (0, 1)


def test_a_link_expires(desks):
    desk = desks(**digest_settings(link_days=1e-9))
    ticket = own_page(desk, ANN).partition("=")[2]
    assert digest.link_holder(desk.settings, desk.store, ticket) is None
