"""A store of each released format opens whole.

Each fixture is a gzipped `filterd backup`, named for its last migration. It has the samples and two
mails as examples, a rule, a mail held for one recipient and released to another, a tagged mail and
a held SMS of two parts.
"""

import gzip
import tomllib
from pathlib import Path

import msgspec
import pytest

from filterd import config
from filterd.store import Store, migrations
from filterd.store.filters import Filter
from tests.peers.smtp import Sink
from tests.samples import HAM, SPAM, held_mail

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.db.gz"))


def test_the_present_format_has_a_fixture():
    assert max(migrations.steps()).startswith(FIXTURES[-1].name.partition(".")[0])


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_it_opens_whole(site, engine, fixture):
    with Sink() as sink:
        one = site(**engine, mail={"relay": sink.address}, classifier={"starter": False})
        one.state.mkdir(mode=0o700)
        (one.state / "filterd.db").write_bytes(gzip.decompress(fixture.read_bytes()))
        if engine:
            one.run("move")
        store = Store(config.load(one.config))

        def taught(channel):
            return {e.document.text: e.label for e in store.examples.history(channel).examples}

        assert taught("sms") == dict.fromkeys(HAM, "ham") | dict.fromkeys(SPAM, "spam")
        assert taught("mail") == {HAM[0]: "ham", SPAM[0]: "spam"}
        assert one.lines("check", "--json", SPAM[0])[0]["action"] == "tag"
        assert [rule["pattern"] for rule in one.lines("rules", "list", "--json")] == ["1069"]
        assert [entry["subject"] for entry in one.held("--tagged")] == ["发票"]
        assert len(one.lines("quarantine", "history", "--json")) == 2
        sms, mail = one.held()
        assert sms["text"] == SPAM[1] * 4
        assert (sms["direction"], sms["account"], sms["cause"]) == ("out", "esme", "rule")
        assert (mail["direction"], mail["account"], mail["cause"]) == ("in", "", "gtube")
        assert "@" in mail["author"]
        assert mail["id"] in store.queue.ids(
            Filter(search=mail["author"].split("<")[-1].strip(">"))
        )
        [verdict] = one.lines("check", "--json", "--sender", "10690000", HAM[0])
        assert (verdict["action"], verdict["reason"]) == ("quarantine", "rule 1: block prefix 1069")
        assert one.run("rules", "add", "allow", "prefix", "1069").stdout.split()[:2] == [
            "1",
            "allow",
        ]
        one.run("quarantine", "release", mail["id"])
        assert [(sent.recipients, sent.raw) for sent in sink.mails] == [
            (["b@example.org"], held_mail())
        ]


def test_a_settings_file_with_every_released_key_means_the_same():
    file = FIXTURES[0].with_name("0.1.0.toml")
    loaded = msgspec.json.decode(msgspec.json.encode(config.load(file)))
    for name, table in tomllib.loads(file.read_text()).items():
        assert (
            table.items() <= loaded[name].items()
            if isinstance(table, dict)
            else table == loaded[name]
        )
