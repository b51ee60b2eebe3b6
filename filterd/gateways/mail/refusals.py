"""Why the mail gateways turn a mail away, as SMTP replies with RFC 3463 codes."""

import re
from collections.abc import Sequence

from filterd import metrics, relay
from filterd.config import MailSettings
from filterd.log import log
from filterd.message import Message
from filterd.policy.outcome import Outcome

MAX_RECIPIENTS = 10_000
MAX_ADDRESS_BYTES = 2000
"""RFC 5321 4.5.3.1.3 asks for 256. PostgreSQL cannot index much more than this."""
MAX_HEADER_BYTES = 2 * 2**20
MAX_FOREIGN_MARKS = 1000
"""The most X-Spam-* fields in a mail. Postfix rereads its queue file to remove each."""

CANNOT_HOLD = "451 4.3.0 The spam filter's storage is unavailable, try again later"
NO_ROOM = "452 4.3.1 The spam filter has too much mail in flight, try again later"
TOO_BIG = "552 5.3.4 Message is larger than the spam filter's limit"
HEADER_TOO_BIG = f"552 5.3.4 The header is larger than {MAX_HEADER_BYTES} bytes"
TOO_MANY_MARKS = f"552 5.3.4 The header has more than {MAX_FOREIGN_MARKS} X-Spam fields"
TOO_MANY_RECIPIENTS = "452 4.5.3 Too many recipients"
ADDRESS_TOO_LONG = f"553 5.1.3 An address is longer than {MAX_ADDRESS_BYTES} bytes"
LOOP = "451 4.4.6 Routing loop: mail.relay leads back to filterd, and must be an unfiltered port"
CANNOT_SPARE = "451 4.4.0 The spam filter's next hop is unavailable, try again later"
TOO_FAST = "451 4.7.1 Too many messages, try again later"
NOT_TO_BE_SENT_TO = "550 5.7.1 Mail to this recipient is not allowed"

_NAMED = 3


async def stopped(settings: MailSettings, message: Message, outcome: Outcome) -> str:
    """The reply to a mail that is rejected or deferred.

    A rejection covers every recipient, so the mail is first relayed to any who are never refused,
    such as postmaster@.
    """
    if outcome.fate == "deferred":
        return TOO_FAST
    if outcome.spared:
        options = dict(zip(message.recipients, message.recipient_options, strict=True))
        assert isinstance(message.content, bytes)
        envelope = message.sender_options, [options[to] for to in outcome.spared]
        inbound = message.context.direction == "in"
        if await relay.send(
            settings, message.sender, outcome.spared, message.content, *envelope, inbound=inbound
        ):
            return CANNOT_SPARE
    reason, why = outcome.decision.reason, "as spam"
    if reason.cause == "limit":
        why = "by a limit on the number of messages"
    elif reason.cause == "rule" and message.context.direction == "out":
        # The sender is our own user, who can ask the postmaster about that rule.
        why = f"by rule {reason.number}"
    if len(outcome.rejected) < len(set(message.recipients)):
        sent = f"only {_some(outcome.spared)} got it" if outcome.spared else "nobody got it"
        why += f" for {_some(outcome.rejected)}; {sent}"
    return f"550 5.7.1 Message refused {why}"


def _some(recipients: Sequence[str]) -> str:
    named = (re.sub("[^!-~]", "?", recipient[:60]) for recipient in recipients[:_NAMED])
    return ", ".join(named) + " and others" * (len(recipients) > _NAMED)


def too_long(address: str) -> bool:
    return len(address.encode()) > MAX_ADDRESS_BYTES


def refused(gateway: str, cause: str, sender: str = "") -> str:
    """Log and count a refusal that the gateway makes itself. The screen logs its own."""
    log.warning("refused", gateway=gateway, cause=cause, sender=sender)
    metrics.count_error("refused_message")
    return cause
