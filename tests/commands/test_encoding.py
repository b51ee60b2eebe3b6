"""A file is read in one encoding, and one that does not decode is refused with its line."""

import io

import pytest

from filterd.errors import InputError
from filterd.learning.sources.files import Source

LINES = ["hello", "本公司代開各類發票", "價格優惠，歡迎來電", "明天下午三點開會"]
TEXT = "\n".join(LINES)


def both_ways(data, encoding=""):
    def source():
        return Source("a.txt", io.BytesIO(data), encoding)

    return (
        lambda: source().text().split("\n"),
        lambda: [line for some in source().lines() for line in some],
    )


@pytest.mark.parametrize(
    ("codec", "named"),
    [
        *((codec, "") for codec in ("utf-8", "utf-8-sig", "gbk", "big5", "utf-16")),
        *(("gbk", "GB2312"), ("big5", "cp950"), ("utf-16-be", "utf-16be"), ("utf-32", "utf-32")),
        ("utf-8-sig", "UTF8"),
    ],
)
def test_the_encoding_is_detected_or_named(codec, named):
    assert [read() for read in both_ways(TEXT.encode(codec), named)] == [LINES, LINES]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("codec", ["utf-8", "gbk", "big5"])
def test_a_damaged_file_is_refused_with_its_line(codec, named):
    data = TEXT.encode(codec).replace("，".encode(codec), b"\xff")
    for read in both_ways(data, codec * named):
        with pytest.raises(InputError, match=r"a\.txt, line 3: damaged"):
            read()


def test_each_command_that_reads_text_takes_the_option(site, tmp_path):
    one, file = site(), tmp_path / "a.txt"
    file.write_bytes("通知\n".encode("gbk"))
    assert "通知" in one.run("check", "--lines", str(file), "--encoding", "gbk").stdout
    one.run("rules", "add", "block", "phrase", "--file", str(file), "--encoding", "gbk")
    assert one.lines("rules", "list", "--json")[0]["pattern"] == "通知"
    for command in "train", "evaluate":
        refusal = one.run(command, "--ham", str(file), "--encoding", "ascii", ok=False).stderr
        assert "line 1" in refusal
    assert "not an encoding" in one.run("check", "-", "--encoding", "hex", ok=False).stderr
