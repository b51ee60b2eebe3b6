"""`filterd check`: verdicts, with no side effect and no daemon."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import click

from filterd.cli import Invocation
from filterd.cli.terminal import inert, print_json
from filterd.learning.sources import files, mailstore
from filterd.message import CHANNELS, Channel, Document, Message, Verdict
from filterd.pipeline.judge import Judge
from filterd.pipeline.live import LiveJudge
from filterd.text.charset import decode

_MAILS_AT_ONCE = 200
_PREVIEW = 60


class _Batch(NamedTuple):
    channel: Channel
    documents: list[Document]
    names: Sequence[str] = ()


@click.command("check")
@click.argument("text", required=False)
@click.option("--lines", multiple=True, metavar="FILE", help="Text with a message on each line.")
@click.option("--mail", multiple=True, metavar="PATH", help="A .eml, mbox, Maildir or folder.")
@click.option("--channel", type=click.Choice(CHANNELS), help="By default sms, but mail for --mail.")
@click.option("--sender", default="", help="The envelope sender, for rules.")
@click.option("--recipient", "recipients", multiple=True, help="An envelope recipient, for rules.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each message.")
@click.option("--explain", is_flag=True, help="List each message's strongest terms.")
@click.pass_obj
def command(
    invocation: Invocation,
    text: str | None,
    lines: Sequence[str],
    mail: Sequence[str],
    channel: Channel | None,
    sender: str,
    recipients: Sequence[str],
    as_json: bool,
    explain: bool,
) -> None:
    """Say what would become of messages. Nothing is held, taught or logged.

    There is one verdict for TEXT, then for each line, then for each mail. - is standard input.
    """
    if text is None and not lines and not mail:
        raise click.UsageError("give a TEXT, --lines FILE or --mail PATH; - is standard input")
    if [text, *lines, *mail].count(files.STANDARD_INPUT) > 1:
        raise click.UsageError("standard input (-) can be read only once")
    if text and os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a long name)
        if lines or mail:
            raise click.UsageError(f"{text} is a file; give --lines or --mail before each file")
        click.echo("Checking these words. To check the file, give --lines or --mail.", err=True)
    explain = explain or not (lines or mail)
    judge = LiveJudge(invocation.settings, invocation.store, read_only=True).judge
    for batch in _batches(judge, text, lines, mail):
        envelope = Message(channel or batch.channel, "check", "", sender, recipients)
        judged = judge.verdicts([envelope] * len(batch.documents), batch.documents, explain=explain)
        verdicts = [verdict for verdict, _ in judged]
        if as_json:
            print_json(verdicts)
        else:
            click.echo("".join(_described(batch, verdicts)), nl=False)


def _batches(
    judge: Judge, text: str | None, lines: Sequence[str], mail: Sequence[str]
) -> Iterator[_Batch]:
    if text == files.STANDARD_INPUT:
        with files.opened(text) as source:
            typed = decode(source.whole(files.MAX_LINE_BYTES, "give it as --lines or --mail"))
        yield _Batch("sms", [Document(typed.rstrip("\r\n"))])
    elif text is not None:
        # Python decodes arguments as UTF-8, which a GBK terminal does not send.
        yield _Batch("sms", [Document(decode(os.fsencode(text)))])
    for path in lines:
        yield from (_Batch("sms", list(map(Document, some))) for some in files.lines(path))
    for path in mail:
        raws = mailstore.mails(path, judge.settings.mail.max_bytes)
        read = ((name, judge.read(raw)) for name, raw in raws)
        while some := list(islice(read, _MAILS_AT_ONCE)):
            yield _Batch("mail", [document for _, document in some], [name for name, _ in some])


def _described(batch: _Batch, verdicts: Sequence[Verdict]) -> Iterator[str]:
    for at, (document, verdict) in enumerate(zip(batch.documents, verdicts, strict=True)):
        shown = document.subject or document.text
        preview = " ".join(shown[:_PREVIEW].split()) + "…" * (len(shown) > _PREVIEW)
        name = f"{batch.names[at]}  " if batch.names else ""
        reason = "" if verdict.reason == "model" else f"[{verdict.reason}]  "
        yield f"{verdict.action:<10}  {verdict.probability:.3f}  {inert(name + reason + preview)}\n"
        for evidence in verdict.terms or ():
            yield f"{evidence.weight:>+17.2f}  {inert(evidence.term)}\n"
