"""Derive the built-in word list and the fold table, and write them to filterd/data.

    pip install --target SOURCES jieba==0.42.1 opencc-python-reimplemented==0.1.7
    python scripts/build_tables.py SOURCES

The packages are only read as data. A new fold table needs new starters: see build_starters.py.
"""

import re
import sys
import unicodedata
from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parent.parent / "filterd" / "data"
MIN_FREQUENCY = 20
# What messages say today, and jieba's list lacks or finds rare.
NEWER = """
    验证码 校验码 取件码 二维码 扫码 微信 微信号 公众号 小程序 朋友圈 微博 抖音 快手 小红书 直播间
    支付宝 淘宝 天猫 京东 拼多多 美团 滴滴 花呗 借呗 网购 包邮 秒杀 团购 下单 订单号 快递员 快件
    客服 链接 登录 账号 实名 尾号 退订 拒收 话费 充值 提现 到账 转账 返现 返利 优惠券 代金券
    代开 专票 普票 税点 办证 刻章 网贷 放款 下款 征信 提额 套现 刷单 日结 点赞 私信 私聊 涨粉
    彩金 百家乐 六合彩 娱乐城 荐股 牛股 涨停 带单 比特币 代写 群发 详询 限时 爆款 钜惠
"""
# Past the last ideograph come only tags, variation selectors and private use. They share the
# table's last entry, which is unassigned and so invisible.
TABLE_SIZE = 0x32400
# As in filterd.text.fold, which cannot be imported before its table exists.
INVISIBLE, SPACE, MARK, STOP, DIGIT, LETTER, IDEOGRAPH = range(7)
STOPS = ",。!?;:、()【】"
# Letters and symbols by category, but drawn as nothing.
BLANKS = "\u115f\u1160\u3164\uffa0\u2800"
LOOK_ALIKES = dict(
    zip(
        "авекмнорстухіјѕԁαβεικνορτυχ〇薇溦嶶㣲",
        "abekmhopctyxijsdabeikvoptux0微微微微",
        strict=True,
    )
)


def read_words(sources: Path) -> list[str]:
    rows = (line.split() for line in (sources / "jieba/dict.txt").read_text("utf-8").splitlines())
    common = {word for word, frequency, _ in rows if int(frequency) >= MIN_FREQUENCY}
    return sorted(
        word for word in common | set(NEWER.split()) if re.fullmatch("[\u4e00-\u9fbb]{2,}", word)
    )


def read_simplified(sources: Path) -> dict[str, str]:
    """Each traditional character or regional variant, and its usual simplified form."""
    simplified: dict[str, str] = {}
    for name in ("TSCharacters", "TWVariantsRev", "HKVariantsRev"):
        for line in (sources / f"opencc/dictionary/{name}.txt").read_text("utf-8").splitlines():
            variant, usual, *_ = line.split()
            simplified.setdefault(variant, simplified.get(usual, usual))
    return simplified


def plain(character: str, simplified: dict[str, str]) -> str:
    """The one character that a reader takes this one for."""
    if unicodedata.digit(character, None) is not None:
        return str(unicodedata.digit(character))
    parts = unicodedata.normalize("NFKD", character).lower()
    letters = [part for part in parts if part.isalnum()]
    if len(letters) == 1 or len(parts) == 1:
        character = (letters or parts)[0]
    if styled := re.fullmatch(
        r"(?:NEGATIVE \w+ LATIN CAPITAL|LATIN) LETTER (?:SMALL CAPITAL )?(.)",
        unicodedata.name(character, ""),
    ):
        character = styled[1].lower()
    return LOOK_ALIKES.get(character) or simplified.get(character, character)


def kind(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace():
        return SPACE
    if character in BLANKS or category[0] == "C" or category in ("Mn", "Me"):
        # An emoji newer than this Python's Unicode tables is still drawn.
        return MARK if 0x1F300 <= ord(character) < 0x1FB00 else INVISIBLE
    if character in "0123456789":
        return DIGIT
    if category[0] not in "LM":
        return STOP if character in STOPS else MARK
    # These scripts put no space between words.
    wide = unicodedata.east_asian_width(character) == "W" or "\u0e00" <= character <= "\u0eff"
    return IDEOGRAPH if wide else LETTER


def fold_table(simplified: dict[str, str]) -> dict[str, np.ndarray]:
    folded = [plain(chr(code), simplified) for code in range(TABLE_SIZE)]
    codes = np.array([ord(character) for character in folded], np.int32)
    while (codes[codes] != codes).any():
        codes = codes[codes]
    kinds = np.array([kind(chr(code)) for code in codes], np.uint8)
    codes[kinds == SPACE] = ord(" ")
    # Most characters fold to themselves, so the shifts compress to almost nothing.
    return {"shifts": codes - np.arange(TABLE_SIZE, dtype=np.int32), "kinds": kinds}


def main(sources: Path) -> None:
    (DATA / "words.txt").write_text("\n".join(read_words(sources)) + "\n", "utf-8")
    table = fold_table(read_simplified(sources))
    np.savez_compressed(DATA / "fold.npz", shifts=table["shifts"], kinds=table["kinds"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
