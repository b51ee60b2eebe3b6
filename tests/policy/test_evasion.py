"""No way of writing an advert gets it past the model, or past a rule on its words."""

import base64
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.classifier.model import initial_model
from filterd.config import ClassifierSettings
from filterd.policy.costs import USUAL
from filterd.policy.phrases import MAX_CHECKED
from filterd.text.mail.document import read_mail
from tests.policy.test_rules import allow, block, effect

ADVERT = "本公司长期代开发票，增值税普通发票点数优惠，验证后付款，"
ADVERT += "欢迎来电咨询。联系人张经理，电话13800000000。"
MODEL = initial_model("mail", ClassifierSettings())
RULE = block("phrase", "代开发票")

PROPERTIES = """display visibility opacity color background font font-size height overflow left
    text-indent position d\\69splay -webkit-text-fill-color zoom"""
VALUES = """none hidden 0 0px 1 -9999px #fff white transparent rgba(0,0,0,0) 0/0 inherit x .01em
    absolute none!important /* */ ( } { ; url(a) 1e-9 - . #ffff"""
STYLES = st.lists(
    st.builds("{}:{}".format, st.sampled_from(PROPERTIES.split()), st.sampled_from(VALUES.split())),
    max_size=4,
).map(";".join)
TAGS = st.sampled_from(["div", "span", "td", "font", "a", "template", "noscript", "option", "svg"])


def is_flagged(raw):
    return USUAL.weigh(MODEL.assess(read_mail(raw)))[0] != "pass"


@given(STYLES, STYLES, STYLES, TAGS, TAGS, st.integers(0, len(ADVERT)))
def test_an_advert_under_any_style_is_seen_by_rules_and_scored(own, inner, sheet, outer, tag, cut):
    raw = (
        f"Content-Type: text/html; charset=utf-8\n\n<style>.a{{{sheet}}}</style><p>Hi</p>"
        f'<{outer} class=a style="{own}"><{tag}>{ADVERT[:cut]}<i style="{inner}">{ADVERT[cut:]}'
    ).encode()
    assert effect([block("phrase", "代开发票"), block("phrase", "验证后付款")], raw=raw) == "block"
    assert is_flagged(raw)


def test_hidden_text_never_lowers_a_score():
    head = f"Content-Type: text/html; charset=utf-8\n\n<p>{ADVERT}</p>"
    salt = "<p hidden>明天下午的组会改到三点，请大家带上实验记录，我们一起讨论一下论文。</p>"
    plain, salted = (MODEL.assess(read_mail(each.encode())) for each in (head, head + salt))
    assert salted.score == plain.score


@pytest.mark.parametrize(
    "extra",
    ["<title>无标题文档</title>", '<img alt="扫码关注微信公众号">', "<p hidden>点击查看详情</p>"],
)
def test_a_title_a_firms_name_and_an_invoice_do_not_make_a_short_mail_spam(extra):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "深圳市华信贸易有限公司 <a@x.example>", "你好"
    mail.set_content(f"{extra}<p>东西已经寄出了，请查收。</p>", "html")
    mail.add_attachment(b"a", "application", "pdf", filename="华信贸易有限公司增值税专用发票.pdf")
    assert not is_flagged(mail.as_bytes())


def in_base64(media, data):
    head = f"Content-Type: {media}\nContent-Transfer-Encoding: base64\n\n"
    return head.encode() + base64.encodebytes(data)


