"""Bodies in formats of their own, as their own makers and other readers see them."""

import base64
import struct
import subprocess

import compressed_rtf
import icalendar
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tnefparse import TNEF

from filterd.text.mail.document import read_mail
from tests.harness import program

TEXT = "本公司代开发票, 点数优惠"
ENTITY = f"Content-Type: text/plain; charset=utf-8\n\n{TEXT}\n".encode()


def mail(media, data):
    head = f"Content-Type: {media}\nContent-Transfer-Encoding: base64\n\n"
    return read_mail(head.encode() + base64.encodebytes(data))


def openssl(folder, command, data=b""):
    return subprocess.check_output(
        [program("openssl", "openssl"), *command.split()], cwd=folder, input=data
    )


def test_signed_mail_is_read_and_encrypted_mail_is_not_held_against_its_sender(tmp_path):
    openssl(tmp_path, "req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key -out cert")
    for streamed in "", "-stream":
        signed = openssl(
            tmp_path, f"cms -sign -nodetach {streamed} -signer cert -inkey key", ENTITY
        )
        assert read_mail(signed).text == TEXT
    for at in range(250, 500):
        read_mail(signed[:at] + b"A" + signed[at + 1 :])
    assert read_mail(signed[: len(signed) // 2]).overgrown
    encrypted = read_mail(openssl(tmp_path, "cms -encrypt -aes128 cert", ENTITY))
    assert (encrypted.text, encrypted.overgrown) == ("", False)


def test_an_invitation_shows_its_words_and_not_its_fields():
    calendar, event = icalendar.Calendar(), icalendar.Event()
    for name, value in ("summary", "会议"), ("description", TEXT * 9), ("uid", "1@a.example"):
        event.add(name, value)
    calendar.add_component(event)
    assert mail("text/calendar; charset=utf-8", calendar.to_ical()).text == f"会议\n{TEXT * 9}"


def test_an_invitation_shows_its_html_and_its_organizer():
    calendar = f"ORGANIZER;CN=张三:mailto:a@b.c\nX-ALT-DESC;FMTTYPE=text/html:<p>{TEXT}"
    assert mail("text/calendar; charset=utf-8", calendar.encode()).text == f"张三\n{TEXT}"


@pytest.mark.parametrize("name", ["a.p7m", "winmail.dat"])
def test_a_name_does_not_hide_a_text(name):
    assert mail(f"text/plain; charset=utf-8; name={name}", TEXT.encode()).text == TEXT


def attribute(id, data, level=1):
    return struct.pack(f"<BII{len(data)}sH", level, id, len(data), data, sum(data) % 65536)


def winmail(id, kind, value):
    """A named property and one of fixed size come first, as in Outlook's own."""
    named = struct.pack("<HH16sII4sI", 3, 0x8001, b"g" * 16, 1, 4, "a\0".encode("utf-16-le"), 7)
    own = struct.pack("<HHII", kind, id, 1, len(value)) + value + bytes(-len(value) % 4)
    properties = struct.pack("<I", 3) + named + struct.pack("<HHI", 3, 0x3FDE, 65001) + own
    return b"".join(
        (
            b"\x78\x9f\x3e\x22\1\0",
            attribute(0x69007, struct.pack("<II", 936, 0)),
            attribute(0x69003, properties),
            attribute(0x69002, bytes(14), 2),
            attribute(0x18010, "报价.exe\0".encode("gbk"), 2),
        )
    )


def rtf(text):
    start = r"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0\fcharset134 SimSun;}}{\*\generator a;}\f0 "
    return compressed_rtf.compress(f"{start}{text}\\par}}".encode())


BODIES = [
    (0x1000, 0x1E, TEXT.encode("gbk") + b"\0"),
    (0x1000, 0x1F, f"{TEXT}\0".encode("utf-16-le")),
    (0x1013, 0x102, f"<p>{TEXT}</p>".encode()),
    (0x1009, 0x102, rtf("".join(f"\\'{byte:02x}" for byte in TEXT.encode("gbk")))),
    (0x1009, 0x102, rtf("".join(f"\\u{ord(each) - 65536}?" for each in TEXT))),
]


@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_winmail_gives_its_body_and_its_file_names(body):
    other = TNEF(winmail(*body))
    assert (other.body or other.htmlbody or other.rtfbody) and len(other.attachments) == 1
    document = mail('application/octet-stream; name="WINMAIL.DAT"', winmail(*body))
    assert (document.text, document.attachments) == (TEXT, ("WINMAIL.DAT", "报价.exe"))


@given(st.sampled_from(BODIES), st.integers(0, 300), st.binary(max_size=8))
def test_a_damaged_winmail_gives_text_that_can_be_stored(body, at, noise):
    data = winmail(*body)
    text = mail("application/ms-tnef", data[:at] + noise + data[at + 4 :]).text
    assert text.encode().decode() == text
