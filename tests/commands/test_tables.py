"""Tables as people save or type them give the same examples, or an error that names the line."""

import codecs
import csv
import gzip
import io
import json
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.config import MailSettings
from filterd.errors import InputError
from filterd.learning.sources import export, files, rows
from filterd.learning.sources.inputs import Inputs, gather
from filterd.message import Document, Example
from filterd.text.mail.document import read_mail

CLEAN = [
    ("ham", "您的验证码是482913，五分钟内有效。"),
    ("spam", '代开发票, 点数优惠; 联系"王经理"'),
    ("ham", "明天下午三点开会\n请准时参加"),
    ("spam", "WIN cash now!\tText 80086"),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(data, name="table", given_as="tables", notes=None):
        file = folder / name
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        inputs = Inputs(**{given_as: [str(file)]})
        return gather(inputs, MailSettings(), note=([] if notes is None else notes).append)

    return read


def pairs(found):
    assert list(found) == ["sms"]
    return [(example.label, example.document.text) for example in found["sms"]]


def saved(table, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(table)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for row in table:
            sheet.append(row)
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("delimiter", ",\t;")
def test_every_way_to_save_a_table(read, delimiter, encoding):
    tops = [[], [["label", "text"]], [["短信样本"], [], ["标签", "内容"]], [["短信样本", ""]]]
    for top in tops:
        for order in (1, -1):
            for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
                table = [row[::order] for row in [*top, *CLEAN, ["", ""]]]
                text = saved(table, delimiter=delimiter, quoting=quoting)
                assert pairs(read(text.encode(encoding))) == CLEAN, text


@pytest.mark.parametrize(
    "names",
    [
        "HAM Spam",
        "0 1",
        "0.0 1.0",
        "0e+00 1e+00",
        "正常 垃圾",
        "正常短信 垃圾短信",
        "FALSE True",
        "０ １",
    ],
)
def test_labels(read, names):
    name = dict(zip(("ham", "spam"), names.split(), strict=True))
    assert pairs(read(saved((f" {name[label]} ", text) for label, text in CLEAN))) == CLEAN


@pytest.mark.parametrize(
    "header",
    [None, ["id", "date", "Message", "is_spam"], ["", "日期", "原文", "标签(1=垃圾)"]],
)
def test_other_columns_are_ignored(read, header):
    table = [
        (at, "2024-01-05", text, int(label == "spam")) for at, (label, text) in enumerate(CLEAN)
    ]
    assert pairs(read(saved([header, *table] if header else table))) == CLEAN


def test_a_sender_column_does_not_make_an_sms_a_mail(read):
    found = read("from,text,label,channel\n10086,话费已到账,ham,cmcc\n")
    assert [example.document for example in found["sms"]] == [Document("话费已到账")]


@pytest.mark.parametrize(
    "texts",
    [
        ['"never closed', "second", "third"],
        ['"opens here', "is not swallowed", 'closes here"'],
        ['"Hi" she said', 'a 5" screen', "page\x0cbreak\u2028and more"],
    ],
)
def test_a_table_with_no_quoting_keeps_its_quotation_marks(read, texts):
    assert pairs(read("".join(f"ham\t{text}\n" for text in texts))) == [("ham", t) for t in texts]


def test_typed_commas_and_titles_are_reported(read):
    notes = []
    found = read("My samples\nham, see you\nspam,buy now, pay later\n", notes=notes)
    assert pairs(found) == [("ham", "see you"), ("spam", "buy now, pay later")]
    assert "line 1: taken for a title" in notes[0]
    assert "line 3: the extra cells" in notes[1]


@pytest.mark.parametrize(
    "data",
    [
        saved(CLEAN, lineterminator="\r", quoting=csv.QUOTE_ALL),
        saved(CLEAN).replace("会\n", "会\r\n"),
        "".join(f"{label}, {saved([[text]], quoting=csv.QUOTE_ALL)}" for label, text in CLEAN),
        "sep=;\n" + saved(CLEAN, delimiter=";"),
        saved([["v1", "v2", "", ""], *[[*row, "", ""] for row in CLEAN]]),
        saved([["短信", "2024"], ["label", "text"], *CLEAN]),
        saved([["label", "text"], *CLEAN[:2], ["label", "text"], *CLEAN[2:]]),
        gzip.compress(saved(CLEAN).encode()),
        codecs.BOM_UTF16_BE + saved(CLEAN).encode("utf-16-be"),
        "\n\n".join(json.dumps({"Label": label == "spam", "body": text}) for label, text in CLEAN),
        json.dumps([{"text": text, "label": label} for label, text in CLEAN], indent=2),
        workbook(
            notes=[["read me"]], data=[["样本"], [], ["内容", "类别"], *(r[::-1] for r in CLEAN)]
        ),
        workbook(one=[[int(a == "spam"), b] for a, b in CLEAN[:2]], two=CLEAN[2:]),
    ],
    ids=range(13),
)
def test_other_forms(read, data):
    assert pairs(read(data)) == CLEAN


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("ham\tone\n\nspma\ttwo\n", "line 3: 'spma' is not a label"),
        ("spma\tone\nham\ttwo\n", "line 1: has no label"),
        ('label,text\nham,"one\ntwo"\n,three\n', "line 4: has no label"),
        ('"ham","one"\n"spam","two\n', "line 2: a quoted cell"),
        ("text,label\none,ham\ntwo, three,spam\n", "line 3: has 3 cells, not 2"),
        ("is_ham,text\n1,one\n0,two\n", "unclear which label is spam"),
        ("label (0=spam),text\n1,one\n0,two\n", "unclear which label is spam"),
        ("ham,Alice,hello there\nspam,Bobby,buy now\n", "the text could be in more than one"),
        ("0,1,hello\n1,0,buy now\n", "the label could be in more than one"),
        ("one\ntwo\n", "--ham or --spam"),
        ("label,text\n", "a header but no examples"),
        ("", "holds no examples"),
        ('{"label":"ham","text":"a"}\n{"label":"ham",\n', "line 2: is not one JSON object"),
        ('{"label":"ham","words":"a"}\n', 'line 1: has no "text"'),
        ('{"label":"ham","text":["a"]}\n', "line 1: the text is not a string"),
        ('[\n{"label":"ham",\n"text":"a"},\n{"text":"b"}]', "line 4: has no label"),
        ("From: a@example.org\nSubject: b\n\nc\n", "is mail"),
        ("ham\t你好\n".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        ("ham\t明天下午开会\n".encode() * 50 + "spam\t发票\n".encode("gbk"), "line 51: damaged"),
        (gzip.compress(b"ham\tone\n" * 99)[:-9], "gzip data is damaged"),
        (b"\xd0\xcf\x11\xe0 old Excel", "save it as .xlsx"),
        (workbook(data=CLEAN)[:900], "not an .xlsx workbook"),
        (workbook(data=[*CLEAN, ["maybe", "text"]]), "sheet 'data', row 5: 'maybe'"),
    ],
    ids=range(23),
)
def test_a_bad_table_is_refused_with_the_cause(read, data, cause):
    with pytest.raises(InputError) as refusal:
        read(data)
    assert cause in str(refusal.value)


def test_a_file_of_one_class(read):
    texts = [text for _, text in CLEAN]
    spam = [("spam", text) for text in texts]
    assert pairs(read(saved([text] for text in texts), "a.csv", "spam")) == spam
    assert pairs(read(saved([["id", "内容"], *enumerate(texts, 7)]), "a.csv", "spam")) == spam
    assert pairs(read(workbook(a=[[text] for text in ["text", *texts]]), "a.xlsx", "spam")) == spam
    assert pairs(read("\n".join(json.dumps({"text": t}) for t in texts), "a.jsonl", "spam")) == spam
    lines = ["From: Mum", '"Yes, I will"', "Yes, tomorrow", "No, thanks"]
    assert pairs(read("\r\n\r\n".join(lines), "a.txt", "ham")) == [("ham", t) for t in lines]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "0\tone\n1\ttwo\n"),
        ("a.csv", saved(CLEAN)),
        ("a.xlsx", workbook(a=[["one", 0], ["two", 1]])),
        ("a.jsonl", '{"label": "ham", "text": "one"}'),
    ],
    ids=range(4),
)
def test_a_labelled_table_is_not_taught_as_one_class(read, name, data):
    with pytest.raises(InputError, match="without --spam"):
        read(data, name, "spam")


