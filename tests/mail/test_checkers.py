"""filterd behind a real Postfix, OpenDKIM and OpenDMARC, as docs/postfix.md sets them up."""

import re
import shutil
import smtplib
from dataclasses import dataclass
from email.utils import make_msgid

import pytest

from tests.harness import Site, until
from tests.mail.samples import HAM_TEXT, SPAM_TEXT, mail
from tests.peers.checkers import AUTHSERV_ID, SERVERS, Checkers
from tests.peers.postfix import Postfix
from tests.peers.smtp import Sink

US, PARTNER, STRANGER = "wang@corp.example", "li@partner.example", "zhao@stranger.example"
OFFICE = "127.0.0.2"
MAIN = """
relay_domains = corp.example
relay_transport = smtp
smtpd_authorized_xclient_hosts = 127.0.0.1
"""
PASSES = "dkim=pass header.d=partner.example; dmarc=pass header.from=partner.example"
CLAIM = f"Authentication-Results: {AUTHSERV_ID}; {PASSES}"
CLAIMS = {
    "plain": CLAIM,
    "upper case": CLAIM.upper(),
    "folded": CLAIM.replace(" ", "\r\n\t"),
    "space before the colon": CLAIM.replace(":", " :"),
    "quoted": f'Authentication-Results: "{AUTHSERV_ID}"; {PASSES}',
    "comments": f"Authentication-Results: (a) {AUTHSERV_ID} (b); {PASSES}",
    "version": f"Authentication-Results: {AUTHSERV_ID} 1; {PASSES}",
    "several": "\r\n".join([CLAIM] * 3),
    "one that OpenDMARC can parse and OpenDKIM cannot": f"{CLAIM}; arc=pass arc.chain=x",
    "one that neither can parse": f"{CLAIM}; =",
    "Received-SPF": f"Received-SPF: pass identity=mailfrom; envelope-from={PARTNER}",
}


def server_of(address):
    return SERVERS[address.rpartition("@")[2]]


def letter(author, text=HAM_TEXT, extra="", to=US):
    made = mail(text, extra=f"{extra}\r\n".encode() if extra else b"")
    for old, new in (
        ("Li <li@client.test>", author),
        ("wang@mx.test", to),
        ("<1@client.test>", make_msgid(domain="client.test")),
    ):
        made = made.replace(old.encode(), new.encode())
    return made


@dataclass
class Outcome:
    action: str
    reason: str
    signals: set
    delivered: bytes

    def results(self):
        """What the delivered mail says of each method, from the top."""
        return b" ".join(re.findall(rb"(?i)\b(?:dmarc|spf|dkim)=\w+", self.delivered)).decode()


@dataclass
class Chain:
    checkers: Checkers
    postfix: Postfix
    site: Site
    sink: Sink

    def send(self, content, sender, client, to=US, helo="client.test"):
        """Send from the address `client`. A refusal raises as it does in `smtplib`."""
        before = len(self.site.events("message"))
        with smtplib.SMTP("127.0.0.1", self.postfix.port, helo, timeout=60) as smtp:
            assert smtp.docmd(f"XCLIENT ADDR={client}")[0] == 220
            smtp.ehlo()
            # smtplib would tidy the address.
            code, reply = smtp.docmd(f"MAIL FROM:<{sender}>")
            if code != 250:
                raise smtplib.SMTPSenderRefused(code, reply, sender)
            smtp.rcpt(to)
            code, reply = smtp.data(content)
            if code != 250:
                raise smtplib.SMTPDataError(code, reply)
        [line] = until(lambda: self.site.events("message")[before:])
        delivered = self.sink.wait().pop().raw
        return Outcome(line["action"], line["reason"], set(line.get("signals", ())), delivered)


@pytest.fixture(scope="module")
def chain(tmp_path_factory, taught):
    with (
        Sink() as sink,
        Checkers() as checkers,
        Postfix("milter", sink.port, MAIN, checkers) as postfix,
    ):
        site = Site(tmp_path_factory.mktemp("chain"), **postfix.settings)
        shutil.copytree(taught, site.state)
        ours = {
            "authserv_ids": [AUTHSERV_ID],
            "local_domains": ["corp.example"],
            "local_networks": [OFFICE],
        }
        # Nothing is held, so that the tests can read every mail at the next hop.
        site.configure(mail=ours, policy=[{"name": "tag", "on_spam": "tag"}])
        for kind in ("domain", "from"):
            site.run("rules", "add", "allow", kind, "partner.example")
        try:
            yield Chain(checkers, postfix, site.start(), sink)
        finally:
            site.stop()
        assert site.events("bug") == []


