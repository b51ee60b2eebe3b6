"""Digests, and what the link in one allows."""

import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

from filterd.message import GTUBE
from filterd.review import digest
from tests.harness import until
from tests.mail.clients import Smtp
from tests.peers.dovecot import Dovecot
from tests.peers.postfix import Postfix
from tests.review.desk import Visitor, digest_link, digest_part, digest_settings, mail
from tests.samples import held_mail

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
    assert f"{BOB}: 450 4.2.0 " in desk.site.run("digest", ok=False).stderr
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


def test_what_recipients_teach_is_a_report_until_three_agree(desks):
    desk = desks(**digest_settings(recipients_teach=True))
    desk.site.start()
    users = [ANN, BOB, "cai@corp.example"]
    id = desk.hold(mail("广告"), *users)
    for count, user in enumerate(users):
        assert desk.examples() == (0, 0) and desk.store.reports.count() == bool(count)
        Visitor(desk.site).ask(own_page(desk, user), {"action": "spam", "pick": id})
    assert {user for _, user, _ in desk.store.reports.since(0)[1]} == set(users)
    assert desk.examples() == (0, 1) and desk.store.reports.count() == 0


def test_an_expired_link_shows_nothing_and_can_have_a_new_one_mailed(desks):
    desk = desks(**digest_settings(link_days=1e-9))
    id, page, ann = desk.hold(mail("自己的"), ANN), own_page(desk, ANN), Visitor(desk.site)
    desk.site.configure(digest={"link_days": 1})
    desk.site.start()
    for answer in ann.ask(page), ann.ask(page, {"action": "delete", "pick": id}):
        assert answer.status == 403 and "自己的" not in answer.text and "renew" in answer.text
    assert desk.states(id) == {ANN: "held"} and not desk.sink.mails
    assert [ann.ask(page, {"renew": "true"}).status for _ in range(3)] == [200] * 3
    [sent] = desk.sink.mails
    assert sent.recipients == [ANN]
    assert "自己的" in ann.ask("/" + digest_link(sent).split("/", 3)[3]).text


def test_a_mailbox_has_one_digest_and_one_page_for_its_plus_addresses(desks):
    desk = desks(**digest_settings())
    desk.site.start()
    first = desk.hold(
        mail("共 186.40 元，见 pay.example", "账单 186.40 元 10.0.0.1"),
        "Ann+shop@corp.example",
        score=5,
    )
    for number in range(210):
        desk.hold(mail(f"第{number}封", f"通知 n{number}x"), ANN)
    desk.site.run("digest")
    [sent] = desk.sink.mails
    assert sent.recipients == [ANN] and "账单 186.40 元 10[.]0[.]0[.]1" in digest_part(sent)
    page, ann = own_page(desk, ANN), Visitor(desk.site)
    assert first in ann.ask(page).text and "211 in all" in ann.ask(page).text
    assert ann.ask(f"{page}&skip=200").text.count('class="row"') == 11
    assert ann.ask(f"{page}&search=n7x").text.count('class="row"') == 1
    ann.ask(page, {"action": "release", "pick": first})
    assert desk.sink.mails[-1].recipients == ["Ann+shop@corp.example"]


def test_a_recipient_allows_or_blocks_a_sender_for_themselves_alone(desks):
    desk = desks(**digest_settings())
    desk.site.start()
    id, page, ann = (
        desk.hold(mail("你好"), ANN, sender="bounce-7@esp.example"),
        own_page(desk, ANN),
        Visitor(desk.site),
    )
    shown = ann.ask(f"{page}&id={id}").text
    assert "wang@shop.example" in shown and "bounce-7@esp.example" in shown

    def actions():
        verdicts = (
            desk.site.http(f"/v1/check?recipient={to}", mail("明天开会"))[1] for to in (ANN, BOB)
        )
        return [verdict["action"] for verdict in verdicts]

    ann.ask(page, {"effect": "block", "message": id})
    assert actions() == ["quarantine", "pass"]
    [rule] = desk.site.lines("rules", "list", "--json")
    assert ann.ask(own_page(desk, BOB), {"rule": rule["id"]}).status == 400
    assert ann.ask(own_page(desk, BOB), {"effect": "allow", "message": id}).status == 404
    ann.ask(page, {"rule": rule["id"]})
    assert actions() == ["pass", "pass"]
    desk.site.run(
        "rules", "add", "block", "from", "wang@shop.example", "--recipient", ANN, "--always"
    )
    assert ann.ask(page, {"effect": "allow", "message": id}).status == 400


def test_a_digest_and_a_release_go_through_postfix_to_a_mailbox(site, sink):
    with Dovecot() as dovecot, Postfix("milter", sink.port, dovecot.transport()) as postfix:
        digests = digest_settings(local_domains=["mx.test"])
        one = site(**postfix.settings, **digests).start()
        with Smtp(f"127.0.0.1:{postfix.port}") as client:
            assert client.send(held_mail("Held for you"), ["user@mx.test"]).startswith("250")
        with dovecot.imap() as imap:

            def inbox(count):
                until(lambda: int(imap.select("INBOX")[1][0]) == count)
                return SimpleNamespace(raw=imap.fetch(str(count), "(RFC822)")[1][0][1])

            one.run("digest")
            page = "/" + digest_link(inbox(1)).split("/", 3)[3]
            [held] = one.held()
            assert Visitor(one).ask(page, {"action": "release", "pick": held["id"]}).status == 303
            assert inbox(2).raw.endswith(held_mail("Held for you"))
