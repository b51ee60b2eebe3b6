"""A subscriber's own words that ask a sender to stop, or complain of one."""

import re

from filterd.text.fold import lower_nfkc
from filterd.text.links import links_in

LONGEST = 70
"""One Chinese SMS."""

_ASKS = re.compile(
    r"退[订訂]|取消[订訂][阅閱]|拒收|我[要就会會将將已去].{0,4}(?:投[诉訴]|[举舉][报報])|^\W*(?:投[诉訴]|[举舉][报報])"
    r"|(?:[别別]|不要|不[许許准]|勿|停止)再?(?:[给給向]我)?再?(?:[发發](?![愁财財呆])|推送|[骚騷打][扰擾])"
    r"|(?:[还還]|一直|天天|老是|[总總]是)在?[给給]我[发發]|12321"
    r"|\bunsubscribe\b|\bremove me\b|\btake me off\b"
    r"|\b(?:stop|quit|don'?t|do not) (?:send|text|messag|spam|contact)"
)
# An advert ends by telling how to opt out, as in 回T退订, and perhaps with a signature. That has
# the words of a complaint, and is not one.
_OFFER = re.compile(
    r"(?:[a-z\d]\W*即?可?(?:退[订訂]|拒收)(?:短信)?"
    r"|(?:退[订訂]|拒收)\W*[请請]?[回会发發][复復覆送]?\W*[a-z\d]*"
    r"|\b(?:to|2) unsubscribe\b.*|\b(?:reply|text|txt|send) \w+ to .*)"
    r"\W*(?:[【\[].{0,12}[】\]]\W*)?$"
)
_HOTLINE = re.compile(r"(?<!\d)(?:123\d\d|100(?:00|10|86))(?!\d)")
_CONTACT = re.compile(r"\d(?:[ -]?\d){4}|(?:[微薇威]信|vx|wx|qq|加[微薇v])\W*[a-z\d]{4}")


def is_complaint(text: str) -> bool:
    """A complaint is short, and gives no link or number by which an advertiser could be reached."""
    if len(text) > LONGEST:
        return False
    plain = lower_nfkc(text)
    return bool(
        _ASKS.search(plain)
        and _ASKS.search(_OFFER.sub("", plain))
        and not _CONTACT.search(_HOTLINE.sub("", plain))
        and not links_in(text)
    )