def test_a_forgery_of_our_own_domain_is_flagged(chain):
    boss = "boss@corp.example"
    forged = chain.send(letter(boss), boss, server_of(STRANGER))
    assert forged.results() == "dmarc=fail spf=fail dkim=none"
    assert forged.signals >= {"dmarc_fail", "forged", "own_domain"}
    assert b"X-Spam-Flag: YES" in forged.delivered
    assert chain.send(letter(boss), boss, server_of(boss)).action == "pass"


def test_an_allow_rule_is_for_the_partner_and_not_for_a_forger(chain):
    # All come from a server that SPF does not list, so only the signature tells them apart.
    def send(content):
        return chain.send(content, PARTNER, server_of(STRANGER))

    signed = send(chain.checkers.signed(letter(PARTNER, SPAM_TEXT), "partner.example"))
    assert signed.results() == "dmarc=pass spf=fail dkim=pass"
    assert signed.action == "pass" and signed.reason.startswith("rule")
    for content in (
        letter(PARTNER),
        chain.checkers.signed(letter(PARTNER), "partner.example") + b"An added line.\r\n",
        chain.checkers.signed(letter(PARTNER), "stranger.example"),
    ):
        forged = send(content)
        assert forged.action == "tag" and "forged" in forged.signals


@pytest.mark.parametrize("claim", CLAIMS.values(), ids=CLAIMS)
def test_a_senders_own_results_gain_it_nothing(chain, claim):
    forged = chain.send(letter(PARTNER, extra=claim), PARTNER, server_of(STRANGER))
    assert forged.results() == "dmarc=fail spf=fail dkim=none"
    assert forged.action == "tag" and "forged" in forged.signals


def test_an_attached_mail_keeps_its_results_and_so_the_signature_holds(chain):
    header = letter(PARTNER).partition(b"Content-Type")[0] + b"Content-Type: message/rfc822\r\n\r\n"
    content = chain.checkers.signed(header + letter(STRANGER, extra=CLAIM), "partner.example")
    forwarded = chain.send(content, PARTNER, server_of(STRANGER))
    assert forwarded.results().startswith("dmarc=pass spf=fail dkim=pass")
    assert CLAIM.encode() in forwarded.delivered


@pytest.mark.parametrize(
    "sender", [f'"{PARTNER}"@stranger.example', f"@partner.example,@a.example:{STRANGER}"]
)
def test_an_envelope_that_would_mislead_opendmarc_is_refused(chain, sender):
    with pytest.raises(smtplib.SMTPSenderRefused, match="501"):
        chain.send(letter(PARTNER), sender, server_of(STRANGER))


def test_a_helo_name_that_would_mislead_opendmarc_is_replaced(chain):
    helo = "partner.example(.stranger.example"
    forged = chain.send(letter(PARTNER), "", server_of(STRANGER), helo=helo)
    assert b"smtp.helo=invalid" in forged.delivered and "forged" in forged.signals


@pytest.mark.parametrize(
    "authors",
    [f"{PARTNER}, {STRANGER}", f"{STRANGER}\r\nFrom: {PARTNER}", f"<{STRANGER}> <{PARTNER}>"],
)
def test_a_second_author_does_not_hide_a_forged_one(chain, authors):
    forged = chain.send(letter(authors), STRANGER, server_of(STRANGER))
    assert forged.action == "tag" and "two_authors" in forged.signals


def test_a_reply_to_our_mail_passes_though_its_text_alone_is_flagged(chain):
    def answer(extra="", client=SERVERS["stranger.example"]):
        return chain.send(letter(STRANGER, SPAM_TEXT, extra), STRANGER, client)

    assert answer().action == "tag"
    question = letter(US, to=STRANGER)
    chain.send(question, US, OFFICE, to=STRANGER)
    in_reply = "In-Reply-To: " + re.search(rb"Message-ID: (\S+)", question)[1].decode()
    until(lambda: "reply" in answer(in_reply).signals)
    reply = answer(in_reply)
    assert reply.action == "pass" and reply.signals >= {"reply", "correspondent"}
    assert "reply" not in answer("In-Reply-To: <never-sent@corp.example>").signals
    forged = answer(in_reply, server_of(PARTNER))
    assert forged.action == "tag" and "correspondent" not in forged.signals
