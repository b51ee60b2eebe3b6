"""Signed, expiring tickets, which any node can check without keeping a record of them.

A ticket that is altered, expired or made for another purpose reads as `None`.
"""

import hmac
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode


def _text(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def signature(key: bytes, purpose: str, text: str) -> str:
    signed = f"{purpose}\0{text}".encode(errors="replace")
    return _text(hmac.digest(key, signed, "sha256")[:24])


def is_signed(key: bytes, purpose: str, text: str, candidate: str) -> bool:
    return candidate.isascii() and hmac.compare_digest(signature(key, purpose, text), candidate)


def issue(key: bytes, purpose: str, holder: str, seconds: float) -> str:
    claim = f"{_text(holder.encode())}.{int(time.time() + seconds)}"
    return f"{claim}.{signature(key, purpose, claim)}"


def holder(key: bytes, purpose: str, ticket: str) -> str | None:
    claim, _, candidate = ticket.rpartition(".")
    if not is_signed(key, purpose, claim, candidate):
        return None
    name, _, expiry = claim.partition(".")
    return urlsafe_b64decode(f"{name}==").decode() if time.time() < int(expiry) else None
