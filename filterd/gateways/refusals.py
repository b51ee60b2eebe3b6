"""Why the proxy and the milter turn a mail away, as SMTP replies with RFC 3463 codes."""

from filterd import metrics
from filterd.log import log

MAX_RECIPIENTS = 10_000

SPAM = "550 5.7.1 Message refused as spam"
CANNOT_HOLD = "451 4.3.0 The spam filter's storage is unavailable, try again later"
TOO_BIG = "552 5.3.4 Message is larger than the spam filter's limit"
TOO_MANY_RECIPIENTS = "452 4.5.3 Too many recipients"
LOOP = "451 4.4.6 Routing loop: mail.relay leads back to filterd, and must be an unfiltered port"


def unmarkable(cause: Exception) -> str:
    return f"552 5.3.4 {cause}"


def refused(gateway: str, cause: str, sender: str = "") -> str:
    """Log and count a refusal that is no verdict, and so has no line from the screen."""
    log.warning("refused", gateway=gateway, cause=cause, sender=sender)
    metrics.count_error("refused_message")
    return cause
