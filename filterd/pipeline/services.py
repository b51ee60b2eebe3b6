"""What a running process offers its gateways and pages."""

import hmac
import time
from pathlib import Path

from filterd import state
from filterd.config import Settings
from filterd.learning import learn
from filterd.message import Channel, Example, Label
from filterd.pipeline.live import LiveJudge
from filterd.pipeline.rates import Rates
from filterd.pipeline.screen import Screen
from filterd.store import Store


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
        self.live.configure(settings)
        self.token = token

    def teach(self, channel: Channel, content: bytes | str, label: Label) -> learn.Taught:
        """Blocks until the example is stored, and this process scores by it."""
        example = Example(self.live.judge.read(content), label, time.time())
        taught = learn.teach(self.store, channel, [example])
        self.live.refresh()
        return taught

    def forget(self, channel: Channel, content: bytes | str) -> int:
        forgotten = learn.forget(self.store, channel, [self.live.judge.read(content)])
        self.live.refresh()
        return forgotten

    def is_token(self, candidate: str) -> bool:
        return bool(self.token) and hmac.compare_digest(
            candidate.encode(errors="replace"), self.token.encode()
        )


def _token(settings: Settings) -> str:
    if not settings.http:
        return ""
    return settings.http.token or state.token(Path(settings.state))