def test_a_row_with_a_subject_is_the_mail_that_it_stands_for(read):
    body = '<p>您的<a href="https://example.org/a">发票</a></p>'
    row = {"label": "ham", "from": "财务 <a@example.org>", "subject": "发票", "body": body}
    [example] = read(json.dumps(row | {"html": True}))["mail"]
    raw = (
        f"From: 财务 <a@example.org>\nSubject: 发票\nContent-Type: text/html; charset=gbk\n\n{body}"
    )
    assert example.document.identity() == read_mail(raw.encode("gbk")).identity()
    assert (example.document.text, example.document.links) == (
        "您的发票",
        ("https://example.org/a",),
    )


TEXTS = st.lists(
    st.sampled_from([*"\"'=+-@,;\t\r\n 0发\0＝\ufeff", "ham", "\nspam\t", "\nham,"]), max_size=6
).map("".join)
DOCUMENTS = st.builds(
    Document,
    TEXTS,
    TEXTS,
    TEXTS,
    st.tuples(st.tuples(TEXTS, TEXTS)),
    st.tuples(TEXTS),
    st.just(()),
    TEXTS,
    st.booleans(),
)
EXAMPLES = st.builds(Example, DOCUMENTS, st.sampled_from(["ham", "spam"]), st.floats(0, 2e9))


@pytest.mark.parametrize("form", export.FORMATS)
@given(
    st.dictionaries(st.sampled_from(["mail", "sms"]), st.lists(EXAMPLES, min_size=1), min_size=1)
)
def test_an_export_reads_back_exactly(read, form, examples):
    flat = [(channel, example) for channel in examples for example in examples[channel]]
    assert read(b"".join(export.encoded(flat, form))) == examples


@pytest.mark.parametrize("text", ["=1+1", "+86", "-2+3", "@SUM(A1)", "\t=A1", "＝A1", "007", "1/2"])
def test_exported_text_is_no_formula_or_number(text):
    data = b"".join(export.encoded([("mail", Example(Document(text, text, text), "ham"))], "csv"))
    [row] = csv.DictReader(io.StringIO(data.decode("utf-8-sig")))
    assert row["text"] == row["subject"] == row["sender"] == f"'{text}"


def test_limits(read, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    monkeypatch.setattr(rows, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="larger than 1 MB"):
        read(gzip.compress(b"ham\tone\n" * 200_000))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(2 << 20))
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        read(packed.getvalue())
    (tmp_path / "endless").write_bytes(b"a" * (files.MAX_LINE_BYTES + 1))
    with pytest.raises(InputError, match="a line longer than 16 MB"):
        list(files.lines(str(tmp_path / "endless")))
