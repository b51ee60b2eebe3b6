"""What a running process offers its gateways and pages."""

from dataclasses import dataclass

from filterd.config import Settings
from filterd.follow import Follower
from filterd.screen import Screen
from filterd.store import Store


@dataclass(frozen=True)
class Services:
    store: Store
    follower: Follower
    screen: Screen

    @property
    def settings(self) -> Settings:
        """A reload replaces these, so read them when needed and do not keep them."""
        return self.follower.judge.settings
