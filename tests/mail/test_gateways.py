"""What holds for all three gateways at once: one score, bounds, slow clients and stopping."""

import gzip
import mailbox
import re
import select
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from tests.harness import corpora, free_port, listening, need_root, peak_megabytes, program, until
from tests.mail.clients import Client, Milter, Smtp, ask_spamd, mail_packets, request, stuffed
from tests.mail.doors import listen, reload, split_marks
from tests.mail.samples import HAM, HELD, MEMORY_CAP, SPAM, SPAM_TEXT, hostile, mail
from tests.peers.postfix import public_folder

GATEWAYS = ("smtp", "milter", "spamd")


@pytest.fixture
def start(started, sink):
    def with_all(mail=(), **more):
        tables = {name: {} for name in GATEWAYS}
        return started(**tables, mail={"relay": sink.address, **dict(mail)}, **more)

    return with_all


def answer(site, sink, gateway, sent):
    """Bytes that hold the verdict, or the refusal."""
    if gateway == "spamd":
        return ask_spamd(listen(site, gateway), request(b"HEADERS", sent))
    if gateway == "milter":
        with Milter(listen(site, gateway)) as milter:
            return b"".join(data for _, data in milter.send(sent))
    with Smtp(listen(site, gateway)) as client:
        reply = client.send(sent)
    return sink.mails.pop().raw[:200] if reply.startswith("250") else reply.encode()


def test_one_mail_gets_one_score_everywhere(start, sink, tmp_path):
    site = start(http={})
    for sent in (HAM, SPAM, mail("Lunch on Friday? " * 40 + SPAM_TEXT[:20], charset="gbk")):
        (tmp_path / "mail.eml").write_bytes(sent.replace(b"\r\n", b"\n"))
        [checked] = site.lines("check", "--json", "--mail", tmp_path / "mail.eml")
        assert site.http("/v1/check", sent)[1]["score"] == checked["score"]
        for gateway in GATEWAYS:
            assert b" score=%.2f " % checked["score"] in answer(site, sink, gateway, sent)


def copies_are_stored(site):
    with closing(sqlite3.connect(site.state / "filterd.db")) as store:
        [(stored,)] = store.execute("SELECT count(*) FROM parts")
    return stored == sum("id" in line for line in site.events("message"))


def test_hostile_mail_gets_a_verdict_or_a_refusal_in_bounded_memory(start, sink):
    site = start()
    psutil.Process(site.process.pid).rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    before = peak_megabytes(site.process.pid)
    for gateway in GATEWAYS:
        for sent in hostile().values():
            assert b" action=" in answer(site, sink, gateway, sent)
        assert b"header is larger" in answer(site, sink, gateway, b"A: b\r\n" * 400_000 + SPAM)
        # The copies of tagged mail wait for the disk, and on a slow one would pile up.
        until(lambda: copies_are_stored(site))
    assert peak_megabytes(site.process.pid) - before < 200
    assert "error" not in {line["reason"] for line in site.events("message")}


