"""What a running process offers its gateways and pages."""

import hmac
from contextlib import suppress
from pathlib import Path

from filterd import state
from filterd.config import Settings
from filterd.errors import UnavailableError
from filterd.learning import learn
from filterd.message import Channel, Example, Label
from filterd.pipeline.live import LiveJudge
from filterd.pipeline.rates import Rates
from filterd.pipeline.screen import Screen
from filterd.store import Store
from filterd.store.audit import Actor, Event
from filterd.tls import upstream_tls


class Services:
    """Made on the running loop."""

    def __init__(self, settings: Settings, rates: Rates) -> None:
        self.store = Store(settings)
        self.live = LiveJudge(settings, self.store)
        self.screen = Screen(self.live, self.store, rates)
        self.token = _token(settings)

    @property
    def settings(self) -> Settings:
        """A reload replaces these, so read them when needed and do not keep them."""
        return self.live.judge.settings

    def configure(self, settings: Settings) -> None:
        """Blocks. If it raises, the old settings stand."""
        token = _token(settings)
        for carrier in settings.carriers().values():
            upstream_tls(carrier)
        self.live.configure(settings)
        self.token = token

    def teach(
        self, actor: Actor, channel: Channel, content: bytes | str, label: Label
    ) -> learn.Taught:
        """Blocks until the example is stored, and this process scores by it."""
        event = Event.new(actor, "teach", label=label)
        example = Example(self.live.judge.read(content), label, event.time)
        taught = learn.teach(self.store, event, channel, [example])
        self.refresh()
        return taught

    def forget(self, actor: Actor, channel: Channel, content: bytes | str) -> int:
        document = self.live.judge.read(content)
        forgotten = learn.forget(self.store, Event.new(actor, "forget"), channel, [document])
        self.refresh()
        return forgotten

    def report(self, user: str, mail: bytes, label: Label | None) -> bool:
        event, document = Event.new(Actor(user), "teach"), self.live.judge.read(mail)
        is_news = learn.report(self.store, event, "mail", document, user, label)
        self.refresh()
        return is_news

    def refresh(self) -> None:
        """Take up a change that is stored. If it cannot be read back, the daemon's watch will."""
        with suppress(UnavailableError):
            self.live.refresh()

    def is_token(self, candidate: str) -> bool:
        return bool(self.token) and hmac.compare_digest(
            candidate.encode(errors="replace"), self.token.encode()
        )


def _token(settings: Settings) -> str:
    if not settings.http:
        return ""
    return settings.http.token or state.token(Path(settings.state))
