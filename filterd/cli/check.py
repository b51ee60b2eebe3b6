"""`filterd check`: verdicts, with no side effect and no daemon."""

import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import click

from filterd.addresses import typed_client
from filterd.cli import Invocation
from filterd.cli.findings import links_and_files, signal_line
from filterd.cli.inputs import encoding_option
from filterd.cli.terminal import inert, one_line, print_json
from filterd.learning.sources import files, mailstore
from filterd.message import CHANNELS, DIRECTIONS, Channel, Direction, Document, Message
from filterd.pipeline.judge import Judge, Judgement
from filterd.pipeline.live import LiveJudge
from filterd.policy.outcome import RecipientVerdict, Verdict
from filterd.text.charset import decode

_BYTES_AT_ONCE = 2**20
_PREVIEW = 60


class _Batch(NamedTuple):
    channel: Channel
    contents: Sequence[bytes | str]
    names: Sequence[str] = ()


@click.command("check")
@click.argument("text", required=False)
@click.option("--lines", multiple=True, metavar="FILE", help="Text with a message on each line.")
@click.option("--mail", multiple=True, metavar="PATH", help="A .eml, mbox, Maildir or folder.")
@encoding_option
@click.option("--channel", type=click.Choice(CHANNELS), help="By default sms, but mail for --mail.")
@click.option("--sender", default="", help="The envelope sender.")
@click.option(
    "--recipient", "recipients", multiple=True, help="An envelope recipient. May be repeated."
)
@click.option("--account", default="", help="The SASL user or the SMS login.")
@click.option("--client", default="", metavar="IP", help="The address that it comes from.")
@click.option(
    "--direction",
    type=click.Choice(DIRECTIONS),
    help="By default out with an account or a local client, and otherwise in.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each message.")
@click.option(
    "--explain", is_flag=True, help="List each message's signals, strongest terms, links and files."
)
@click.pass_obj
def command(
    invocation: Invocation,
    text: str | None,
    lines: Sequence[str],
    mail: Sequence[str],
    encoding: str,
    channel: Channel | None,
    sender: str,
    recipients: Sequence[str],
    account: str,
    client: str,
    direction: Direction | None,
    as_json: bool,
    explain: bool,
) -> None:
    """Say what would become of messages. Nothing is held, taught, logged or counted.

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
    live = LiveJudge(invocation.settings, invocation.store, read_only=True, or_copy=True)
    if live.outage:
        note = f"Going by this node's copy of the models and rules. {live.outage}"
        click.echo(one_line(note), err=True)
    judge = live.judge
    # All that is loaded by now lasts until the end, so the collector need not look through it.
    gc.freeze()
    for batch in _batches(judge, text, lines, mail, encoding):
        own = channel or batch.channel
        context = judge.settings.context(own, account, typed_client(client), direction)
        # One at a time, so that each message's objects are freed while they are in the cache.
        judged = (
            judge.one(
                Message(own, "check", content, sender, recipients, context=context), explain=explain
            )
            for content in batch.contents
        )
        if as_json:
            print_json(Verdict.of(each.case.message, each.outcome()) for each in judged)
        else:
            click.echo("".join(_described(batch.names, judged, explain)), nl=False)


def _batches(
    judge: Judge, text: str | None, lines: Sequence[str], mail: Sequence[str], encoding: str
) -> Iterator[_Batch]:
    if text == files.STANDARD_INPUT:
        with files.opened(text, encoding) as source:
            typed = source.decoded(
                source.whole(files.MAX_LINE_BYTES, "give it as --lines or --mail")
            )
        yield _Batch("sms", [typed.rstrip("\r\n")])
    elif text is not None:
        # Python decodes arguments as UTF-8, which a GBK terminal does not send.
        yield _Batch("sms", [decode(os.fsencode(text))])
    for path in lines:
        yield from (_Batch("sms", some) for some in files.lines(path, encoding))
    for path in mail:
        raws = mailstore.mails(path, judge.settings.mail.max_bytes)
        some: list[tuple[str, bytes]] = []
        size = 0
        for name, raw in raws:
            some.append((name, raw))
            size += len(raw)
            if size > _BYTES_AT_ONCE:
                yield _Batch("mail", [raw for _, raw in some], [name for name, _ in some])
                some, size = [], 0
        yield _Batch("mail", [raw for _, raw in some], [name for name, _ in some])


def _described(names: Sequence[str], judged: Iterable[Judgement], explain: bool) -> Iterator[str]:
    for at, each in enumerate(judged):
        document, verdict = each.case.document, Verdict.of(each.case.message, each.outcome())
        shown = document.subject or document.text or document.asides
        preview = " ".join(shown[:_PREVIEW].split()) + "…" * (len(shown) > _PREVIEW)
        line = (f"{names[at]}  " if names else "") + _grounds(verdict) + preview
        yield f"{verdict.action:<10}  {verdict.probability:.3f}  {inert(line)}\n"
        for own in verdict.recipients or ():
            yield f"  {own.action:<15}  {inert(_grounds(own) + own.recipient)}\n"
        if explain:
            yield from _explained(document, verdict)


def _explained(document: Document, verdict: Verdict) -> Iterator[str]:
    for signal in verdict.signals or ():
        yield f"{signal.weight:>+17.2f}  {one_line(signal_line(signal))}\n"
    for evidence in verdict.terms:
        yield f"{evidence.weight:>+17.2f}  {inert(evidence.term)}\n"
    for heading, text in links_and_files(document):
        yield f"{'':12}{heading}: {one_line(text)}\n"


def _grounds(verdict: Verdict | RecipientVerdict) -> str:
    reason = "" if verdict.reason == "model" else f"[{verdict.reason}]  "
    return f"{reason}[policy {verdict.policy}]  " if verdict.policy else reason