@pytest.mark.parametrize("filler", [b"x", b"line\r\n"], ids=["one-line", "lines"])
def test_an_oversized_mail_is_not_held_in_memory(start, sink, filler):
    site = start(mail={"max_megabytes": 1})
    for gateway in GATEWAYS:
        answer(site, sink, gateway, HAM)
    before, sent = (
        peak_megabytes(site.process.pid),
        HAM + filler * (40_000_000 // len(filler)) + b"\r\n",
    )
    for gateway, refusal in zip(GATEWAYS, (b"552 ", b"552 ", b"SPAMD/1.0 65 "), strict=True):
        assert answer(site, sink, gateway, sent).startswith(refusal)
    assert peak_megabytes(site.process.pid) - before < 15


def mid_mail(site):
    """A client of each gateway that has sent half of a mail, with the half that remains."""
    smtp, milter, spamd = (
        kind(listen(site, name))
        for kind, name in zip((Smtp, Milter, Client), GATEWAYS, strict=True)
    )
    smtp.begin()
    sent = HELD + b"padding\r\n" * 500
    whole = stuffed(sent), b"".join(mail_packets(sent)), request(b"CHECK", sent)
    for client, data in zip((smtp, milter, spamd), whole, strict=True):
        client.socket.sendall(data[:-2000])
        yield client, data[-2000:]


def shorten_idle_time(site):
    """Called once the clients are in place, so that a slow machine drops none of them early."""
    site.configure(**{gateway: {"idle_seconds": 1} for gateway in GATEWAYS})
    reload(site)


def test_silent_and_trickling_clients_are_dropped(start):
    site = start()
    silent = [Client(listen(site, gateway)) for gateway in GATEWAYS]
    trickling = dict(mid_mail(site))
    shorten_idle_time(site)
    for sent in range(1000):
        for client, rest in list(trickling.items()):
            if select.select([client.socket], [], [], 0.02)[0]:
                assert client.rest()[:3] in (b"", b"421")
                del trickling[client]
            else:
                with suppress(ConnectionError):
                    client.socket.send(rest[sent : sent + 1])
    assert not trickling and len(site.events("timeout")) == 3 and site.held() == []
    assert [client.rest()[-45:].count(b"try again") for client in silent] == [1, 0, 0]


def test_a_client_that_waits_for_a_slow_next_hop_is_not_idle(start, sink):
    site = start()
    sink.stall.add(".")
    with Smtp(listen(site, "smtp")) as client:
        client.begin()
        client.socket.sendall(stuffed(HAM))
        until(lambda: sink.stalled)
        shorten_idle_time(site)
        with Client(listen(site, "smtp")) as later:
            later.rest()
        sink.stall.clear()
        assert client.reply().startswith("250")


def test_sigterm_finishes_the_mails_in_flight_and_drops_the_idle(start):
    site = start()
    (smtp, end), (milter, packets), (spamd, rest) = mid_mail(site)
    with Smtp(listen(site, "smtp")) as idle, Milter(listen(site, "milter")) as idle_milter:
        site.process.terminate()
        assert idle.rest().startswith(b"421") and idle_milter.rest() == b""
    assert smtp.ask(end + b"MAIL FROM:<more@client.test>").startswith("250")
    assert smtp.rest().startswith(b"421")
    milter.socket.sendall(packets)
    assert milter.answer() == [(b"d", b"")]
    spamd.socket.sendall(rest)
    assert b"Spam: True" in spamd.rest()
    assert site.process.wait(20) == 0 and len(site.held()) == 2 and not site.events("unfinished")


def corpus_mails(scratch):
    for file in sorted(corpora().glob("mail-*.mbox.gz")):
        (scratch / "mbox").write_bytes(gzip.decompress(file.read_bytes()))
        box = mailbox.mbox(scratch / "mbox")
        for key in box.iterkeys():
            yield re.sub(rb"\r?\n", b"\r\n", box.get_bytes(key).removesuffix(b"\n") + b"\n")
        box.close()


def test_every_corpus_mail_reaches_smtp_sink_unchanged_or_is_released_unchanged(started, tmp_path):
    need_root("to run smtp-sink")
    mails, port, dump = list(corpus_mails(tmp_path)), free_port(), public_folder()
    dump.chmod(0o777)
    command = [program("smtp-sink", "postfix"), "-u", "nobody", "-h", "sink.test", "-d", f"{dump}/"]
    with subprocess.Popen([*command, f"127.0.0.1:{port}", "100"]) as sink:
        try:
            until(lambda: listening(port))
            site = started(
                smtp={}, classifier={"min_examples": 0}, mail={"relay": f"127.0.0.1:{port}"}
            )

            def send(first):
                with Smtp(listen(site, "smtp")) as client:
                    for number in range(first, len(mails), 4):
                        assert client.send(mails[number], [f"{number}@mx.test"]).startswith("250")

            with ThreadPoolExecutor(4) as senders:
                list(senders.map(send, range(4)))
            held = [line for line in site.events("message") if line["fate"] == "held"]
            site.run("quarantine", "release", "--no-teach", *(line["id"] for line in held))
            until(lambda: len(list(dump.iterdir())) == len(mails))
        finally:
            sink.terminate()
    arrived, unmarked = {}, 0
    for file in dump.iterdir():
        # smtp-sink puts the envelope and a Received field on top, drops each CR, and adds a LF.
        envelope, raw = re.split(rb"\tby sink\.test .*\n\t.*\n", file.read_bytes()[:-1], maxsplit=1)
        marks, rest = split_marks(raw)
        number = int(re.search(rb"X-Rcpt-Args: <(\d+)@", envelope)[1])
        expected = mails[number].replace(b"\r", b"")
        if raw == expected:
            unmarked += 1
        else:
            header, blank, body = expected.partition(b"\n\n")
            header = re.sub(rb"(?im)^x-spam-.*\n(?:[ \t].*\n)*", b"", header + b"\n")
            assert marks and rest == header + blank[1:] + body, number
        arrived[number] = file.unlink()
    dump.rmdir()
    assert len(arrived) == len(mails) > 8000 and unmarked == len(held) > 0
    assert {line["reason"] for line in site.events("message")} <= {"model", "signals"}
