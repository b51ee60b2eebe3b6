"""The commands of `filterd quarantine` that decide: release, approve, cancel, spam and delete."""

import asyncio
import math
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import click
from msgspec import structs

from filterd.cli import Invocation
from filterd.cli.reviewing import actor, json_option, scope_options, words
from filterd.cli.terminal import one_line, print_json, progress
from filterd.errors import FilterdError
from filterd.review import approval, campaigns, view
from filterd.review.choices import MAX_CHOSEN, Choice, Report, carry_out
from filterd.store import Store
from filterd.store.filters import Filter

_FATES = {
    "released": "released",
    "queued": "queued; the daemon sends it as soon as it can",
    "deleted": "deleted",
    "dismissed": "reviewed; it was delivered already",
    "cancelled": "held again",
}
_LATE = "sent before it could be stopped, or being sent"
_DOING = {"release": "Releasing", "cancel": "Stopping"}

_no_teach = click.option("--no-teach", is_flag=True, help="Do not teach the messages as ham.")
_reason = click.option(
    "--reason", type=words, default="", metavar="TEXT", help="Why, for the history and the trace."
)
_campaign = click.option("--campaign", is_flag=True, help="Each ID stands for its whole campaign.")


def _deciding(function: Callable[..., None]) -> click.Command:
    for decorate in (
        click.pass_obj,
        json_option,
        scope_options,
        click.option("--all", "every", is_flag=True, help="All of an --account or a --carrier."),
        _campaign,
        click.option("--recipient", type=words, metavar="ADDRESS", help="For this one alone."),
        click.argument("ids", metavar="[ID]...", type=words, nargs=-1),
    ):
        function = decorate(function)
    return click.command()(function)


@_deciding
@_no_teach
def release(invocation: Invocation, no_teach: bool, **options: Any) -> None:
    """Send held messages on, and teach them as ham. A tagged one is only taught."""
    _decide(invocation, Choice("release", teach=not no_teach), **options)


@_deciding
@_reason
def spam(invocation: Invocation, reason: str, **options: Any) -> None:
    """Delete messages, and teach them as spam."""
    _decide(invocation, Choice("spam", reason=reason), **options)


@_deciding
@_reason
def delete(invocation: Invocation, reason: str, **options: Any) -> None:
    """Delete messages, also released ones that are not yet sent, and teach nothing."""
    _decide(invocation, Choice("delete", reason=reason), **options)


@_deciding
@click.option("--search", type=words, default="", metavar="WORDS", help="Only those with these.")
@_reason
def cancel(invocation: Invocation, reason: str, **options: Any) -> None:
    """Stop releases that are not yet sent, and hold their messages again.

    An ID is a message's, or that of a whole release, as `progress` lists it. Here --all by itself
    stops every release.
    """
    ids, choice = options["ids"], Choice("cancel", reason=reason)
    if any(map(invocation.store.audit.find, ids)):
        if ids[1:] or any(
            value for name, value in options.items() if name not in ("ids", "as_json")
        ):
            raise click.UsageError("a whole release is stopped by its ID alone")
        choice, options["ids"] = structs.replace(choice, decision=ids[0]), ()
    _decide(invocation, choice, **options)


