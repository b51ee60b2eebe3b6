"""The one SMTP client of `mail.relay`, for the proxy, releases and digests (RFC 5321).

A next hop that is down, slow or garbled gives a temporary `Reply` that names the cause, never an
exception. Its own words may quote the mail, so they go to the proxy's client and nowhere else.
"""

from filterd.relay.connection import Pool, is_own_name, own_name
from filterd.relay.delivery import Delivery, send
from filterd.relay.wire import Reply, envelope_text

__all__ = ["Delivery", "Pool", "Reply", "envelope_text", "is_own_name", "own_name", "send"]
