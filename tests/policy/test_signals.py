"""Which signals a mail gives, and what they do to its verdict."""

import gzip
import re
import tomllib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd import language
from filterd.config import Settings
from filterd.config.signals import SignalWeights
from filterd.message import Assessment, Context, Message
from filterd.pipeline.live import LiveJudge
from filterd.policy.costs import USUAL
from filterd.policy.signals import WORDING
from filterd.review.view import KIND_TITLES
from filterd.store import Store
from filterd.text.mail.authentication import authentication
from tests.attacks import cases, files, judging
from tests.harness import ROOT
from tests.samples import HAM, SPAM

WEIGHTS = msgspec.structs.asdict(SignalWeights())
MAIL = {"local_domains": ["lakeside.example"], "authserv_ids": ["MX.lakeside.example"]}
PARTNER = "chen@ningbo-hardware.example"
NOTE = HAM[0] + HAM[2]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    mail = {**MAIL, "upstream_flags": ["X-Spam: Yes"]}
    state = str(tmp_path_factory.mktemp("signals"))
    settings = msgspec.convert({"state": state, "mail": mail}, Settings)
    live = LiveJudge(settings, store := Store(settings))
    live.correspondents.note("sent@lakeside.example", [PARTNER, "wang@gmail.com"])
    live.correspondents.save(store)
    live.refresh()
    return live.judge


def judged(judge, sender="a@shop.example", checks="", client="", *, headers=(), **content):
    if checks:
        headers = [("Authentication-Results", f"mx.lakeside.example; {checks}"), *headers]
    content = {"text": NOTE} | content if "html" not in content else content
    raw = files.mail(sender, "Note", headers=headers, **content)
    return judge.one(Message("mail", "test", raw, context=Context(client=client))).outcome()


def names(*arguments, **more):
    return " ".join(sorted(signal.name for signal in judged(*arguments, **more).signals))


def test_each_signal_has_words_in_both_languages_and_a_reason_in_the_docs():
    assert list(WORDING) == list(WEIGHTS)
    chinese = tomllib.loads(language.CHINESE.read_text("utf-8"))
    assert {*WORDING.values(), *KIND_TITLES.values()} <= set(chinese)
    rows = re.findall(r"(?m)^\| `(\w+)` \| ([-+.\d]+) \|", (ROOT / "docs/signals.md").read_text())
    assert {name: float(weight) for name, weight in rows} == WEIGHTS


@given(st.floats(-50, 50))
def test_what_a_weight_does_whatever_the_words(score):
    def action(*signals):
        return USUAL.weigh(Assessment(score), sum(map(WEIGHTS.get, signals)))[0]

    for name, weight in WEIGHTS.items():
        if weight >= 4.5:
            assert action(name) != "pass"
        elif weight <= 2 and score <= 0:
            assert action(name) == "pass"
    assert action("program", "reply", "correspondent") == "quarantine"
    assert action("reply") == "pass"
    assert action("correspondent") != "quarantine"


def test_a_new_site_holds_a_program_and_nothing_else(judge):
    decision = judged(judge, files={"会议资料.pdf.exe": files.program()}).decision
    assert (decision.action, decision.reason.cause) == ("quarantine", "signals")
    forged = judged(judge, "it@lakeside.example", "dmarc=fail", text=SPAM[0])
    assert forged.decision.action == "tag"


FAIL, LIST = "dmarc=fail (p=reject dis=none)", [("List-Id", "<talk.lists.example>")]
PASS = "dmarc=pass header.from=ningbo-hardware.example"
SIGNED, FREE_ANSWER = "dkim=pass header.d=", {"headers": [("Reply-To", "a@gmail.com")]}
OWN, HIDDEN = "www.lakeside.example", "misleading_link own_link"
SAFE = "https://eur01.safelinks.protection.outlook.com/?url=https%3A%2F%2F"
UNANNOUNCED = "program_link unannounced_program"
ZOOM = "Join Zoom Meeting\nhttps://zoom.us/j/812?pwd=a1B2c3\nMeeting ID: 812\nPasscode: 482913"
REPLY = [("In-Reply-To", "<sent@lakeside.example>")]


