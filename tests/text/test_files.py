"""What is read from attached files, and what the sandbox does when a parser fails."""

import base64
import bz2
import gzip
import io
import lzma
import os
import random
import struct
import sys
import tarfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pypdfium2
import pytest
from PIL import Image

from filterd.errors import UnavailableError
from filterd.text.files import archives, kinds, sandbox
from filterd.text.files.sandbox import Enclosure, read_files
from filterd.text.mail.document import read_mail
from tests.attacks import files, hostile
from tests.attacks.files import docx, pdf, program, qr, zipped
from tests.harness import until

TEXT, LINK = "请于今日内扫码领取补贴", "https://claim.example/a?b=1"
LOGIN, ELF = b"<html><form><input type='password'></form>", b"\x7fELF" + bytes(60)
ENVELOPE = b"<form action='%s'><input type=password></form><script>open()</script>"


def read(name, data):
    return read_files([Enclosure(name, data)])[0]


def traits(name, data):
    return dict(read(name, data).traits)


def tar(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return out.getvalue()


def blank(*names):
    return zipped(dict.fromkeys(names, b""))


def cabinet(name):
    return b"MSCF" + struct.pack("<12xI8xH6x16x", 36, 1) + name + b"\0"


def rtf(name, data):
    """With one file, embedded by the Object Packager."""

    def sized(field):
        return struct.pack("<I", len(field)) + field

    native = b"\2\0" + (name + b"\0") * 2 + b"\0\0\3\0" + sized(name + b"\0") + sized(data)
    stream = struct.pack("<II", 0x501, 2) + b"".join(map(sized, (b"Package\0", b"", b"", native)))
    return rb"{\rtf1{\object{\*\objdata " + stream.hex("\n", 39).encode() + b"}}}"


def saved_mail(**attached):
    return files.mail("a@b.example", "", html=LOGIN.decode(), files=attached)


def rar(name, flags=0, data=b"", *, main=0, comment=False):
    """Version 4, with one member that is stored as it is."""

    def block(kind, flags, body):
        rest = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(rest) & 0xFFFF) + rest

    def entry(kind, flags, name, data, method):
        sizes = len(data), len(data), 2, zlib.crc32(data), 0x21 << 16, 20, method, len(name), 32
        return block(kind, 0x8000 | flags, struct.pack("<IIBIIBBHI", *sizes) + name) + data

    start = kinds.RAR + b"\0" + block(0x73, main, bytes(6))
    return (
        start
        + entry(0x7A, 0, b"CMT", b"packed", 0x33) * comment
        + entry(0x74, flags, name, data, 0x30)
    )


def rar5(name, data):
    def block(body):
        rest = bytes([len(body)]) + body
        return struct.pack("<I", zlib.crc32(rest)) + rest

    member = bytes([2, 2, len(data), 0, len(data), 32, 0, 0, len(name)]) + name
    return kinds.RAR + b"\1\0" + block(b"\1\0\0") + block(member) + data


def saved(ending):
    """TEXT, a link and a QR code for LINK, as LibreOffice saves them."""
    return lzma.decompress((Path(__file__).parent / f"documents/notice.{ending}.xz").read_bytes())


@pytest.mark.parametrize("build", [docx, files.xlsx, files.pptx, pdf])
@pytest.mark.parametrize("name", ["a.bin", "a.jpg"])
def test_a_document_gives_its_text_and_codes_whatever_its_name(build, name):
    file = read(name, build(TEXT, qr(LINK)))
    assert (file.text, file.codes, file.traits, file.members) == (TEXT, (LINK,), (), ())
    assert file.kind == ("pdf" if build is pdf else "document")


@pytest.mark.parametrize("ending", ["doc", "xls", "ppt", "rtf"])
def test_an_older_document_gives_its_text_and_links(ending):
    file = read("a.bin", saved(ending))
    assert TEXT in file.text and (file.links, file.traits) == ((LINK,), ())
    assert file.codes == (LINK,) * (ending != "xls")


