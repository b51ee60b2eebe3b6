"""What people call the two labels, and the columns of a table."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from filterd.message import Label

_LONGEST = 60


def _table(**groups: str) -> dict[str, str]:
    return {name: meaning for meaning, names in groups.items() for name in names.split()}


_WORDS = _table(
    spam="spam junk 垃圾 垃圾短信 垃圾邮件 垃圾信息 垃圾消息 垃圾评论 垃圾簡訊 垃圾郵件 垃圾訊息",
    ham="ham normal legit legitimate notspam nonspam notjunk 正常 正常短信 正常邮件 正常信息 "
    "正常消息 正常评论 正常簡訊 正常郵件 正常訊息 非垃圾 非垃圾短信 非垃圾邮件 "
    "非垃圾簡訊 非垃圾郵件",
)
_ANSWERS = _table(spam="1 true yes y 是", ham="0 false no n 否")
_ZERO_OR_ONE = re.compile(r"\s*([01])([.,]0+)?([Ee][+-]?0+)?\s*")

_PHONE = (
    "address number phone phonenumber mobile msisdn tel contact contactname threadid datesent "
    "号码 號碼 手机 手机号 手机号码 手機號碼 电话 電話 电话号码 電話號碼 对方号码 联系人 聯絡人"
)
_COLUMNS = _table(
    label="label labels spam isspam spamham hamspam spamorham hamorspam v1 标签 標籤 標簽 "
    "isjunk spamlabel spamflag 是否为垃圾 "
    "标注 標註 是否垃圾 是否垃圾短信 是否垃圾邮件 是否为垃圾短信 是否为垃圾邮件",
    kind="class category target y 类别 類別 分类 分類 标记 標記",
    type="type 类型 類型",
    detail=f"{_PHONE} id index date time timestamp to cc name file filename path read seen status "
    "state priority importance locked protocol direction 序号 编号 日期 时间 姓名 状态 狀態 已读 "
    "优先级 收件人 文件名",
    text="text message messages msg body content sms comment messagetext messagebody smstext "
    "emailtext v2 内容 內容 文本 正文 短信 簡訊 消息 訊息 评论 短信内容 簡訊內容 消息内容 信息内容 "
    "邮件内容 郵件內容 邮件正文 评论内容 文本内容",
    subject="subject 主题 主題 主旨 邮件主题 郵件主旨",
    sender="from sender 发件人 寄件人 寄件者",
    other="flag tag result email mail txt sentence description 结果 判定 原文 邮件",
    html="html",
    channel="channel",
    taught="taught",
    headers="headers",
    links="links",
    attachments="attachments",
    overgrown="overgrown",
    asides="asides",
    files="files",
    captions="captions",
    has_images="hasimages",
)
NOT_FIELDS = ("kind", "type", "detail", "other")
_ANY_PATTERN = (
    "pattern patterns value rule rules blacklist blocklist whitelist 规则 黑名单 白名单 名单"
)
_PARTY = (
    "number numbers phone phonenumber mobile mobilenumber msisdn tel email emailaddress address "
    "号码 號碼 手机 手機 手机号 手機號 手机号码 手機號碼 电话 電話 电话号码 電話號碼 "
    "邮箱 郵箱 邮箱地址 地址"
)
_PATTERN_HEADINGS = {
    "to": f"{_PARTY} recipient recipients 收件人 接收方 退订号码",
    "sender": f"{_PARTY} senders 发件人 发送方",
    "from": f"{_PARTY} domain sender 发件人 域名",
    "prefix": f"{_PARTY} 号段 號段 前缀",
    "domain": "domains 域名 網域",
    "link": "links url urls domain 链接 網址 网址 域名",
    "client": "ip ipaddress address network cidr ip地址 地址",
    "account": "accounts login user 账号 帳號 账户",
    "phrase": "phrases keyword keywords word words 关键词 關鍵詞 关键字 關鍵字 "
    "敏感词 敏感詞 屏蔽词 短语 词",
}


def _plain(name: str) -> str:
    return re.sub(r"[\s_/?:*'\ufeff\u200b-]", "", unicodedata.normalize("NFKC", name).casefold())


def _without_remark(heading: str) -> str:
    return _plain(heading[:_LONGEST]).partition("(")[0]


def label_of(cell: str) -> Label | None:
    return _label_of(cell) if len(cell) <= _LONGEST else None


@lru_cache(maxsize=256)
def _label_of(cell: str) -> Label | None:
    number = _ZERO_OR_ONE.fullmatch(cell)
    answer = number[1] if number else unicodedata.normalize("NFKC", cell).strip(" \t\ufeff").lower()
    meaning = _WORDS.get(_plain(cell)) or _ANSWERS.get(answer)
    return "spam" if meaning == "spam" else "ham" if meaning else None


def is_yes(cell: str) -> bool:
    """Whether the cell is 1, true, yes or the like, which as a label would mean spam."""
    return label_of(cell) == "spam"


def is_word(label: str) -> bool:
    """Whether a label names its class, as "spam" does. What 1 means depends on the heading."""
    return _plain(label) in _WORDS


def column_of(heading: str) -> str | None:
    """What a heading stands for, ignoring any remark in brackets.

    Four of the answers are not fields. `kind` may head labels of any spelling, and `type` only
    labels that are words. `detail` never heads the text. `other` shows only that its row is a
    header.
    """
    return _COLUMNS.get(_without_remark(heading))


def same(heading: str, other: str) -> bool:
    return _plain(heading) == _plain(other)


def is_phone_export(headings: Iterable[str]) -> bool:
    """Whether a phone exported the table. There, 1 and 0 mean received, read or locked."""
    return not set(_PHONE.split()).isdisjoint(_plain(heading[:_LONGEST]) for heading in headings)


def unclear(heading: str) -> str:
    return f"under {heading!r} it is unclear which label is spam; write them as spam and ham"


def heads_patterns(heading: str, kind: str) -> bool:
    """Whether this heads a column of patterns for rules of the kind."""
    names = f"{kind} {_ANY_PATTERN} {_PATTERN_HEADINGS.get(kind, '')}".split()
    return _without_remark(heading) in names


@lru_cache(maxsize=256)
def inverts(heading: str) -> bool:
    """Whether 1 may mean ham under this heading, as in "is_ham" or "label (0=spam)"."""
    plain = _plain(heading[:_LONGEST])
    if re.search(r"1[=为是]?(spam|垃圾)|(spam|垃圾)=1", plain):
        return False
    return bool(re.search(r"^(is|是否为?)?(ham|legit|normal|notspam|正常)$|\(.*[01]", plain))
