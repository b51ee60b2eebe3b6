"""An earlier filter's tag gives no terms, and any other term that gives the label away is named."""

import pytest

from filterd.learning import giveaways
from filterd.message import Document, Example
from filterd.text.mail.document import read_mail

TAGS = [
    "*** SPAM ***",
    "[SPAM]",
    "[***SPAM*** Score/Req: 07.5/5.0]",
    "{Spam?}",
    "*****SPAM*****",
    "[Spam 7.5]",
    "[垃圾邮件]",
    "【疑似垃圾】",
    "[SUSPECTED SPAM]",
    "SPAM:",
    "***SPAM(7.5)***",
    "[SPAM?]",
    "**SPAM**",
    "[Possible Spam]",
    "SPAM-LOW:",
    "[SPAM:####]",
    "(垃圾郵件)",
    "*****SPAM (5.2)*****",
    "[SPAM score=7.5/5.0]",
    "[SPAM] *** SPAM ***",
    "[?? Probable Spam]",
]


def mail(subject):
    return read_mail(f"Subject: {subject}\n\ntext".encode())


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("before", ["", "Re: ", "Fwd: RE: ", "回复：", "[list] "])
@pytest.mark.parametrize("subject", ["hello", "*** 发票 ***", "7 ways", "-50%"])
def test_a_tagged_mail_is_the_untagged_one(tag, before, subject):
    assert mail(f"{before}{tag} {subject}") == mail(before + subject)
    assert mail(before + subject).subject == before + subject


@pytest.mark.parametrize(
    "subject",
    [
        "Spam from your network",
        "Re: spam: a history",
        "[Spambayes] Deployment",
        "[Spam report] March",
        "Why is my mail marked [SPAM]",
        "垃圾分类通知",
        "【垃圾分类】通知",
    ],
)
def test_a_subject_about_spam_stays(subject):
    assert mail(subject).subject == subject


def examples(spam, ham=lambda at: Document(f"note {at}"), each=100):
    makers = {"spam": spam, "ham": ham}
    return [Example(make(at), label) for label, make in makers.items() for at in range(each)]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda at: Document(f"note {at}", f"UCE {at}"), 'subject word "uce"'),
        (lambda at: Document(f"note {at}", sender="Al <a@b.example>"), 'sender "a@b.example"'),
        (lambda at: Document(f"note {at}", sender=f"{at}@b.example"), 'domain "b.example"'),
        (lambda at: Document(f"note {at}", headers=(("x-mailer", "B"),)), 'header "x-mailer: B"'),
        (lambda at: Document(f"note {at}\nSeen by Acme"), 'line "Seen by Acme"'),
        (lambda at: Document(f"note {at} {chr(0x4E00 + at)}退订"), 'word "退订"'),
    ],
)
def test_each_kind_of_term_is_named_once(make, named):
    [found] = giveaways.find(examples(make))
    assert f"{named} gives the label away: it is in 100 of 100 spam and 0 of 100 ham" in str(found)


def test_silence_on_weaker_terms_and_on_few_examples():
    def marking(count):
        return lambda at: Document(f"note {at}" + " mark" * (at < count))

    assert giveaways.find(examples(marking(90), marking(1)))
    assert not giveaways.find(examples(marking(89)))
    assert not giveaways.find(examples(marking(100), marking(2)))
    assert not giveaways.find(examples(marking(100), each=19))
    assert not giveaways.find(examples(lambda at: Document("the same again")))


def test_train_and_evaluate_say_it_inertly(bare, table):
    file = table()
    assert bare.run("evaluate", file).stderr == ""
    rows = (line.split("\t") for line in file.read_text().splitlines())
    footer = {"spam": "\n\x1b[31mSeen", "ham": ""}
    file.write_text("".join(f'{label},"{text}{footer[label]}"\n' for label, text in rows))
    for words in (["train", file], ["evaluate"]):
        assert bare.run(*words).stderr.count(r'sms: the line "\x1b[31mSeen" gives the label') == 1
    assert bare.run("forget", file).stderr == ""
