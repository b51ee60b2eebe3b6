"""A lesson stays with its domains."""

import pytest
from msgspec.structs import replace

from filterd.classifier.model import initial_model, load_model
from filterd.classifier.parts import link_terms
from filterd.classifier.terms import SCHEMES
from filterd.classifier.train import fit
from filterd.config import ClassifierSettings
from filterd.learning.evaluate.trials import scores_of
from filterd.message import Document, Example
from filterd.policy.costs import USUAL
from filterd.text.mail.document import read_mail
from tests.attacks import files
from tests.samples import HAM

SETTINGS = ClassifierSettings()


def sms(host, points=3150):
    return Document(
        f"【云山银行】您有{points}积分将于月底到期，登录 {host} 可兑换话费和礼品，退订回T"
    )


def mail(host, name="李老师"):
    text = f"{name}您好：本学期的教学评估已经开始，请在周五前登录系统，核对课程信息并提交自评表。"
    return Document(text, "教学评估通知", links=(f"https://{host}/pg",))


def taught(channel, examples, when):
    if when == "at once":
        return initial_model(channel, SETTINGS).corrected(examples)
    return load_model(fit(channel, SETTINGS, examples, now=1).to_bytes(), channel, SETTINGS)


def test_the_terms_of_a_link_keep_their_digits():
    def terms(text):
        return link_terms(Document(text), SCHEMES["sms"])

    assert set(terms("见 jf.10086.com.cn/a.apk，3.14 a.pdf").values()) == {"10086.com.cn"}
    assert len(terms("jf.10086.cn/a.apk").keys() - terms("jf.10086.cn/b").keys()) == 1
    assert len(terms("jf.10086.cn").keys() - terms("jf.10010.cn").keys()) == 2


def test_hosts_and_files_are_part_of_identity():
    real = mail("jw.hzu.example")
    assert real.identity() != mail("jw.evil.example").identity()
    assert real.identity() == replace(real, links=("HTTP://JW.hzu.example?to=li",)).identity()
    covers = (files.mail("a@b.c", "", text="请查收", files={"a.txt": t.encode()}) for t in HAM)
    assert len({read_mail(raw).identity() for raw in covers}) == len(HAM)


@pytest.mark.parametrize("when", ["at once", "refitted"])
@pytest.mark.parametrize(
    ("channel", "build", "other"), [("sms", sms, 870), ("mail", mail, "王老师")]
)
def test_teaching_a_clone_spares_the_original_and_catches_its_like(channel, build, other, when):
    real = [build("jf.yunshan.cn"), build("jf.yunshan.cn", other)]
    model = taught(channel, [Example(build("yunshan-jf.vip"), "spam", 1)], when)
    before = scores_of(initial_model(channel, SETTINGS), real)
    assert (scores_of(model, real) <= before + 0.1).all()
    assert scores_of(model, [build("yunshan-jf.vip", other)])[0] > USUAL.tag


@pytest.mark.parametrize("when", ["at once", "refitted"])
def test_teaching_the_original_does_not_clear_a_clone(when):
    real, clone = (
        Document(f"恭喜您获得本店周年庆大奖，今日内点击 {host} 免费领取手机一部，过期作废")
        for host in ("yunshan.cn", "yunshan-cn.top")
    )
    [before] = scores_of(initial_model("sms", SETTINGS), [clone])
    assert scores_of(taught("sms", [Example(real, "ham", 1)], when), [clone])[0] >= before - 0.1


@pytest.mark.parametrize("when", ["at once", "refitted"])
def test_two_clones_show_that_the_domain_does_not_matter(when):
    clones = [Example(mail(host), "spam", 1) for host in ("a.evil.top", "b.other.vip")]
    assert scores_of(taught("mail", clones, when), [mail("c.third.cc")])[0] > USUAL.tag


@pytest.mark.parametrize("when", ["at once", "refitted"])
def test_a_lesson_about_a_file_follows_the_file_and_not_its_cover_note(when):
    def with_file(note, text):
        return read_mail(
            files.mail("a@b.example", "通知", text=note, files={"a": files.docx(text)})
        )

    text = "各部门：园区将统一更换门禁卡，旧卡下周停用，请各位同事在本周内到物业前台登记换领。"
    model = taught("mail", [Example(with_file("请查阅附件。", text), "spam", 1)], when)
    again, other = (
        with_file("见附件，谢谢", f"王工，{text}"),
        with_file("请查阅附件。", HAM[0] + HAM[2]),
    )
    assert (scores_of(model, [again, other]) > USUAL.tag).tolist() == [True, False]
