"""Where a text gives a number that could be dialled. Time is linear."""

import re

_NUMERALS = str.maketrans(
    {
        numeral: str(value)
        for row in (
            "〇一二三四五六七八九",
            "零壹贰叁肆伍陆柒捌玖",
            "0幺",
            "⓿❶❷❸❹❺❻❼❽❾",
            "0➀➁➂➃➄➅➆➇➈",
            "0➊➋➌➍➎➏➐➑➒",
        )
        for value, numeral in enumerate(row)
    }
)
_NEXT = r"(?:[\W_]{0,3}\d)"
_NEXT_IN_ONE = r"(?:(?:[^\w,;、。]|_){0,2}\d)"
"""The next digit, unless the punctuation of a list stands before it."""
_FORMS = (
    rf"(?:\+|00){_NEXT}{{8,15}}",
    # A mobile number, a 400 number, or one with its area code.
    rf"(?:86[\W_]?)?(?:1[\W_]{{0,3}}[3-9]{_NEXT}{{9}}|[48]00{_NEXT}{{7}}|\d{_NEXT_IN_ONE}{{9,10}})",
    rf"0{_NEXT}{{9,11}}",
    r"\d{7,9}|\d{3,4}[- ]\d{4}",
)
_PHONE = re.compile(rf"(?<!\d)(?:{'|'.join(_FORMS)})(?!\d)")
_DATE_TIME_OR_AMOUNT = re.compile(
    r"(?<![0-9])(?:20\d\d-20\d\d|20\d\d[-/.]?[01]?\d[-/.]?[0-3]?\d|[012]?\d:[0-5]\d(?::[0-5]\d)?"
    r"|(?<![,.-])(?:\d{1,3}(?:,\d{3}){1,2}(?:\.\d\d?)?|\d{1,7}\.\d\d?|\d{1,3}00[-~]\d{1,3}00(?=元))"
    r"(?![,.-]\d))(?![0-9])"
)


def phone_spans(text: str) -> list[tuple[int, int]]:
    """`text` is in NFKC. The spans may overlap."""
    others_hidden = _DATE_TIME_OR_AMOUNT.sub(lambda found: "x" * len(found[0]), text)
    # A numeral beside a number may be one of its digits, or a word, as in 张三13800138000.
    spellings = {others_hidden, others_hidden.translate(_NUMERALS)}
    return sorted({found.span() for each in spellings for found in _PHONE.finditer(each)})
