"""Living with a site's own Postfix settings: its milters, access tables and header checks."""

import re
import shutil
import smtplib
import subprocess

import pytest

from tests.harness import free_port, program, until
from tests.mail.doors import Door
from tests.mail.samples import HAM, HELD
from tests.peers.postfix import Postfix, install, plugin, settle
from tests.peers.smtp import Sink

CHECKS = """header_checks = regexp:{ {/^Subject:/ PREPEND X-Checked: yes} }
  regexp:{ {/^X-Team: (.*)$$/ BCC $$1@mx.test} }
"""
TABLES = """
smtpd_restriction_classes = staff
staff = check_recipient_access
  inline:{ {left@mx.test = REDIRECT heir@mx.test}, {boss@mx.test = BCC archive@mx.test} }
smtpd_sender_restrictions = inline:{ client.test=OK, {old.test = REDIRECT audit@mx.test},
  friend@old.test=DUNNO, {odd.test = PREPEND X-Odd: yes} }
  check_sender_access inline:{ {client.test = REDIRECT wrong@mx.test} }
smtpd_recipient_restrictions = staff, permit,
  check_recipient_access inline:{ {to@mx.test = REDIRECT wrong@mx.test} }
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory, taught):
    folder = tmp_path_factory.mktemp("installed")
    shutil.copytree(taught, folder / "state")
    # Another milter, which is down, and which the site can do without.
    other = f"smtpd_milters = inet:127.0.0.1:{free_port()}\nmilter_default_action = accept\n"
    with Door("milter", folder, main=CHECKS + TABLES + other, installed=True) as door:
        yield door


def delivered(door, sender, to, mail):
    """The recipients and the copies of a mail, which is released if it is held."""
    before = len(door.site.events("message"))
    with smtplib.SMTP("127.0.0.1", door.postfix.port, "client.test") as client:
        client.sendmail(sender, [to], mail)
    [line] = until(lambda: door.site.events("message")[before:])
    if line["fate"] == "held":
        door.site.run("quarantine", "release", "--no-teach", line["id"])
    [copy] = door.arrived(1)
    return sorted(copy.recipients), copy.raw.count(b"X-Checked:"), copy.raw.count(b"X-Odd:")


@pytest.mark.parametrize(
    ("sender", "to", "field", "recipients"),
    [
        ("a@client.test", "left@mx.test", b"", ["heir@mx.test"]),
        ("a@client.test", "boss@mx.test", b"", ["archive@mx.test", "boss@mx.test"]),
        ("a@old.test", "to@mx.test", b"", ["audit@mx.test"]),
        ("friend@old.test", "to@mx.test", b"", ["to@mx.test"]),
        ("a@odd.test", "to@mx.test", b"X-Team: sales\r\n", ["sales@mx.test", "to@mx.test"]),
    ],
)
def test_a_release_goes_where_the_mail_would_have_gone(installed, sender, to, field, recipients):
    expected = recipients, 1, sender == "a@odd.test"
    for mail in (HAM, HELD):
        assert delivered(installed, sender, to, field + mail) == expected
    assert not re.search("filterd/smtpd.*: warning", installed.postfix.log())


def test_the_tables_leave_what_else_comes_back_in_alone(installed):
    with smtplib.SMTP("127.0.0.1", installed.postfix.relay_port, "filterd-0.test") as digest:
        digest.sendmail("postmaster@old.test", ["to@mx.test"], HAM)
    assert installed.arrived(1)[0].recipients == ["to@mx.test"]


def test_mail_waits_for_our_milter_and_not_for_the_sites_other(installed):
    installed.through(HAM)
    installed.site.stop()
    try:
        assert installed.send(HAM).startswith("451")
    finally:
        installed.site.start()


def test_a_release_passes_the_sites_content_filter(started, sink):
    with Sink() as scanner:
        main = f"content_filter = smtp:[127.0.0.1]:{scanner.port}\n"
        with Postfix("milter", sink.port, main, installed=True) as postfix:
            site = started(**postfix.settings)
            with smtplib.SMTP("127.0.0.1", postfix.port, "client.test") as client:
                client.sendmail("", ["to@mx.test"], HELD)
            [line] = until(lambda: site.events("message"))
            site.run("quarantine", "release", "--no-teach", line["id"])
            until(lambda: scanner.mails or sink.mails)
    assert not sink.mails


@pytest.mark.parametrize("mode", ["before-queue", "after-queue"])
def test_header_checks_run_once_with_the_proxy(tmp_path, taught, mode):
    shutil.copytree(taught, tmp_path / "state")
    with Door(mode, tmp_path, main=CHECKS) as door:
        for mail in (HAM, HELD):
            assert delivered(door, "a@client.test", "to@mx.test", mail) == (["to@mx.test"], 1, 0)


@pytest.fixture
def config(tmp_path):
    """Gives a folder these settings, runs the installer, and gives what postconf then shows."""

    def run(main, master="smtp inet n - n - - smtpd"):
        for name, text in (("main.cf", main), ("master.cf", master)):
            with (tmp_path / name).open("a") as file:
                file.write(text)
        settle(tmp_path)
        install(tmp_path)
        postconf = [program("postconf", "postfix"), "-c", tmp_path]
        return "".join(subprocess.check_output([*postconf, o], text=True) for o in ("-n", "-Px"))

    return run


def test_installing_again_changes_only_what_the_site_has_changed(config):
    first = config(CHECKS + TABLES)
    assert plugin("postfix/milter.main.cf", {}).splitlines()[-1] in first
    assert "milter_default_action" not in first and config("", "") == first


def test_an_upgrade_gives_our_milter_its_own_default_and_keeps_the_order(config):
    others = "{ inet:a:1, command_timeout=9s }", "$more"
    shown = config(f"more = inet:b:2\nsmtpd_milters = {others[0]} unix:filterd/milter,$more\n")
    ours = "{ unix:filterd/milter, default_action=tempfail }"
    assert f"smtpd_milters = {others[0]}, {ours}, {others[1]}\n" in shown


def test_another_filters_way_back_in_is_left_as_it_is(config):
    assert "10025" not in config(CHECKS + TABLES, "localhost:10025 inet n - n - - smtpd\n")
