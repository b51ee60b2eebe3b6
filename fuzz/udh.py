"""Fuzz the reading of an SMS's user data.

    python -m fuzz udh -max_total_time=180 [FOLDER]

An input is a data_coding byte, then user data that starts with a header.
"""

from filterd.text import sms


def check(data: bytes) -> None:
    place, content = sms.split_header(data[1:])
    assert data.endswith(content)
    assert not place or 1 <= place[2] <= place[1] <= 255
    if encoding := sms.encoding(int.from_bytes(data[:1])):
        text = sms.decode(content, encoding)
        assert "\0" not in text.encode().decode()
        sms.is_opt_out(text)
        cut = len(content) // 3
        assert sms.join({2: (content[cut:], encoding), 1: (content[:cut], encoding)}) == text
