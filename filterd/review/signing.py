"""Signed, expiring tickets, which any node can check without keeping a record of them.

A ticket that is altered or made for another purpose reads as `None`.
"""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode


def _text(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def signature(key: bytes, purpose: str, text: str) -> str:
    signed = f"{purpose}\0{text}".encode(errors="replace")
    return _text(hmac.digest(key, signed, "sha256")[:24])


def issue(key: bytes, purpose: str, holder: str, seconds: float) -> str:
    claim = f"{_text(holder.encode())}.{int(time.time() + seconds)}"
    return f"{claim}.{signature(key, purpose, claim)}"


def holder(key: bytes, purpose: str, ticket: str) -> tuple[str, bool] | None:
    """Whose it is, and whether it has expired."""
    claim, _, candidate = ticket.rpartition(".")
    if not (candidate.isascii() and hmac.compare_digest(signature(key, purpose, claim), candidate)):
        return None
    name, _, expiry = claim.partition(".")
    return urlsafe_b64decode(f"{name}==").decode(), time.time() >= int(expiry)
