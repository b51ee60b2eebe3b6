"""Which copies of a message are kept: the held one, and those that are only for review or record.

Nobody waits for a copy that is not held, so one that cannot be stored is only counted.
"""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from filterd import metrics
from filterd.config import Settings
from filterd.errors import UnavailableError
from filterd.message import CHANNELS
from filterd.pipeline.group_commit import GroupCommit
from filterd.pipeline.samples import Sampler
from filterd.policy.decide import GOES_ON, Case, Decision
from filterd.policy.outcome import Outcome
from filterd.store.ids import new_id
from filterd.store.quarantine import Copy
from filterd.store.states import Kept


def held_copy(case: Case, outcome: Outcome) -> Copy:
    return _copy("held", case, _due(case, outcome, outcome.held))


class Copies:
    def __init__(self, commits: GroupCommit) -> None:
        self._commits = commits
        self._samplers = {channel: Sampler() for channel in CHANNELS}

    def keep(self, settings: Settings, case: Case, outcome: Outcome) -> None:
        """Keep any copies that are not held. An outcome with no id yet gets that of the first."""
        if outcome.fate in GOES_ON and (copy := self._delivered(settings, case, outcome)):
            self._keep(copy, outcome)
        if outcome.rejected and (copy := _rejected(case, outcome)):
            self._keep(copy, outcome)

    def _keep(self, copy: Copy, outcome: Outcome) -> None:
        outcome.id = outcome.id or copy.id
        self._commits.keep(copy, _count_loss)

    def _delivered(self, settings: Settings, case: Case, outcome: Outcome) -> Copy | None:
        """A message that is tagged or only observed, or else a sample."""
        if any(map(_is_flagged, outcome.decisions)):
            if not settings.quarantine.tagged_days:
                return None
            due = _due(case, outcome)
            return _copy("tagged", case, {to: due[to] for to in due if _is_flagged(due[to])})
        channel = case.message.channel
        per_day = settings.channel(channel).sample_per_day
        if not (per_day and _is_instructive(case, outcome)):
            return None
        copy = _copy("sampled", case, _due(case, outcome))
        copy.per_day = per_day
        is_wanted = self._samplers[channel].wants(copy.id, copy.score, copy.received, per_day)
        return copy if is_wanted else None


def _rejected(case: Case, outcome: Outcome) -> Copy | None:
    due = _due(case, outcome, outcome.rejected)
    if not (due := {to: due[to] for to in due if due[to].policy.settings.keep_rejected}):
        return None
    copy = _copy("rejected", case, due)
    # It is never sent, so it outlives its validity, and has no ticket for a receipt.
    copy.message = replace(case.message, recipient_options=(), valid_until=None)
    return copy


def _is_flagged(decision: Decision) -> bool:
    return decision.action != "pass" and decision.fate in GOES_ON


def _is_instructive(case: Case, outcome: Outcome) -> bool:
    """Whether the model passed it without having been taught it. Our users' mail is private."""
    is_own_mail = (case.message.channel, case.message.context.direction) == ("mail", "out")
    by_model = outcome.decision.reason.cause in ("model", "signals")
    return by_model and outcome.is_delivered_to_all and not (is_own_mail or case.assessment.taught)


def _due(case: Case, outcome: Outcome, only: Sequence[str] = ()) -> dict[str, Decision]:
    due = dict(zip(case.message.recipients or [""], outcome.decisions, strict=True))
    return {to: due[to] for to in only} if only else due


def _copy(kept: Kept, case: Case, due: dict[str, Decision]) -> Copy:
    """One copy for these recipients, under the first one's reason."""
    now, message, first = time.time(), case.message, next(iter(due.values()))
    content = message.content
    parts = message.parts or [content if isinstance(content, bytes) else content.encode()]
    return Copy(
        new_id(now),
        kept,
        now,
        message,
        case.document,
        list(due),
        parts,
        first.score,
        first.reason,
        first.policy.name,
        case.signals,
        first.action,
        case.message_id,
        links=case.links,
    )


def _count_loss(failure: UnavailableError | None) -> None:
    if failure:
        metrics.count_error("tagged_copy")