@pytest.mark.parametrize(
    ("sender", "checks", "more", "found"),
    [
        (PARTNER, FAIL, {}, "dmarc_fail forged"),
        (PARTNER, "dmarc=fail (p=none dis=none)", {}, "dmarc_fail"),
        (PARTNER, "spf=fail smtp.mailfrom=ningbo-hardware.example", {"headers": REPLY}, ""),
        (PARTNER, PASS, {}, "correspondent"),
        (PARTNER, "dkim=pass header.d=mail.ningbo-hardware.example", {}, "correspondent"),
        (PARTNER, "dkim=pass header.d=other.example", {}, ""),
        ("other@ningbo-hardware.example", PASS, {}, ""),
        (f"{PARTNER}, x@evil.example", PASS, {}, "two_authors"),
        (PARTNER, "", {"headers": REPLY}, "reply"),
        ("x@evil.example", "", {"headers": REPLY}, ""),
        (PARTNER, FAIL, {"headers": REPLY}, "dmarc_fail forged"),
        (PARTNER, "", {"headers": [("Authentication-Results", f"evil.example; {PASS}")]}, ""),
        ("it@lakeside.example", FAIL, {}, "dmarc_fail forged own_domain"),
        ("it@lakeside.example", FAIL, {"headers": LIST}, "dmarc_fail forged own_domain"),
        ("it@lakeside.example", f"{FAIL}; {SIGNED}lists.example", {"headers": LIST}, "dmarc_fail"),
        (
            "it@lakeside.example",
            f"{FAIL}; {SIGNED}evil.example",
            {"headers": LIST},
            "dmarc_fail forged own_domain",
        ),
        (PARTNER, f"{FAIL}; {SIGNED}provider.example", {"headers": LIST}, "dmarc_fail"),
        (PARTNER, FAIL, {"headers": LIST}, "dmarc_fail forged"),
        ("it@lakeside.example", "", {"headers": LIST, "client": "203.0.113.9"}, ""),
        ("it@lakeside.example.account-check.net", "", {}, "lookalike"),
        ('"it@lakeside.example (via Drive)" <x@drive.example>', "", FREE_ANSWER, "own_name"),
        ('"Shop.com" <x@agency.example>', "", FREE_ANSWER, "misleading_name"),
        ("it@cs.lakeside.example", "", {"client": "203.0.113.9"}, "own_domain"),
        (
            "it@lakeside.example",
            "dmarc=pass header.from=lakeside.example",
            {"client": "8.1.1.1"},
            "",
        ),
        ("scanner@lakeside.example", "", {"client": "10.0.0.9"}, ""),
        ("it@lakeside.example", "", {}, ""),
        ('"it@lakeside.example" <x@evil.example>', "", {}, "own_name"),
        ('"it@lakeside.example via Talk" <x@lists.example>', "", {"headers": LIST}, ""),
        ('"Shop.co.jp" <x@evil.example>', "", {}, "misleading_name"),
        ('"Shop.co.jp" <x@mail.shop.com>', "", {}, ""),
        ('"Mr.Li" <x@shop.example>', "", {}, ""),
        ("it@1akeside.example", "", {}, "lookalike"),
        ("it@lakesdie.example", "", {}, "lookalike"),
        ("it@lakeside-example.com", "", {}, "lookalike"),
        (f"it@{'lаkeside'.encode('idna').decode()}.example", "", {}, "lookalike"),
        ("it@lakeside.com", "", {}, "namesake"),
        ("it@lakeside-mail.example", "", {}, "namesake"),
        ("chen@ningb0-hardware.example", "", {}, "lookalike"),
        ("chen@ningbo-hardvvare.example", "", {}, "lookalike"),
        ("chen@ningbo-hardwares.example", "", {}, "lookalike"),
        (
            "chen@ningbo-hardware.com",
            "",
            {"headers": [("Reply-To", "a@b.example")]},
            "namesake reply_elsewhere",
        ),
        ("li@ymail.com", "", {}, ""),
        ("a@shop.example", "", {"headers": [("Reply-To", "help@desk.example")]}, ""),
        ("a@shop.example", "", {"headers": [("Reply-To", "a@outlook.com")]}, "reply_elsewhere"),
        ("a@shop.example", "", {"headers": [("x-spam", "YES, 9")]}, "flagged_upstream"),
        ("a@shop.example", "", {"headers": [("X-Spam", "No"), ("X-Spam-Flag", "YES")]}, ""),
    ],
)
def test_who_it_is_from(judge, sender, checks, more, found):
    assert names(judge, sender, checks, **more) == found


