import random

import pytest

WORDS = {
    "ham": "明天 开会 晚饭 回家 孩子 作业 周末 爬山 报告 同事 天气 火车",
    "spam": "发票 优惠 贷款 赌场 中奖 返利 代开 秒批 彩金 加微 免费 抢购",
}


@pytest.fixture
def table(tmp_path):
    """Makes a table of two classes that share no word."""

    def make(name="table.tsv", each=40, seed=0):
        draw = random.Random(seed)
        rows = [
            (label, "".join(draw.sample(words.split(), 8)))
            for _ in range(each)
            for label, words in WORDS.items()
        ]
        (tmp_path / name).write_text("".join(f"{label}\t{text}\n" for label, text in rows))
        return tmp_path / name

    return make


@pytest.fixture
def bare(site):
    return site(classifier={"starter": False, "min_examples": 20})
