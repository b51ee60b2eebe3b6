"""What a held message costs, and that trying again costs no more."""

import smtplib
import time

import pytest

from filterd.message import MAIL_ROUTE, Message
from filterd.policy.decide import MODEL
from filterd.store.ids import new_id
from filterd.store.quarantine import Copy
from filterd.text.mail.document import read_mail
from tests.review.desk import Desk, mail

ANN, BOB, EVE = "ann@corp.example", "bob@corp.example", "eve@corp.example"


def copy(raw, held, going=(), sender="wang@shop.example"):
    message, now = Message("mail", "smtp", raw, sender, [*held, *going], MAIL_ROUTE), time.time()
    return Copy(new_id(now), "held", now, message, read_mail(raw), held, [raw], 6, MODEL)


def attempt(number, text="你好", id="one", date="1 Jan 2027"):
    headers = f"Message-ID: <{id}@shop.example>\r\nDate: {date}\r\n"
    return f"Received: by mx id {number}\r\n".encode() + mail(text, headers=headers)


def stored(desk):
    with desk.store.engine.read() as transaction:
        return {id for (id,) in transaction.rows("SELECT id FROM parts")}


@pytest.mark.parametrize(
    ("mails", "recipients", "length"), [(2, 500, 900), (3, 999, 9), (500, 1, 9)]
)
def test_the_count_is_near_what_the_file_grows_by(site, mails, recipients, length):
    store = Desk(site(), None).store

    def file_size():
        with store.engine.read() as transaction:
            return transaction.rows("PRAGMA page_count")[0][0] * 4096

    before = file_size()
    to = [f"{number:0{length}}@corp.example" for number in range(recipients)]
    store.quarantine.keep([copy(mail("代开发票" * 30), to) for _ in range(mails)], 2**30)
    assert 0.6 < store.counters()["held.bytes"] / (file_size() - before) < 1.4


def test_a_small_mail_with_a_large_envelope_does_not_fit(site, engine):
    store = Desk(site(**engine), None).store
    large = copy(mail("你好"), [f"{number:0200}@corp.example" for number in range(200)])
    assert store.quarantine.keep([large, copy(mail("你好"), [ANN])], 100_000) == {large.id}


def test_a_retry_takes_the_place_and_the_room_of_the_try_before(site, engine):
    desk = Desk(site(**engine), None)
    first, *later = (copy(attempt(number), [ANN], [BOB]) for number in range(3))
    desk.store.quarantine.keep([first], 2**30)
    desk.store.queue.announce(ANN, [first.id])
    assert not desk.store.quarantine.keep(later, desk.store.counters()["held.bytes"] + 10)
    assert stored(desk) == {later[-1].id}
    assert desk.store.queue.unannounced() == {}


def test_only_a_retry_does_and_never_of_a_copy_that_was_decided_on(site):
    desk = Desk(site(), None)
    copies = [
        copy(attempt(0), [ANN], [BOB]),
        copy(attempt(0, text="再见"), [ANN], [BOB]),
        copy(attempt(0, id="two"), [ANN], [BOB]),
        copy(attempt(0, date="2 Jan 2027"), [ANN], [BOB]),
        copy(attempt(0), [ANN], [BOB], sender="li@shop.example"),
        copy(attempt(0), [EVE], [BOB]),
        copy(attempt(0), [ANN]),
        copy(attempt(0), [ANN]),
    ]
    desk.store.quarantine.keep(copies, 2**30)
    desk.decide("delete", copies[0].id)
    copies.append(copy(attempt(1), [ANN], [BOB]))
    desk.store.quarantine.keep(copies[-1:], 2**30)
    assert stored(desk) == {each.id for each in copies}


def test_retries_after_the_next_hops_451_leave_one_held_copy(site, sink):
    one = site(smtp={}, mail={"relay": sink.address})
    one.run("rules", "add", "block", "sender", "a@example.com", "--recipient", ANN)
    one.start()
    sink.refuse["."] = "451 4.3.0 Later"
    for number in range(2):
        with pytest.raises(smtplib.SMTPDataError, match="451"):
            one.send(attempt(number), recipients=[ANN, BOB])
    sink.refuse.clear()
    one.send(attempt(2), recipients=[ANN, BOB])
    assert stored(Desk(one, sink)) == {one.events("message")[-1]["id"]}


def test_copies_that_share_a_commit_are_each_searched_by_their_own_letters(site):
    store = Desk(site(), None).store
    texts = "代開*發票", "。。", "长" * 3000, "😀Ｈi 1"
    copies = [copy(mail(text, subject="-"), [ANN]) for text in texts]
    store.quarantine.keep(copies, 2**30)
    with store.engine.read() as transaction:
        found = dict(transaction.rows("SELECT id, letters FROM searched"))
    assert [found[each.id] for each in copies] == ["代开发票", "", "长" * 1998, "hi1"]
