"""The policy for each recipient: the first `[[policy]]` that covers them, over their channel's."""

from msgspec import Struct
from msgspec.structs import replace

from filterd.config import ChannelSettings, PolicySettings, Settings, SmsSettings
from filterd.message import CHANNELS, DIRECTIONS, Channel, Direction
from filterd.policy.costs import Thresholds
from filterd.policy.scope import Envelope, Scoped


class Policy(Struct, frozen=True):
    name: str
    """Empty where no `[[policy]]` applies."""
    settings: ChannelSettings
    thresholds: Thresholds
    reviews: bool = False
    """Whether a text that matches no template is held."""
    refuses_binary: bool = False
    notes_opt_outs: bool = False


_ByTraffic = dict[tuple[Channel, Direction], Policy]


class Policies:
    def __init__(self, settings: Settings) -> None:
        self._defaults = _resolved(settings, PolicySettings())
        listed = [(table, _resolved(settings, table)) for table in settings.policy]
        self._listed = Scoped(listed) if listed else None
        every = [*self._defaults.values(), *(p for _, found in listed for p in found.values())]
        self.highest_tag = max(policy.thresholds.tag for policy in every)
        """A message that scores more is flagged under every policy that flags."""
        self.any_observes = any(policy.settings.observe for policy in every)

    def of(self, envelope: Envelope, recipient: str) -> Policy:
        found = self._defaults
        if self._listed:
            found = next(self._listed.covering(envelope, recipient), found)
        return found[envelope.channel, envelope.direction]

    def observe(self, envelope: Envelope) -> bool:
        """Whether nothing may be done to this message, for any of its recipients."""
        return all(self.of(envelope, to).settings.observe for to in envelope.recipients)


def _resolved(settings: Settings, table: PolicySettings) -> _ByTraffic:
    policies: _ByTraffic = {}
    for channel in filter(table.can_cover, CHANNELS):
        for direction in DIRECTIONS:
            own = table.over(settings.channel(channel))
            if (channel, direction) == ("mail", "out") and not table.screens_outbound:
                own = replace(own, on_spam="pass")
            policy = Policy(table.name, own, Thresholds.of(own))
            if isinstance(own, SmsSettings):
                reviews = own.review and direction == "out"
                policy = replace(
                    policy,
                    reviews=reviews,
                    # Some handsets show a binary message as text, which is a way round review.
                    refuses_binary=reviews or own.on_binary == "reject",
                    notes_opt_outs=own.opt_outs and direction == "in" and not own.observe,
                )
            policies[channel, direction] = policy
    return policies
