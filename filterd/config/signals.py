"""The one table of the signals' weights, which `[signals]` overrides."""

from typing import Annotated

from msgspec import Meta

from filterd.config.table import Table

Weight = Annotated[float, Meta(ge=-1000, le=1000)]


class SignalWeights(Table, frozen=True, kw_only=True):
    """Log-likelihood ratios. They are set by judgement, since no corpus has such mail.

    Up to 2 is weak, and alone tags no message whose words lean to ham or to neither side. From 4.5
    a signal tags whatever the words say. docs/signals.md gives the reason for each.
    """

    program: Weight = 20
    script: Weight = 2
    password: Weight = 4.5
    login_page: Weight = 4.5
    active_page: Weight = 2
    unreadable: Weight = 4.5
    damaged: Weight = 1
    misleading_link: Weight = 2
    own_link: Weight = 2.5
    program_link: Weight = 2
    unannounced_program: Weight = 2.5
    image_only: Weight = 2
    qr_link: Weight = 1
    qr_only: Weight = 4.5
    dmarc_fail: Weight = 2
    forged: Weight = 2.5
    two_authors: Weight = 4.5
    own_domain: Weight = 3
    own_name: Weight = 3
    misleading_name: Weight = 2
    lookalike: Weight = 4.5
    namesake: Weight = 2
    reply_elsewhere: Weight = 2
    flagged_upstream: Weight = 4.5
    reply: Weight = -8
    correspondent: Weight = -5