@pytest.mark.parametrize(
    ("text", "target", "found"),
    [
        ("www.bank.com", "https://evil.example/", "misleading_link"),
        ("www.<b>bank</b>.com", "https://bank.com@evil.example/", "misleading_link"),
        ("www.bank.com", "https://login.bank.com/", ""),
        ("bank.github.io", "https://evil.github.io/", "misleading_link"),
        ("README.md", "https://code.example/", ""),
        ("Version 3.14", "https://code.example/", ""),
        (OWN, f"{SAFE}{OWN}&data=1", ""),
        (OWN, f"{SAFE}evil.example&x={OWN}", HIDDEN),
        (OWN, f"{SAFE}urldefense.com%2Fv3%2F__https%3A%2F%2F{OWN}__", ""),
        (OWN, f"https://urldefense.com/v3/__https://{OWN}__;!!a$", ""),
        (OWN, f"https://urldefense.proofpoint.com/v2/url?u=https-3A__{OWN}_a&d=Dw", ""),
        ("a-b.com", "https://urldefense.proofpoint.com/v2/url?u=http-3A__a-2Db.com&d=Dw", ""),
        (OWN, "https://protect-eu.mimecast.com/s/Ab?domain=lakeside.example", ""),
        (OWN, "https://protect-eu.mimecast.com/s/Ab", ""),
        (OWN, f"https://www.google.com/url?q=https://{OWN}/&sa=D", ""),
        (OWN, f"https://evil.example/login?x={OWN}", HIDDEN),
        (OWN, f"https://search.google.com/search-console?resource_id={OWN}", ""),
        (OWN, f"{SAFE}search.google.com%2Fsearch-console", ""),
        (OWN, "https://www.google.com/appserve/mkt/p/AFnwnK", ""),
        (OWN, "https://www.google.com/appserve/mkt/../../amp/evil.example", HIDDEN),
        (OWN, "https://sites.google.com/view/login", HIDDEN),
        (OWN, "https://search.google.com.evil.example/", HIDDEN),
        ("Sign in", "https://lakeside.example.account-check.net/", "lookalike"),
        ("Sign in", "https://lakeside.example.mcas.ms/", ""),
        ("Here", "https://docs.example/api/excel.application", ""),
        ("Here", "https://people.example/in/anna.meier.msc", ""),
        ("Here", "https://code.example/a/b/blob/main/gradlew.bat", ""),
        ("Here", "https://search.example/?q=svchost.exe", ""),
        ("Here", "https://oss.example/invoice.pdf.vbs", UNANNOUNCED),
        ("Here", "https://oss.example/invoice.bat", UNANNOUNCED),
        ("Here", "https://oss.example/get.php?f=invoice.exe", UNANNOUNCED),
        ("mail.lakeside.example", "http://203.0.113.9/", "misleading_link own_link"),
        ("Sign in", "https://mail.lakes1de.example/", "lookalike"),
        ("下载发票", "https://oss.example/%E5%8F%91.EXE?a=1", "program_link unannounced_program"),
        ("下载安装包", "https://oss.example/a.msi", "program_link"),
        ("下载发票", "https://oss.example/a.exe/b.pdf", ""),
    ],
)
def test_links(judge, text, target, found):
    assert names(judge, html=f'<p>{NOTE}</p><a href="{target}">{text}</a>') == found


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("解压密码：8899", True),
        ("密碼是 abc123，请查收", True),
        ("The password for the archive is Inv2027.", True),
        ('Password: "invoice"', True),
        ("パスワード：k7x9", True),
        ("Password - 4455", True),
        ("The archive password is invoice", True),
        ("The archive password is invoice\nThanks", True),
        ("Password for the archive 4455", True),
        ("解压密码 abcd", True),
        ("Use 4455 to open the file", True),
        ("The meeting minutes are attached. Password: 4455", True),
        (f"{ZOOM}\nPassword: 4455", True),
        ("Meeting ID: 812 3456\nThe zip's password is 4455", True),
        ("Meeting ID: 812 3456\nPassword for the archive 4455", True),
        ("会议号：812 345\n解压密码：8899", True),
        (ZOOM, False),
        ("腾讯会议：812-345-678\n会议密码：2468", False),
        ("Meeting password: k7x9", False),
        ("Guest Wi-Fi: Lakeside, password: visit2027", False),
        ("The password is unchanged.", False),
        ("The password is the same as last time.", False),
        ("Password - see my text", False),
        ("Ask me for the password for invoice 2291", False),
        ("密码为身份证后六位", False),
        ("密码为身份证后6位，2027年起启用", False),
        ("The password is sent separately by SMS.", False),
        ("Password: your date of birth", False),
    ],
)
def test_an_encrypted_archive_counts_only_with_its_password(judge, text, given):
    locked = {"a.zip": files.zipped({"a.docx": b"a"}, "secret")}
    assert names(judge, text=text, files=locked) == "password" * given


def test_a_code_in_a_signature_or_with_its_reason_in_the_subject(judge):
    card = {"card.png": files.qr("https://u.wechat.com/abc")}
    assert names(judge, html='好的，收到。<img src="cid:card.png">', inline=card) == "qr_link"
    subject = "Your ticket for the concert on Friday night, show it at the door"
    ticket = {"a.png": files.qr("https://tickets.example/1")}
    raw = files.mail("a@shop.example", subject, text="Enjoy", files=ticket)
    assert [s.name for s in judge.one(Message("mail", "test", raw)).outcome().signals] == [
        "qr_link"
    ]