GRADIENT = "background:linear-gradient(red,blue);-webkit-background-clip:text;color:transparent"
PADDING = "".join(f"第{n}组的同学明天下午去实验室讨论一下论文。" for n in range(1500))
TRICKS = {
    "gradient text": ("text/html", f'<p>您好</p><div style="{GRADIENT}">{ADVERT}</div>'.encode()),
    "hidden padding": ("text/html", f"<div hidden>{PADDING}</div><p>{ADVERT}</p>".encode()),
    "dots first": ("text/plain", ("." * 21_000 + ADVERT).encode()),
    "a stray byte": ("text/plain; charset=utf-8", b"\xa0" + ADVERT.encode()),
    "UTF-16": ("text/plain; charset=unicode", ADVERT.encode("utf-16-le")),
    "UTF-7": ("text/plain; charset=utf-7", ADVERT.encode("utf-7")),
    "HZ": ("text/plain; charset=hz-gb-2312", ADVERT.encode("hz")),
    "an invitation": ("text/calendar; charset=utf-8", f"DESCRIPTION:{ADVERT}".encode()),
}


@pytest.mark.parametrize(("media", "data"), TRICKS.values(), ids=TRICKS)
@pytest.mark.parametrize("wrapper", [b"", b"Content-Type: multipart/*; boundary=b\n\n--b\n"])
def test_an_advert_is_read_however_it_is_encoded_or_padded(media, data, wrapper):
    raw = wrapper + in_base64(media, data)
    assert effect([RULE], raw=raw) == "block" and is_flagged(raw)


@pytest.mark.parametrize("place", ["name", "file", "end of a long text"])
def test_an_advert_is_read_wherever_it_stands(place):
    mail = EmailMessage()
    mail["From"] = f"{ADVERT * (place == 'name')} <a@x.example>"
    log = "".join(f"Build {n} of branch {n * n:x} passed its tests.\n" for n in range(20_000))
    mail.set_content(log + ADVERT if place.startswith("end") else "hi")
    for number in range(60):
        name = ADVERT if (place, number) == ("file", 59) else f"{number}.png"
        mail.add_attachment(b"a", "image", "png", filename=name)
    assert effect([RULE], raw=mail.as_bytes()) == "block"
    assert is_flagged(mail.as_bytes())


@pytest.mark.parametrize(
    ("phrase", "matched", "missed"),
    [
        ("百家乐", "真人佰家樂", "一百家，乐意"),
        ("配资", "股票酉己资", "自己资助"),
        ("发票", "代开发漂", "头发漂亮"),
        ("代开发票", "本a公b司c代d开e发f票g", "代开1发票"),
        ("开枪", "开木仓", "十点开抢"),
        ("佰家乐", "佰家乐", "一家乐"),
    ],
)
def test_a_phrase_is_found_under_a_disguise_and_not_in_plain_words(phrase, matched, missed):
    assert effect([block("phrase", phrase)], matched) == "block"
    assert effect([block("phrase", phrase)], missed) is None


def test_a_phrase_cannot_hide_behind_a_flood_of_harmless_uses():
    rules = [block("phrase", "发票"), allow("phrase", "电子发票")]
    assert effect(rules, "电子发票。" * (MAX_CHECKED - 1)) == "allow"
    assert effect(rules, "电子发票。" * 2 * MAX_CHECKED + "代开发票") == "block"


@pytest.mark.parametrize(
    ("media", "start"),
    [
        ("plain", "\u202e"),
        ("html", "&#8238;"),
        ("html", "<BDO dir=rtl>"),
        ("html", "<p style='direction:rtl;Unicode-Bidi:bidi-override'>"),
    ],
)
def test_an_advert_that_is_written_backwards(media, start):
    raw = f"Content-Type: text/{media}; charset=utf-8\n\n{start}{ADVERT[::-1]}".encode()
    assert effect([RULE], raw=raw) == "block" and is_flagged(raw)


@pytest.mark.parametrize("subject", ["Confirm your address", "Welcome — 🎉", "Подтвердите адрес"])
def test_a_subject_in_another_language_does_not_excuse_an_advert_in_a_name(subject):
    raw = (
        f"Subject: {subject}\n\n"
        "Hi 澳门娱乐城注册即送58元彩金，首存再送百分百，网址 bet888.example ,\n\n"
        "Thanks for creating an account. Please confirm your address with the link below so that"
        " we can finish setting things up.\nIf you did not ask for this, you can ignore it."
    )
    assert is_flagged(raw.encode())
