from filterd.text.bounds import Budget
from filterd.text.visible import one_line, tidy


def test_every_white_space_is_the_gap_that_python_takes_it_for():
    for space in filter(str.isspace, map(chr, range(0x110000))):
        text = f"{space}a{space}b {space}c{space}"
        gap = "\n" if len(f"a{space}b".splitlines()) == 2 else " "
        assert (tidy(text, Budget()), one_line(text)) == (f"a{gap}b{gap}c", "a b c")


def test_invisible_characters_leave_no_gap():
    assert one_line("a\0\xad\u200b\ufffc\U0001d173\U000e0fffb \u2800 \U00020000") == "ab \U00020000"
