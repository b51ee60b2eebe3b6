"""Signals, workers, sockets and metrics."""

import signal
import smtplib
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.daemon.patching import patched
from tests.harness import free_port, listening, until
from tests.peers.smtp import Sink
from tests.samples import HAM, SPAM, held_mail, mail, table


def workers(one):
    children = psutil.Process(one.process.pid).children()
    return [
        c for c in children if c.status() != "zombie" and "filterd.daemon.worker" in c.cmdline()
    ]


def metrics(one):
    families = text_string_to_metric_families(one.http("/metrics", token=None)[1])
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_sighup_names_each_setting_that_it_cannot_apply_and_applies_the_rest(site):
    one = site(http={}, smpp={"upstream": "127.0.0.1:1"}).start()
    one.configure(smpp={"upstream": "127.0.0.1:2", "listen": "[::1]:1"}, http={"idle_seconds": 0.1})
    one.process.send_signal(signal.SIGHUP)
    named = until(lambda: one.events("reloaded"))[0]["needs_restart"]
    assert named == ["smpp.listen"]
    with socket.create_connection(("127.0.0.1", one.port("http")), timeout=30) as idle:
        assert idle.recv(1) == b""


@pytest.mark.parametrize("count", [1, 2])
def test_sighup_applies_new_settings_and_keeps_the_old_if_they_are_wrong(site, count):
    one = site(http={}, workers=count).start()

    def actions():
        return {one.http("/v1/check", {"text": SPAM[0]})[1]["action"] for _ in range(20)}

    assert actions() == {"tag"}
    port = one.port("http")
    one.configure(classifier={"min_examples": 0}, sms={"quarantine_cost": 9}, spamd={})
    one.process.send_signal(signal.SIGHUP)
    assert until(lambda: one.events("reloaded"))[0]["needs_restart"] == ["spamd"]
    until(lambda: actions() == {"quarantine"})
    for number, wrong in enumerate([{"dictionary": "missing.txt"}, {"min_exampels": 9}], 1):
        one.configure(classifier={"min_examples": 200, **wrong})
        one.process.send_signal(signal.SIGHUP)
        until(lambda number=number: len(one.events("reload_refused")) == number)
        assert actions() == {"quarantine"}
    assert listening(port)
    one.broken = True


@pytest.mark.parametrize("count", [1, 2])
def test_sigterm_finishes_the_message_in_flight(site, count):
    with Sink() as sink, ThreadPoolExecutor() as threads:
        one = site(smtp={}, mail={"relay": sink.address}, workers=count).start()
        sink.stall.add(".")
        sending = threads.submit(one.send, mail(HAM[0]))
        until(lambda: sink.stalled)
        one.process.terminate()
        until(lambda: not listening(one.port("smtp")))
        sink.stall.clear()
        assert sending.result() == {}
        assert one.process.wait(60) == 0
        assert len(sink.mails) == 1


def test_a_dead_worker_is_replaced(site):
    one = site(http={}, workers=2)
    one.run("train", table(one.folder))
    first = workers(one.start())
    assert len(first) == 2
    for worker in first:
        # A mapped file that is cut short kills whoever reads it.
        assert not any(mapped.path.endswith(".model") for mapped in worker.memory_maps())
        worker.kill()
    assert one.http("/v1/check", {"text": SPAM[0]})[1]["action"] == "tag"
    until(lambda: len(set(workers(one)) - set(first)) == 2)


def test_workers_end_with_a_killed_daemon(site):
    one = site(http={}, workers=2).start()
    one.process.kill()
    until(lambda: not listening(one.port("http")))
    assert one.start().http("/healthz")[0] == 200


@pytest.mark.parametrize("count", [1, 2])
def test_a_model_file_damaged_under_a_running_daemon_is_mended(site, count):
    one = site(http={}, workers=count)
    one.run("train", table(one.folder))
    before = one.start().http("/v1/check", {"text": SPAM[0]})
    file = one.state / "sms.model"
    whole = file.read_bytes()
    with file.open("r+b") as damaged:
        damaged.write(bytes(len(whole)))
    until(lambda: file.read_bytes() == whole)
    until(lambda: all(one.http("/v1/check", {"text": SPAM[0]}) == before for _ in range(10)))


@pytest.mark.parametrize("count", [1, 2])
def test_metrics_count_over_all_processes(site, count):
    with Sink() as sink:
        one = site(http={}, smtp={}, mail={"relay": sink.address}, workers=count)
        one.run("train", table(one.folder))
        one.start()
        for _ in range(12):
            one.http("/v1/check", {"text": HAM[0]})
        one.send(held_mail())
        figures = metrics(one)
    assert figures["filterd_messages_total", "pass", "http"] == 12
    assert figures["filterd_messages_total", "quarantine", "smtp"] == 1
    assert figures["filterd_screen_seconds_count", "http"] == 12
    assert figures["filterd_quarantine_bytes", "held"] == one.held()[0]["size"] > len(held_mail())
    assert figures[("filterd_release_backlog",)] == 0
    assert 0 < figures["filterd_model_age_seconds", "sms"] < 300


