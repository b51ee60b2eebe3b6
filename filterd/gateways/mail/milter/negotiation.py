"""What we ask of the mail server when it connects (SMFIC_OPTNEG in Sendmail's mfdef.h). No I/O.

We waive every reply that we can, so that the server sends a whole mail without waiting. A server
that will not let us edit a mail raises `ProtocolError`.
"""

import struct
from functools import lru_cache
from typing import NamedTuple

from filterd.errors import ProtocolError

OFFER = struct.Struct("!III")
"""The version, the actions that a milter may take, and the steps that it may skip."""

_VERSION = 6
_ACTIONS = 0x01 | 0x08 | 0x10  # Add headers, remove recipients, change headers.
_CHOOSE_MACROS = 0x100
# The macros that we want at each step: connect, HELO, MAIL, RCPT, DATA, end of mail and end of
# header. "-" names none. An empty list would bring the default macros, and Postfix looks up an
# address for some of those.
_MACRO_NAMES = (b"j", b"-", b"{auth_authen}", b"-", b"-", b"i", b"-")
_MACRO_LISTS = b"".join(b"%s%s\0" % (step.to_bytes(4), n) for step, n in enumerate(_MACRO_NAMES))
_SKIPPED_STEPS = 0x40 | 0x100 | 0x200  # End of header, unknown commands, DATA.
_LEADING_SPACE = 0x100000
_NO_REPLY = {
    b"L": 0x80,  # Header field
    b"C": 0x1000,  # Connect
    b"H": 0x2000,  # HELO
    b"M": 0x4000,  # MAIL
    b"R": 0x8000,  # RCPT
    b"T": 0x10000,  # DATA
    b"U": 0x20000,  # Unknown command
    b"N": 0x40000,  # End of header
    b"B": 0x80000,  # Body
}
_STEPS = _SKIPPED_STEPS | _LEADING_SPACE | sum(_NO_REPLY.values())


class Terms(NamedTuple):
    reply: bytes
    """The data of our answer to the offer."""
    answered: bytes
    """The commands to which the server still expects a reply."""
    strips_space: bool
    """Whether it drops the space after each field's colon, and adds one in our fields."""


@lru_cache(maxsize=4)
def agree(offer: bytes, answers_recipients: bool) -> Terms:
    if len(offer) < OFFER.size:
        raise ProtocolError("the milter negotiation is cut short")
    version, actions, steps = OFFER.unpack(offer)
    if version < 2 or actions & _ACTIONS != _ACTIONS:
        raise ProtocolError("the mail server does not let a milter edit headers and recipients")
    steps &= _STEPS & ~_NO_REPLY[b"R"] if answers_recipients else _STEPS
    actions &= _ACTIONS | _CHOOSE_MACROS
    macros = _MACRO_LISTS if actions & _CHOOSE_MACROS else b""
    return Terms(
        OFFER.pack(min(version, _VERSION), actions, steps) + macros,
        b"".join(command for command, bit in _NO_REPLY.items() if not steps & bit),
        not steps & _LEADING_SPACE,
    )
