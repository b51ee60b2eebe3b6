"""The log, when whoever reads it is slow, stalled or gone."""

import json
import os
import pty
import socket
import subprocess
import tty

import pytest
from prometheus_client import REGISTRY

from filterd.log import writer
from tests.harness import listening, until
from tests.mail.clients import Milter
from tests.mail.samples import HAM


def terminal():
    reading, writing = pty.openpty()
    tty.setraw(writing)
    return reading, writing


def journal():
    return [end.detach() for end in socket.socketpair()]


def lost():
    return REGISTRY.get_sample_value("filterd_errors_total", {"kind": "log"}) or 0


@pytest.mark.parametrize(
    ("ends", "reopens"), [(os.pipe, True), (os.pipe, False), (journal, True), (terminal, True)]
)
def test_each_line_is_written_whole_and_in_order_or_counted(monkeypatch, ends, reopens):
    monkeypatch.setattr(writer, "MAX_WAITING", 100)
    if not reopens:
        monkeypatch.setattr(writer, "_impatient_writer", lambda _: lambda _: 0)
    (reading, writing), before = ends(), lost()
    output = writer.Output(writing, lambda lines: output.msg(b"dropped %d\n" % lines))
    for number in range(3000):
        output.msg(b"%d %s\n" % (number, b"x" * 300))
    numbers, dropped = [], 0
    with os.fdopen(reading, "rb") as reader:
        while len(numbers) + dropped < 3000:
            first, second = reader.readline().split()
            if first == b"dropped":
                dropped += int(second)
            else:
                assert second == b"x" * 300
                numbers.append(int(first))
    assert numbers == sorted(numbers) and numbers[:100] == list(range(100))
    assert lost() - before == dropped > 0 and os.get_blocking(writing)
    os.close(writing)


def test_a_line_for_a_reader_that_has_gone_is_counted():
    reading, writing = os.pipe()
    output, before = writer.Output(writing, print), lost()
    os.close(reading)
    output.msg(b"one\n")
    assert lost() - before == 1
    os.close(writing)


def test_a_stalled_reader_stops_neither_mail_nor_sigterm(site):
    one = site(milter={})
    with subprocess.Popen(one.command("serve"), stderr=subprocess.PIPE) as daemon:
        try:
            until(lambda: listening(one.port("milter")), 60)
            with Milter(one.settings["milter"]["listen"]) as milter:
                assert {milter.send(HAM)[-1][0] for _ in range(500)} == {b"c"}
            daemon.terminate()
            assert daemon.wait(30) == 0
        finally:
            daemon.kill()
        assert 0 < len([json.loads(line) for line in daemon.stderr]) < 500
