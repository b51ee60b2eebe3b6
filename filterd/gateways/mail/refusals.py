"""Why the mail gateways turn a mail away, as SMTP replies with RFC 3463 codes."""

from filterd import metrics
from filterd.log import log

MAX_RECIPIENTS = 10_000
MAX_ADDRESS_BYTES = 2000
"""RFC 5321 4.5.3.1.3 asks for 256. PostgreSQL cannot index much more than this."""
MAX_HEADER_BYTES = 2 * 2**20
MAX_FOREIGN_MARKS = 1000
"""Incoming X-Spam-* fields. Postfix reads its queue file again for each one that it removes."""

SPAM = "550 5.7.1 Message refused as spam"
CANNOT_HOLD = "451 4.3.0 The spam filter's storage is unavailable, try again later"
TOO_BIG = "552 5.3.4 Message is larger than the spam filter's limit"
HEADER_TOO_BIG = f"552 5.3.4 The header is larger than {MAX_HEADER_BYTES} bytes"
TOO_MANY_MARKS = f"552 5.3.4 The header has more than {MAX_FOREIGN_MARKS} X-Spam fields"
TOO_MANY_RECIPIENTS = "452 4.5.3 Too many recipients"
ADDRESS_TOO_LONG = f"553 5.1.3 An address is longer than {MAX_ADDRESS_BYTES} bytes"
LOOP = "451 4.4.6 Routing loop: mail.relay leads back to filterd, and must be an unfiltered port"


def too_long(address: str) -> bool:
    return len(address.encode()) > MAX_ADDRESS_BYTES


def refused(gateway: str, cause: str, sender: str = "") -> str:
    """Log and count a refusal that is no verdict, and so has no line from the screen."""
    log.warning("refused", gateway=gateway, cause=cause, sender=sender)
    metrics.count_error("refused_message")
    return cause
