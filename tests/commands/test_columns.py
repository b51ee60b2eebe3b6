"""A column is the label only if the user says so, or if nothing else could be meant."""

import pytest

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.learning.sources.inputs import Inputs, gather

BOTH = [("spam", "buy now"), ("ham", "see you")]
HAM = [("ham", "buy now"), ("ham", "see you")]
PHONE = "address,date,type,read,body\n1380,2027-01-04,{},1,buy now\n1380,2027-01-05,{},0,see you\n"


@pytest.fixture
def read(tmp_path):
    def read(text, given_as="tables", name="a.csv", **options):
        (tmp_path / name).write_text(text)
        found = gather(Inputs(**{given_as: [str(tmp_path / name)]}, **options), MailSettings())
        return [(each.label, each.document.text) for each in found["sms"]]

    return read


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        *(PHONE.format(*types) for types in ("11", "12", "10")),
        PHONE.format(1, 2).replace(",", "\t"),
        "type,body\n1,buy now\n2,see you\n",
        "address,subject,status,body\n1380,null,normal,buy now\n1381,null,normal,see you\n",
        '[{"address":"1380","type":1,"body":"buy now"},{"type":2,"body":"see you"}]',
    ],
)
def test_a_phones_export_has_no_labels(read, text, name):
    assert read(text, "ham", name) == HAM
    with pytest.raises(InputError, match=r"--label-column|--ham or --spam"):
        read(text, name=name)


@pytest.mark.parametrize(
    "text",
    [
        "type,text\nspam,buy now\nham,see you\n",
        "类别,内容\n1,buy now\n0,see you\n",
        "address,type,label,body\n1380,0,1,buy now\n1380,1,0,see you\n",
        '{"class":1,"text":"buy now"}\n{"type":"ham","text":"see you"}',
    ],
)
def test_sure_labels_need_no_option(read, text):
    assert read(text) == BOTH
    with pytest.raises(InputError, match="without --ham"):
        read(text, "ham")


@pytest.mark.parametrize(
    ("text", "label", "column"),
    [
        ("type,text\n1,buy now\n0,see you\n", "Type", "text"),
        ("odd;words\n1;buy now\n0;see you\n", "odd", "words"),
        ("odd,words\n1,buy now\n0,see you\n", "1", "2"),
        ("13800000000,1,buy now\n13800000001,0,see you\n", "2", "3"),
        ("0,1,Alice,buy now\n1,0,Bobby,see you\n", "2", "4"),
        ('{"odd":1,"words":"buy now"}\n{"odd":0,"words":"see you"}', "odd", "2"),
    ],
)
def test_the_options_settle_what_is_in_doubt(read, text, label, column):
    with pytest.raises(InputError, match=r"--(label|text)-column"):
        read(text)
    assert read(text, label_column=label, text_column=column) == BOTH
    with pytest.raises(InputError, match="--text-column"):
        read(text, "ham")
    assert read(text, "ham", text_column=column) == HAM


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a,b\n1,one\n", {"label_column": "c"}, "no column 'c' for --label-column.*a, b"),
        ("ham,one\n", {"text_column": "3"}, "no column '3' for --text-column"),
        ("is_ham,text\n1,one\n", {"label_column": "is_ham"}, "unclear which label"),
        ('{"is_ham":1,"text":"one"}', {}, "unclear which label"),
        ("label,file\nham,a/1.eml\n", {}, "no column of text"),
    ],
)
def test_refusals(read, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read(text, **options)


def test_each_command_takes_the_options(bare, table):
    file = table()
    file.write_text("".join(f"1\t{line}\tnote\n" for line in file.read_text().splitlines()))
    options = "--label-column", "2", "--text-column", "3"
    assert "80 new" in bare.run("train", file, *options).stdout
    assert "80 forgotten" in bare.run("forget", file, *options).stdout
    other = table("other.tsv", seed=1)
    other.write_text("".join(f"1\t{line}\tnote\n" for line in other.read_text().splitlines()))
    bare.run("evaluate", file, "--test", other, *options)
    assert "from 1" in bare.run("train", file, "--text-column", "0", ok=False).stderr
