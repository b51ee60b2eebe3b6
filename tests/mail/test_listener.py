"""The check of each new connection, which keeps its settings from one connection to the next."""

from tests.mail.clients import Client
from tests.mail.doors import listen, reload


def test_a_reload_changes_who_may_connect(started):
    def greeting():
        with Client(listen(site, "smtp")) as client:
            return client.file.read(3)

    site = started(smtp={})
    assert greeting() == b"220"
    site.configure(smtp={"allow": ["127.0.0.2"]})
    reload(site)
    assert greeting() == b"421"