@pytest.mark.parametrize(
    ("name", "data", "action"),
    [
        ("app.js", b"var a = 1", "pass"),
        ("bundle.js.gz", gzip.compress(b"var a = 1"), "pass"),
        ("jquery.min.js", b"new ActiveXObject('Microsoft.XMLHTTP')", "pass"),
        ("orderForm.js", b"import a from 'b'", "pass"),
        ("deploy.ps1", b"Get-Date", "pass"),
        ("a.epub", files.zipped({"mimetype": b"", "a.xhtml": b"", "kobo.js": b""}), "pass"),
        ("details.js", b"this[a](b)", "tag"),
        ("a.zip", files.zipped({"details.js": b"", "a.txt": b""}), "tag"),
        ("a.zip", files.zipped({"mimetype": b"", "details.js": b""}), "tag"),
        ("app.js", b"new ActiveXObject('WScript.Shell')", "quarantine"),
        ("請求書_202611.js", b"this[a](b)", "quarantine"),
        ("a.zip", files.zipped({"details.js": b"", "a.exe": b""}), "quarantine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_script_is_held_only_if_it_is_plainly_a_program(judge, name, data, action):
    assert judged(judge, files={name: data}).decision.action == action


def bounce(sender, author, program, fields=""):
    head = (
        f"From: {sender}\n{fields}Content-Type: multipart/mixed; boundary=b\n\n--b\n\n{NOTE}\n--b\n"
    )
    sent = files.mail(author, "Note", text=NOTE, files={"setup.exe": program})
    return f"{head}Content-Type: message/rfc822\n\n".encode() + sent + b"\n--b--\n"


@pytest.mark.parametrize(
    ("sender", "author", "action"),
    [
        ("MAILER-DAEMON@shop.example", "li@lakeside.example", "tag"),
        ("MAILER-DAEMON@shop.example", "li@unlisted.example", "tag"),
        ("MAILER-DAEMON@ningbo-hardware.example", "li@lakeside.example", "tag"),
        ("MAILER-DAEMON@shop.example", "x@evil.example", "quarantine"),
        ("a@shop.example", "li@lakeside.example", "quarantine"),
    ],
)
def test_a_bounce_of_a_program_in_our_name_is_tagged(judge, sender, author, action):
    raw = bounce(sender, author, files.program(), "In-Reply-To: <sent@lakeside.example>\n")
    message = Message("mail", "test", raw, recipients=("li@unlisted.example",))
    assert judge.one(message).outcome().decision.action == action


def test_images_and_codes(judge):
    code, ticket = files.qr("https://claim.example/a"), files.qr("TICKET 8841")
    assert names(judge, html='<img src="https://cdn.example/a.png">') == "image_only"
    assert names(judge, text="请查收", files={"a.png": code}) == "qr_only"
    assert names(judge, text="请查收", files={"a.docx": files.docx("", code)}) == "qr_only"
    assert names(judge, files={"a.png": code}) == "qr_link"
    assert names(judge, files={"a.png": ticket}) == ""
    assert names(judge, text="", files={"a.pdf": files.scan()}) == ""


@pytest.mark.parametrize("build", [files.docx, files.xlsx, files.pptx, files.pdf])
def test_an_advert_in_a_file_is_tagged_whatever_the_cover_note(judge, build):
    for note in ("", NOTE * 20):
        assert (
            judged(judge, text=note, files={"a": build(SPAM[0] + SPAM[2])}).decision.action == "tag"
        )
        assert judged(judge, text=note, files={"a": build(NOTE)}).decision.action == "pass"


@pytest.mark.parametrize(
    ("fields", "passed", "failed"),
    [
        (
            ["MX 1; DKIM=Pass (good) header.i=@a.b.com;\r\n spf=pass smtp.mailfrom=x@c.com"],
            {"b.com", "c.com"},
            False,
        ),
        (['mx; spf=none smtp.mailfrom="a; dkim=pass header.d=b.com "@evil.com'], set(), False),
        (["mx; spf=none (helo (a; dkim=pass header.d=b.com) ; dmarc=fail)"], set(), False),
        (["mx; dkim=none", "mx; dkim=pass header.d=b.com"], set(), False),
        (["mx; dmarc=pass header.from=b.com", "mx; dmarc=fail"], {"b.com"}, True),
        (["mx.evil.com; dmarc=pass header.from=b.com", "", ";", "(mx; dmarc=fail"], set(), False),
    ],
)
def test_authentication_results(fields, passed, failed):
    checks = authentication([field.encode() for field in fields], ["mx"])
    assert (checks.passed, checks.dmarc_failed) == (passed, failed)


def test_the_written_attacks_on_a_new_site(tmp_path):
    judge = judging.site(str(tmp_path))
    actions = [(case.label, judging.action_for(judge, case)) for case in cases.load()]
    # One honest vendor sends a program.
    assert actions.count(("ham", "quarantine")) == 1
    assert actions.count(("ham", "tag")) <= 6
    assert actions.count(("spam", "pass")) <= 10