def _decide(
    invocation: Invocation,
    choice: Choice,
    ids: Sequence[str],
    recipient: str | None,
    campaign: bool,
    every: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    store, filter = invocation.store, Filter(**fields)
    if not choice.decision and every == bool(ids):
        raise click.UsageError("give either an ID or --all")
    if every and choice.action != "cancel" and not (filter.account or filter.carrier):
        raise click.UsageError("--all needs --account or --carrier")
    choice = structs.replace(choice, ids=ids, recipient=recipient, all=every, filter=filter)
    if campaign and choice.action == "cancel":
        keys = store.queue.campaigns(ids)
        choice = structs.replace(choice, campaigns=keys, ids=() if keys else ids)
    elif campaign and (entries := list(store.queue.entries(ids))):
        keys = list({entry.campaign for entry in entries})
        filter = structs.replace(filter, shelf=entries[0].shelf)
        choice = structs.replace(choice, campaigns=keys, filter=filter)
    with progress(_DOING.get(choice.action, "Deleting")) as advance:
        report = asyncio.run(
            carry_out(invocation.settings, store, actor(), choice, progress=advance)
        )
    if as_json:
        print_json([report])
    else:
        _tell(choice, report)
    _complain(choice, report)


def _tell(choice: Choice, report: Report) -> None:
    fates: Counter[str] = Counter(result.fate for result in report.results)
    if len(report.results) > max(MAX_CHOSEN, len(choice.ids)):
        lines = [f"{fates[fate]:,} {_FATES[fate]}" for fate in _FATES if fates[fate]]
    else:
        lines = [f"{one.id} {_FATES[one.fate]}" for one in report.results if one.fate in _FATES]
    if fates["late"]:
        lines.append(f"{fates['late']:,} {_LATE}")
    if report.taught:
        label = "spam" if choice.action == "spam" else "ham"
        lines.append(f"Taught {report.taught} as {label}. To undo: quarantine undo {report.event}")
    if fates["queued"]:
        lines.append(f"To watch or stop it: quarantine progress, quarantine cancel {report.event}")
    if lines:
        click.echo("\n".join(lines))


def _complain(choice: Choice, report: Report) -> None:
    problems = [] if report.results else ["no such messages are waiting"]
    named = set(choice.ids)
    for result in report.results:
        if result.fate == "absent":
            whom = f" for {choice.recipient}" if choice.recipient else ""
            sent = " to be sent" * (choice.action == "cancel")
            problems.append(f"{result.id}: {view.AbsentError()}{sent}{whom}")
        elif result.fate == "failed":
            reasons = "; ".join(f"{to}: {reason}" for to, reason in result.errors.items())
            sent = f"released to {', '.join(result.released)}, but " if result.released else ""
            problems.append(f"{result.id}: {sent}still held for {reasons}")
        elif result.id in named and (result.fate == "late" or result.released):
            whom = f"for {', '.join(result.released)}, " if result.released else ""
            problems.append(f"{result.id}: {whom}{_LATE}")
    for problem in problems[:-1]:
        click.echo(f"filterd: {one_line(problem)}", err=True)
    if problems:
        raise FilterdError(problems[-1])


@click.command()
@click.argument("id", type=words)
@_campaign
@click.option("--template", default="", metavar="TEXT", help="Approve this, in place of the draft.")
@click.option("--yes", is_flag=True, help="Approve the draft as it is.")
@click.option("--transactional", is_flag=True, help="Its texts go even to those who opted out.")
@_no_teach
@json_option
@click.pass_obj
def approve(
    invocation: Invocation,
    id: str,
    campaign: bool,
    template: str,
    yes: bool,
    transactional: bool,
    no_teach: bool,
    as_json: bool,
) -> None:
    """Release an outbound SMS or its campaign, and approve its template.

    The template is for that account. Without --yes or --template it only prints the draft, and
    the command that approves it.
    """
    store = invocation.store
    pick = _shown_campaign(store, id) if campaign else id
    chosen = approval.Approval(
        ids=() if campaign else [pick],
        campaigns=[pick] if campaign else (),
        template=template,
        transactional=transactional,
        teach=not no_teach,
    )
    draft = approval.preview(store, chosen)
    if not as_json:
        click.echo(one_line(f"Template for {draft.account}: {draft.template}"))
        click.echo(f"It matches {draft.matched:,} of {draft.messages:,}.")
        for text in draft.unmatched:
            click.echo(one_line(f"Not matched: {text}"))
    if not (yes or template):
        if as_json:
            print_json([{**structs.asdict(draft), "id": pick}])
            return
        if draft.problem:
            click.echo(one_line(f"It needs editing: {draft.problem}."))
        flags = ["--campaign"] * campaign + ["--transactional"] * transactional
        flags += ["--no-teach"] * no_teach
        again = shlex.join(["quarantine", "approve", pick, *flags, "--template", draft.template])
        click.echo(one_line(f"Nothing is changed yet. To approve and release: {again}"))
        return
    chosen = structs.replace(chosen, template=draft.template)
    with progress("Releasing"):
        done = asyncio.run(approval.approve(invocation.settings, store, actor(), chosen))
    if as_json:
        print_json([done])
    else:
        click.echo(f"Added as rule {done.rule.id}. To undo: quarantine undo {done.rule_event}")
        _tell(chosen.release(), done.release)
    _complain(chosen.release(), done.release)


def _shown_campaign(store: Store, id: str) -> str:
    """A message's campaign, stamped so that what joins it after the draft is left out.

    The id may be a stamped campaign already, as in the command that a draft prints.
    """
    if "@" in id:
        return id
    campaigns.gather(store, "held", math.inf)
    for name in store.queue.campaigns([id]):
        for group in store.queue.groups(Filter(campaign=name), 1):
            return group.latest.campaign
    raise view.AbsentError


COMMANDS = release, approve, cancel, spam, delete
