"""Undoing a part's Content-Transfer-Encoding (RFC 2045 6), a window at a time.

Nothing here raises. What is labelled base64 and is not comes back as it is.
"""

import binascii
import re
from collections.abc import Iterator
from io import BytesIO
from string import ascii_letters, digits

from filterd.text.bounds import WINDOW, Budget, windows

_ALPHABET = f"{ascii_letters}{digits}+/".encode()
_NOT_ALPHABET = bytes(range(256)).translate(None, _ALPHABET)
_NOT_BASE64 = _NOT_ALPHABET.replace(b"=", b"")
_IN_LINES = _ALPHABET + b"=\n"
_CONTROLS = bytes(range(32)).translate(None, b"\t\n\f\r\x1b")
_BASE64_LINES = re.compile(
    rb"""\s*+(?:
        (?:%(letter)s{40,}+\n|(?!))++ (?:(?:%(letter)s{4}|(?!))*+ (?:%(padded)s|\n))?
        # One short line could be a word, unless it is padded or a footer's rule follows.
        | (?:%(letter)s{4}|(?!))*+ (?:%(padded)s|\n(?=[\n_-]))
    )"""
    % {b"letter": b"[A-Za-z0-9+/]", b"padded": b"[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]="},
    re.VERBOSE,
)
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++\n")


def undo_transfer(body: bytes, encoding: str, budget: Budget) -> list[bytes]:
    """The content of `body`: one run of bytes, or two when plain text follows base64."""
    if encoding == "quoted-printable":
        return [b"".join(_unquote(body))]
    if encoding != "base64":
        return [body]
    data = unbase64(body, budget)
    if not _has_strays(body):
        return [data]
    # RFC 2045 6.8 has clients skip stray characters, so they may be a disguise. They may also be
    # a list's footer, or text that was never encoded, and then they decode to noise.
    encoded = _BASE64_LINES.match(body, 0, 16 * WINDOW)
    end = encoded.end() if encoded else 0
    head, rest = unbase64(body[:end], budget), body[end:]
    return [data] if _is_text(data[len(head) :], rest) else [head, rest]


def unbase64(text: bytes | memoryview, budget: Budget) -> bytes:
    """Decode base64, whatever is wrong with its padding. Some senders pad every line."""
    # Joining a list of pieces would have a large file in memory twice.
    data, rest = BytesIO(), b""
    for start in range(0, len(text), WINDOW):
        window = rest + bytes(text[start : start + WINDOW]).translate(None, _NOT_BASE64)
        if b"=" in window:
            runs = window.split(b"=") if budget.spend(window.count(b"=")) else []
            data.writelines(map(unbase64_run, filter(None, runs[:-1])))
            window = runs[-1] if runs else window.replace(b"=", b"")
        whole = len(window) - len(window) % 4
        data.write(binascii.a2b_base64(window[:whole]))
        rest = window[whole:]
    data.write(unbase64_run(rest))
    return data.getvalue()


def unbase64_run(run: bytes) -> bytes:
    """Decode a short run that is padded at its end, if at all."""
    run = run.translate(None, _NOT_ALPHABET)
    return binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==")


def _has_strays(body: bytes) -> bool:
    return any(window.translate(None, _IN_LINES) for window in windows(body))


def _is_text(data: bytes, source: bytes) -> bool:
    """Whether `source` really was base64, going by the `data` that it decodes to.

    In noise, one byte in ten is a control. Chinese that was never encoded decodes to few bytes.
    """
    sample = data[:WINDOW]
    controls = len(sample) - len(sample.translate(None, _CONTROLS))
    return controls * 50 <= len(sample) and (len(sample) >= 64 or _is_spaced_base64(source))


def _is_spaced_base64(source: bytes) -> bool:
    letters = source[:WINDOW].translate(None, b" \t\n")
    return len(letters) % 4 == 0 and not letters.translate(None, _ALPHABET + b"=")


def _unquote(body: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(body):
        end = start + WINDOW
        # Never cut inside an escape.
        if end < len(body) and (escape := body.rfind(b"=", end - 80, end)) > 0:
            end = escape
        # RFC 2045 6.7 (3): white space may have been added after a soft line break.
        yield binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=\n", body[start:end]))
        start = end
