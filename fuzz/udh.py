"""Fuzz the reading of an SMS's user data, guided by coverage.

    python -m fuzz.udh -max_total_time=180 [FOLDER]

An input is a data_coding byte, then user data that starts with a header.
"""

from fuzz import pdus


def check(data: bytes) -> None:
    from filterd.text import sms

    place, content = sms.split_header(data[1:])
    assert data.endswith(content)
    assert not place or 1 <= place[2] <= place[1] <= 255
    if encoding := sms.encoding(int.from_bytes(data[:1])):
        text = sms.decode(content, encoding)
        assert "\0" not in text.encode().decode()
        sms.is_opt_out(text)
        cut = len(content) // 3
        assert sms.join({2: (content[cut:], encoding), 1: (content[:cut], encoding)}) == text


if __name__ == "__main__":
    pdus.run(check)
