"""Fuzz templates. An input is a text and some templates, a line each.

python -m fuzz templates -max_total_time=180 -len_control=0 -max_len=200 [FOLDER]
"""

from contextlib import suppress

from filterd.errors import InputError
from filterd.policy.rules import checked_pattern
from filterd.policy.templates import Templates

_PIECES = ("{text}", "{digits}", "码", "。", ".com", "13800138000", "，", "ｘ")
"""The bytes from 128 up stand for these."""


def check(data: bytes) -> None:
    written = "".join(chr(byte) if byte < 128 else _PIECES[byte % len(_PIECES)] for byte in data)
    text, *lines = written.split("\n")
    patterns = set()
    for line in lines:
        with suppress(InputError):
            patterns.add(checked_pattern("template", line))
    together = Templates(patterns)
    alone = {pattern for pattern in patterns if Templates([pattern]).matching(text)}
    assert set(together.matching(text)) == alone
    assert alone <= set(together.matching(text, unfinished=True))
