"""A subject without the tags that spam filters put before it.

A tag is a filter's verdict and not the sender's words, so a model that learned it would only copy
that filter. There is no standard: these are the defaults and the common settings of SpamAssassin,
Amavis, rspamd, MailScanner and the appliances. Nothing here raises.
"""

import re
from functools import lru_cache

from filterd.text.visible import one_line

MAX_PREFIXES = 100

_DOUBT = (
    "(?:suspect(?:ed)?|suspicious|possibl[ey]|probabl[ey]|potential(?:ly)?|likely|maybe|definitely"
    "|certain|positive|high|low|(?:marked|detected|tagged)[ ]as|norton[ ]anti|anti)"
)
_CHINESE = "(?:疑似|可疑|可能[是为為]?|[怀懷]疑)?垃圾(?:[邮郵]件|信件?|信息)?|迷惑メール|스팸"
_VERDICT = (
    f"(?:{_DOUBT}[ _-]?){{0,2}}"
    f"(?:spam|junk|bulk|phish(?:ing)?|спам|ind[ée]sirable|pourriel|{_CHINESE})"
    "(?:[ _:*-]{0,4}(?:e?-?mail|message|test|low|med(?:ium)?|high|suspect(?:ed)?|detected"
    "|verdacht|warning|score(?:/req)?|level|tag(?:ged)?|probable)){0,2}"
)
_NUMBER = r"\d{1,4}(?:[.,]\d{1,3})?"
_SCORE = rf"(?:[ :=,_-]{{0,3}}[(\[]?(?:{_NUMBER}(?:[ ]?/[ ]?{_NUMBER})?%?|[*#+]{{1,50}})[)\]]?)?"
_MARKS = "[*+=#!?~_？！＊ -]"
_TAG = rf"""
    [*]{{0,9}} [\[{{(<【［〖（〔]{{1,2}} {_MARKS}{{0,9}} {_VERDICT} {_SCORE} {_MARKS}{{0,9}}
        [\]}})>】］〗）〕]{{1,2}} (?:[*]{{1,9}}(?=[ ]|$))? (?:[:：](?=[ ]|$))?
    | (?P<run>(?P<mark>[*+=\#!~_＊-])(?P=mark){{0,19}}+) [ ]? {_VERDICT} [?]? {_SCORE}? [ ]?
        (?:(?P=mark){{1,20}}(?=[ ]|$)|(?P=run)) (?:[ ]?[(\[]{_NUMBER}/{_NUMBER}[)\]])?
    # With only a colon, "Spam: a history" is a title. A tag is in capitals, or states its doubt.
    | (?=(?-i:SPAM|JUNK)|{_DOUBT}|疑似) {_VERDICT} [?]? {_SCORE} [ ]? [:：]
"""
# What a reply, a forward or a mailing list puts before a subject that is already tagged.
_KEPT = r"""
    \[? (?:re|fwd?|aw|wg|sv|vs|tr|rv|res|enc|antw|odp|回[复覆復]|答[复覆復]|转发|轉[寄發]|転送|返信)
        (?:\[\d{1,3}\])? [ ]? [:：]
    | \[[^\[\]]{1,40}\] | 【[^【】]{1,40}】
"""


def untagged(subject: str, own_tag: str = "") -> str:
    """`subject` is decoded and on one line. `own_tag` is the one that this site adds."""
    prefix = _prefix(own_tag)
    kept, position = "", 0
    for _ in range(MAX_PREFIXES):
        if not (found := prefix.match(subject, position)):
            break
        kept += found[0] if found["kept"] else ""
        position = found.end()
    return (kept + subject[position:]).rstrip()


@lru_cache(maxsize=8)
def _prefix(own_tag: str) -> re.Pattern[str]:
    own = re.escape(one_line(own_tag)) or "(?!)"
    return re.compile(
        f"(?:(?-i:{own})(?=[ ]|$)|{_TAG}|(?P<kept>{_KEPT}))[ ]?", re.IGNORECASE | re.VERBOSE
    )