def test_a_long_rtf_gives_its_start():
    assert read("a.rtf", rb"{\rtf1 Start" + rb"\b0" * 900_000 + b"}").text == "Start"


def test_links_in_documents():
    assert read("a.pdf", pdf(TEXT, link=LINK)).links == (LINK,)
    parts = {
        "[Content_Types].xml": b"<a/>",
        "word/_rels/a.rels": f'<a><b Target="{LINK}" TargetMode="External"/></a>'.encode(),
        "word/a.xml": b'<a xmlns="w"><instrText>HYPERLINK "http://b.example/"</instrText></a>',
    }
    assert read("a.docx", zipped(parts)).links == (LINK, "http://b.example/")


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
@pytest.mark.parametrize("paper", [(400, 400), (4000, 3000)])
def test_a_code_in_an_image(form, paper):
    code = Image.open(io.BytesIO(qr(LINK)))
    image, out = Image.new("L", paper, 200), io.BytesIO()
    image.paste(code.resize((paper[1] // 8 + 200,) * 2), (50, 50))
    image.save(out, form)
    assert read("", out.getvalue()).codes == (LINK,)


def test_a_code_that_is_black_on_nothing():
    code, out = Image.open(io.BytesIO(qr(LINK))).convert("L"), io.BytesIO()
    Image.merge("LA", [Image.new("L", code.size), code.point(lambda v: 255 - v)]).save(out, "PNG")
    assert read("", out.getvalue()).codes == (LINK,)


def test_a_code_in_a_data_link():
    page = f'<img src="data:image/png;base64,{base64.b64encode(qr(LINK)).decode()}">'
    assert read("a.html", page.encode()).codes == (LINK,)
    assert read_mail(files.mail("a@b.example", "", html=page)).files[0].codes == (LINK,)


@pytest.mark.parametrize(
    "pack",
    [
        zipped,
        files.seven_zipped,
        tar,
        lambda members: gzip.compress(tar(members)),
        lambda members: bz2.compress(tar(members)),
        lambda members: b"junk" + zipped(members),
        lambda members: zipped(members) + blank("b.txt"),
        lambda members: blank("b.txt") + zipped(members) + blank("c.txt") + kinds.ZIP_END,
        lambda members: zipped(members) + bytes(70_000),
        lambda members: rar(b"a.zip", data=zipped(members)),
        lambda members: zipped({"inner.dat": files.seven_zipped(members)}),
    ],
)
def test_an_archive_is_listed_and_its_members_are_known_by_content(pack):
    file = read("a.zip", pack({"资料/通知.docx": docx(TEXT), "photo.jpg": program()}))
    assert {"资料/通知.docx", "photo.jpg"} <= set(file.members)
    assert (file.kind, file.traits) == ("archive", (("program", "photo.jpg"),))
    assert set(file.text.splitlines()) == {TEXT}


def test_names_in_the_senders_code_page():
    name = "会议资料.exe"
    stand_in = b"x" * len(name.encode("gbk"))
    data = zipped({stand_in.decode(): b""}).replace(stand_in, name.encode("gbk"))
    assert traits("a.zip", data) == traits("a.rar", rar(name.encode("gbk"))) == {"program": name}


@pytest.mark.parametrize(
    ("name", "data", "trait"),
    [
        ("会议资料.pdf.exe", b"", "program"),
        ("a.EXE. ", b"", "program"),
        ("a．ｓｃｒ", b"", "program"),
        ("invoice.pdf", program(), "program"),
        ("a.js", b"WScript.Echo(1)", "program"),
        ("a.dat", files.disk_image({"a.txt": b"a"}), "program"),
        ("a.pdf.sh", b"", "program"),
        ("backup.sh", b"#!/bin/sh", "script"),
        ("codes.csv", b"MZ001,Maputo\n" * 20, None),
        ("mail from shop.com", b"Hello", None),
        ("exe", b"Hello", None),
        ("a.js", "WScript.Echo(1)".encode("utf-16"), "program"),
        ("a.zip", zipped({"a.js": b"WScript.Echo(1)"}), "program"),
        ("a.pdf.js", b"", "program"),
        ("recorder-1080.js", b"var a = 1", "script"),
        ("a.js", b"/** @license */\n'use strict'; const a = () => WScript.x", None),
        ("a.js.gz", gzip.compress(b"export default 1"), None),
        ("a.js", b"// const a\n'=>'; /* let b */ /=>/; WScript.x", "program"),
        ("a.js", b"/*@cc_on @if (0) @*/ const a /*@end WScript.x @*/", "program"),
        ("a.zip", zipped({"a.exe": b"abc"}).replace(b"PK\3\4", b"PK\3\5"), "program damaged"),
        ("a.rar", rar5(b"a.exe", b""), "program"),
        ("a.rar", rar5(b"a.jpg", ELF), "program"),
        ("a.rar", rar(b"a.exe", comment=True), "program"),
        ("a.part2.rar", rar(b"a.exe", main=0x11), "program"),
        ("a.rar", b"GIF89a" + rar(b"a.exe"), "program"),
        ("a.html", ENVELOPE % b"https://res.cisco.com:443/open", "active_page"),
        ("a.html", ENVELOPE % b"https://res.cisco.com.evil.example/", "login_page"),
        (
            "a.html",
            ENVELOPE % b"https://res.cisco.com/" + b"<form action=//a.example>",
            "login_page",
        ),
        (
            "a.html",
            ENVELOPE % b"https://res.cisco.com/" + b"<script src=//a.example>",
            "login_page",
        ),
        ("a.html", b"<form action=https://a.example/><input type=hidden name=a>", "active_page"),
        ("a.html", b"<form action=https://a.example/><input name=a>", "login_page"),
        ("a.zip", zipped(dict.fromkeys(["a.js", "a.css", "a.html", "README"], b"")), "script"),
        ("a.zip", blank("a.pdf.bat", "a.css", "b", "c"), "program"),
        ("a.zip", blank("jquery.pdf.js", "a.css"), "script"),
        ("a.zip", blank("index.html", "app.js"), "script"),
        ("a.zip", zipped({"a.c": b"", "b.c": b"", "app.js.gz": gzip.compress(b"a")}), "script"),
        ("a.epub", blank("mimetype", "a.xhtml", "js/kobo.js"), "script"),
        ("a.zip", blank("Invoice_2291.js", "readme.txt", "logo.png"), "program"),
        ("a.zip", blank("a.bat", "__MACOSX/._a.bat", ".DS_Store"), "program"),
        ("a.zip", blank("a.vbs", "a.c", "b.c"), "program"),
        ("a.zip", zipped({"a.html": LOGIN, "a.css": b"", "a.png": b""}), "login_page"),
        ("a.zip", zipped({"login.html": LOGIN, "a.py": b""}), None),
        ("crash.core", ELF, "script"),
        ("invoice", ELF, "program"),
        ("Job.Application", pdf("a"), None),
        ("a.zip", zipped({"Job.Application": pdf("a")}), None),
        ("a.application", b"<!-- %PDF- --><assembly/>", "program"),
        ("a.hta", pdf("a"), "program"),
        ("a.zip", qr("a") + blank("a.exe"), "program"),
        ("a.zip", b"%PDF-1.4\n" + blank("a.exe"), "program"),
        ("a.zip", zipped({"b.zip": b"GIF89a" + bytes(50_000) + blank("a.exe")}), "program"),
        ("a.zip", tar({"a.txt": b"a"}) + blank("a.exe"), "program"),
        ("a.zip", cabinet(b"a.log") + blank("a.exe"), "program"),
        ("a.zip", rar(b"a.exe") + blank("a.txt"), "program"),
        ("a.zip", b"7z" + blank("a.exe"), "program"),
        ("a.rar", b"7z" + rar(b"a.exe"), "program"),
        ("a.tar", tar({"7z2408.exe": b""}), "program"),
        ("a.tar", tar({"BZ-report.txt": b"a"}), None),
        ("a.tar", tar({"a.exe": b"", "b.txt": bytes(5000)})[:3000], "damaged program"),
        ("a.html", b"GIF89a" + LOGIN, "login_page"),
        ("a.html", b"<p>%PDF-1.4</p>" + LOGIN, "login_page"),
        ("a.zip", zipped({"a.eml": saved_mail(**{"a.exe": program()})}), "program"),
        ("a.zip", zipped({"a.eml": saved_mail()}), None),
        ("a.mht", saved_mail(), "login_page"),
        ("a.cab", cabinet(b"a.exe"), "program"),
        ("a.cab", cabinet(b"a.log"), None),
        ("a.img", b"\xeb\x3c\x90" + bytes(507) + b"\x55\xaa", "program"),
        ("brain.img", bytes(600), None),
        ("a.com", b"\xb4\x4c\xcd\x21", "program"),
        ("a.wsc", b"", "program"),
        ("a.library-ms", b"", "program"),
        ("a.iqy", b"WEB", "script"),
        ("a.xlam", b"", "script"),
        ("a.doc", rtf(b"a.dat", program()), "program"),
        ("a.rtf", rtf(b"a.txt", b"Hello"), None),
        ("a.html", b"<div id=a></div><script>Plotly.newPlot('a', [])</script>", "active_page"),
        ("a.svg", b'<svg><script xmlns=""/></svg>', None),
        ("a.svg", b'<svg><script href="a.js"/></svg>', "login_page"),
        ("a.html", b"<script/>go()</script>", "login_page"),
        ("a.zip", zipped(dict.fromkeys(["a.exe", "a.css", "b", "c"], b"")), "program"),
        ("a.docx", zipped({"[Content_Types].xml": b"<a/>", "a.exe": b""}), "program"),
        ("a.docx", zipped({"mimetype": b"", "word/theme/a.png": program()}), "program"),
        ("a.zip", zipped({"a.docx": b"a"}, "secret"), "encrypted"),
        ("a.7z", files.seven_zipped({"a.exe": b"a"}, "secret"), "encrypted"),
        ("a.rar", rar(b"a.docx", flags=4), "encrypted"),
        ("a.htm", b"<input type='password'>" + b"word " * 99, "login_page"),
        ("a.svg", b"<svg onload='go()'/>", "login_page"),
        ("a.png", b"<html><script>go()</script>", "login_page"),
        ("a.html", b"<script>sort()</script>" + b"word " * 99, "active_page"),
        ("a.svg", b"<svg><text>Logo</text></svg>", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_traits(name, data, trait):
    assert list(traits(name, data)) == (trait or "").split()


@pytest.mark.parametrize("piece", [b"<!-- a -->", b"<?a>", b"<?a?> ", b" ", b"<!--"])
def test_a_long_preamble_does_not_take_exponential_time(piece):
    assert kinds.kind_of("a", piece * 10_000 + b"<data/>") == "other"
    assert kinds.kind_of("a", b"<?xml?>\n" + b"<!-- a -->\n" * 30 + b"<svg/>") == "page"


def test_a_large_honest_archive_is_not_marked():
    assert traits("a.zip", zipped({f"{n}.json": b'{"a":1}\n' * 6000 for n in range(3500)})) == {}


def test_a_compressed_tar_is_unpacked_once(monkeypatch):
    data = bz2.compress(tar({f"{n}.log": bytes(2**20 + n) for n in range(3)}))
    members = list(archives.members("a.tar.bz2", data))
    monkeypatch.delattr(bz2.BZ2File, "seek")
    assert [len(each.read(kinds.HEAD_BYTES)) for each in members] == [kinds.HEAD_BYTES] * 3
    monkeypatch.undo()
    assert len(members[2].read(2**21)) == 2**20 + 2


@pytest.mark.parametrize(("mode", "size"), [("RGBA", (12_000, 12_000)), ("1", (19_866, 28_087))])
def test_a_poster_or_a_scanned_plan_is_not_marked(mode, size):
    out = io.BytesIO()
    Image.new(mode, (1, 1)).save(out, "PNG")
    # Only the header is looked at, so only that needs to be a poster's.
    header = b"IHDR" + struct.pack(">II", *size) + out.getvalue()[24:29]
    poster = out.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header))
    assert traits("a.png", poster + out.getvalue()[33:]) == {}


def test_a_program_inside_a_pdf():
    document, out = pypdfium2.PdfDocument(pdf(TEXT)), io.BytesIO()
    document.new_attachment("a.dat").set_data(program())
    document.save(out)
    assert traits("a.pdf", out.getvalue()) == {"program": "a.dat"}


def test_files_in_a_forwarded_mail_and_a_named_text_that_shows():
    inner = files.mail("a@b.example", "Fwd", text="See", files={"a.exe": program()})
    outer = files.mail("a@b.example", "", text="Hi", files={"saved.eml": inner})
    assert [file.kind for file in read_mail(outer).files] == ["program"]
    shown = read_mail(b'Content-Type: text/plain; name="run.bat"\n\ndel *')
    assert (shown.text, shown.files[0].traits) == ("del *", (("program", "run.bat"),))


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("10 GB of zeros.gz", []),
        ("10 GB after a zip's signature.gz", ["unreadable"]),
        ("200 deep.zip", ["unreadable"]),
        ("60,000 members.zip", ["unreadable"]),
        ("40,000 pixels square.png", ["unreadable"]),
        ("slow to draw.pdf", ["unreadable"]),
        ("cut short.docx", ["damaged"]),
        ("cut short.pdf", ["damaged"]),
    ],
)
def test_a_hostile_file_is_marked_and_the_next_is_read(name, found):
    first, second = read_files([Enclosure(name, hostile.HOSTILE[name]()), Enclosure("", pdf(name))])
    assert [trait for trait, _ in first.traits] == found
    assert (second.text, second.traits) == (name, ())


def test_damage_anywhere_raises_nothing():
    chance = random.Random(0)
    for whole in (docx(TEXT), pdf(TEXT), qr(LINK), files.seven_zipped({"a": b"a"}), rar(b"a")):
        for _ in range(20):
            data = bytearray(whole)
            data[chance.randrange(8, len(data))] ^= chance.randrange(1, 256)
            assert set(traits("a", bytes(data))) <= {"damaged", "encrypted", "unreadable"}


def sandboxes():
    found = set()
    for child in psutil.Process().children():
        # A child may end while it is looked at.
        with suppress(psutil.NoSuchProcess):
            if "filterd.text.files" in child.cmdline():
                found.add(child)
    return found


def test_a_crash_marks_the_file_and_a_death_at_rest_marks_none(monkeypatch):
    def crash_and_answer(*arguments):
        child.kill()
        monkeypatch.undo()
        return sandbox._Child.answer(*arguments)

    with ThreadPoolExecutor(1) as thread:
        others = sandboxes()
        thread.submit(read, "a.txt", b"one").result()
        [child] = sandboxes() - others
        assert child.rlimit(psutil.RLIMIT_AS)[0] == sandbox.MAX_MEMORY_BYTES
        # It is stopped, so that it dies after it is given the file and before it can answer.
        child.suspend()
        until(lambda: child.status() == psutil.STATUS_STOPPED)
        monkeypatch.setattr(sandbox._Child, "answer", crash_and_answer)
        assert thread.submit(traits, "b.txt", b"harmless").result() == {"unreadable": "b.txt"}

        assert thread.submit(read, "b.txt", b"harmless").result().text == "harmless"
        [child] = sandboxes() - others
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert thread.submit(read, "a.txt", b"three").result().text == "three"
    until(lambda: sandboxes() <= others)


def test_a_sandbox_that_cannot_start_is_no_fault_of_the_mail(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(read_mail, b"Subject: a\n\nNo files").result().text == "No files"
        with pytest.raises(UnavailableError):
            thread.submit(read, "a.txt", b"a").result()
