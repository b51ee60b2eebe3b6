"""Where a text gives a number that could be dialled. Time is linear."""

import re

_DIGIT = "[0-9〇零一二三四五六七八九幺壹贰叁肆伍陆柒捌玖]"
_NEXT = rf"(?:[\W_]{{0,2}}{_DIGIT})"
_FORMS = (
    rf"(?:\+|00){_NEXT}{{8,15}}",
    # A mobile number, a 400 number, or one with its area code.
    rf"(?:86[\W_]?)?{_DIGIT}{_NEXT}{{9,10}}",
    rf"0{_NEXT}{{11}}",
    rf"{_DIGIT}{{7,9}}|{_DIGIT}{{3,4}}[- ]{_DIGIT}{{4}}",
)
_PHONE = re.compile(rf"(?<!{_DIGIT})(?:{'|'.join(_FORMS)})(?!{_DIGIT})")
_DATE_TIME_OR_AMOUNT = re.compile(
    r"(?<![0-9])(?:20\d\d[-/.]?[01]?\d[-/.]?[0-3]?\d|[012]?\d:[0-5]\d(?::[0-5]\d)?"
    r"|(?<![,.-])(?:\d{1,3}(?:,\d{3}){1,2}(?:\.\d\d?)?|\d{1,7}\.\d\d?)(?![,.-]\d))(?![0-9])"
)


def phone_spans(text: str) -> list[tuple[int, int]]:
    """`text` is in NFKC."""
    others_hidden = _DATE_TIME_OR_AMOUNT.sub(lambda found: "x" * len(found[0]), text)
    return [found.span() for found in _PHONE.finditer(others_hidden)]