def test_a_full_quarantine_defers_evicts_nothing_and_fails_the_health_check(site, engine):
    with Sink() as sink:
        limit = {"max_megabytes": 1500 / 2**20}
        one = site(**engine, http={}, smtp={}, mail={"relay": sink.address}, quarantine=limit)
        one.start().send(held_mail())
        with pytest.raises(smtplib.SMTPDataError) as refusal:
            one.send(held_mail())
        assert refusal.value.smtp_code // 100 == 4
        assert one.http("/healthz")[0] == 503
        assert metrics(one)["filterd_errors_total", "hold"] == 1
        assert one.send(mail(HAM[0])) == {}
        assert len(one.held()) == 1


def greeting(port, source="127.0.0.1"):
    peer = socket.create_connection(("127.0.0.1", port), 30, (source, 0))
    return peer, peer.recv(1000)[:1]


def test_a_peer_outside_allow_is_refused(site):
    one = site(smtp={"allow": ["127.0.0.2"]}).start()
    assert greeting(one.port("smtp"))[1] == b"4"
    assert greeting(one.port("smtp"), "127.0.0.2")[1] == b"2"


def test_connections_past_the_limit_are_refused_until_one_closes(site):
    one = site(smtp={"max_connections": 3}).start()
    peers = [greeting(one.port("smtp")) for _ in range(4)]
    assert [first for _, first in peers] == [b"2", b"2", b"2", b"4"]
    peers[0][0].close()
    until(lambda: greeting(one.port("smtp"))[1] == b"2")


def test_a_unix_socket_left_by_a_crash_is_reused_but_a_live_one_is_not(site, tmp_path):
    listen = {"listen": f"unix:{tmp_path}/s"}
    one = site(smtp=listen).start()
    assert "in use" in site(smtp=listen).run("serve", ok=False).stderr
    one.process.kill()
    one.process.wait()
    one.start()
    with smtplib.LMTP(f"{tmp_path}/s", local_hostname="client") as client:
        assert client.noop()[0] == 250


def test_a_taken_port_is_one_clear_line(site):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        [line] = (
            site(http={"listen": f"127.0.0.1:{port}"}).run("serve", ok=False).stderr.splitlines()
        )
    assert f"http cannot listen on 127.0.0.1:{port}: Address already in use" in line


def test_a_worker_that_cannot_start_says_why_without_a_traceback(site):
    error = site(http={"tls_cert": "missing.pem"}, workers=2).run("serve", ok=False).stderr
    assert "missing.pem" in error
    assert "Traceback" not in error


def test_an_edited_word_list_is_taken_up_with_one_refit(site, tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("发票\n")
    classifier = {"preset": "textbook", "dictionary": str(words), "min_df": 1, "b": 0.1, "d": 1.1}
    one = site(http={}, classifier=classifier)
    one.run("train", table(one.folder))

    def terms():
        return {term["term"] for term in one.http("/v1/check", {"text": "代开发票"})[1]["terms"]}

    one.start()
    assert terms() >= {"代", "发票"}
    words.write_text("代开\n发票\n")
    until(lambda: one.events("refit"), 90)
    assert terms() == {"代开", "发票"}


def test_a_bug_in_scoring_passes_that_one_message_marked_and_counted(site, tmp_path):
    env = patched(
        tmp_path,
        "from filterd.message import Document as D\n"
        "is_gtube = D.is_gtube\n"
        "D.is_gtube = lambda d: int(d.text) if d.text == 'unlucky' else is_gtube(d)\n",
    )
    one = site(http={}).start(env=env)
    verdicts = one.http("/v1/check", {"texts": [SPAM[0], "unlucky", SPAM[1]]})[1]["verdicts"]
    assert [(verdict["action"], verdict["reason"]) for verdict in verdicts] == [
        ("tag", "model"),
        ("pass", "error"),
        ("tag", "model"),
    ]
    assert metrics(one)["filterd_errors_total", "scoring"] == 1
    assert [bug["error"] for bug in one.events("bug")] == ["ValueError"]
    assert "unlucky" not in one.log_file.read_text()
    one.log_file.unlink()


def test_running_out_of_memory_while_scoring_is_a_temporary_failure(site, tmp_path):
    env = patched(
        tmp_path,
        "from filterd.message import Document as D\n"
        "D.is_gtube = lambda d: bool(bytearray(2**62 * d.text.startswith('huge')))\n",
    )
    one = site(http={}).start(env=env)
    asked = {"text": "huge"}, {"texts": ["a", "huge"]}, {"text": "small"}
    assert [one.http("/v1/check", each)[0] for each in asked] == [503, 503, 200]
    assert len(one.events("out_of_memory")) == 2
