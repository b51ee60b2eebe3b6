"""What a trial showed: the figures for scripts, and the same as tables of text for people."""

from typing import NamedTuple

from msgspec import Struct

from filterd.classifier.recipe import Recipe
from filterd.config import Settings
from filterd.learning.evaluate import measures
from filterd.learning.evaluate.measures import (
    FALSE_POSITIVE_RATES,
    Band,
    Curve,
    Estimate,
    Share,
    Suggestion,
)
from filterd.learning.evaluate.trials import Trial
from filterd.message import ACTIONS, Action, Channel, Label


class Summary(Struct, frozen=True):
    """Shares are fractions of 1, with the bounds of a 95% interval."""

    channel: Channel
    method: str
    preset: str
    starter: bool
    messages: dict[Label, int]
    one_minus_auc: Estimate
    spam_missed: dict[str, Estimate]
    """By the share of ham that may be flagged."""
    costs: dict[str, float]
    actions: dict[Label, dict[Action, Share]]
    suggested: dict[str, Suggestion]
    calibration: list[Band]
    notes: list[str]


class TextTable(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def summarise(trial: Trial, settings: Settings, tag_budget: float, hold_budget: float) -> Summary:
    costs, recipe = settings.channel(trial.channel), Recipe.of(trial.channel, settings.classifier)
    scores: dict[Label, measures.Scores] = {
        "ham": trial.scores[~trial.is_spam],
        "spam": trial.scores[trial.is_spam],
    }
    area, *missed = Curve.of(trial.scores, trial.is_spam).estimates()
    return Summary(
        trial.channel,
        trial.method,
        recipe.preset,
        recipe.starter,
        {label: len(each) for label, each in scores.items()},
        area,
        dict(zip(map(str, FALSE_POSITIVE_RATES), missed, strict=True)),
        {"tag_cost": costs.tag_cost, "quarantine_cost": costs.quarantine_cost},
        {label: measures.by_action(each, costs) for label, each in scores.items()},
        {
            "tag_cost": measures.suggest(trial.scores, trial.is_spam, tag_budget),
            "quarantine_cost": measures.suggest(trial.scores, trial.is_spam, hold_budget),
        },
        measures.calibration(trial.scores, trial.is_spam),
        _notes(trial, recipe.starter, settings.classifier.min_examples),
    )


def _notes(trial: Trial, starter: bool, min_examples: int) -> list[str]:
    notes = [
        "The starter was on. It has seen the public corpora, so on those the figures flatter it:"
        " give --no-starter."
        if starter
        else "The starter was off.",
        *trial.notes,
    ]
    if trial.fewest_taught < min_examples:
        notes.append(
            f"A site with fewer than {min_examples:,} examples of each class, as here, would tag"
            " what is shown as quarantine."
        )
    ham = int((~trial.is_spam).sum())
    if ham * FALSE_POSITIVE_RATES[0] < 1:
        notes.append(f"With {ham:,} ham, flagging {percent(FALSE_POSITIVE_RATES[0])} means none.")
    return notes


def percent(fraction: float) -> str:
    # Three digits, but never an exponent, and never 100% for what is not quite all.
    if 0.9995 <= fraction < 1:
        return f"{min(100 * fraction, 99.99):.2f}%"
    return f"{float(f'{100 * fraction:.3g}'):.5f}".rstrip("0").rstrip(".") + "%"


def _interval(estimate: Estimate) -> str:
    return f"{percent(estimate.low)} to {percent(estimate.high)}"


def cost_text(cost: float) -> str:
    return f"{cost:.13g}"


def heading(summary: Summary) -> str:
    ham, spam = summary.messages.values()
    return f"{summary.method} on {ham:,} ham and {spam:,} spam, {summary.preset} preset"


def ranking_table(summary: Summary) -> TextTable:
    figures = {"1-AUC": summary.one_minus_auc} | {
        f"spam missed at {percent(float(rate))} of ham flagged": missed
        for rate, missed in summary.spam_missed.items()
    }
    return TextTable(
        ("at any cost", "value", "95% interval"),
        [(name, percent(each.value), _interval(each)) for name, each in figures.items()],
    )


def action_table(summary: Summary) -> TextTable:
    costs = " and ".join(map(cost_text, summary.costs.values()))
    rows: list[tuple[str, ...]] = [
        (f"{label}: {action}", f"{each.count:,}", percent(each.value), _interval(each))
        for label, shares in summary.actions.items()
        for action, each in zip(ACTIONS, shares.values(), strict=True)
    ]
    return TextTable((f"at costs {costs}", "messages", "share", "95% interval"), rows)


def cost_table(summary: Summary) -> TextTable:
    rows: list[tuple[str, ...]] = []
    for (name, each), verb in zip(summary.suggested.items(), ("flag", "hold"), strict=True):
        budget = f"to {verb} at most {percent(each.budget)} of ham"
        if each.cost and each.ham and each.spam:
            ham = f"{percent(each.ham.value)} ({_interval(each.ham)})"
            rows.append((budget, f"{name} = {cost_text(each.cost)}", ham, percent(each.spam.value)))
        else:
            rows.append((budget, each.why_not or "", "", ""))
    return TextTable(("budget", "lowest cost", "ham", "spam"), rows)


def tables(summary: Summary) -> list[TextTable]:
    return [ranking_table(summary), action_table(summary), cost_table(summary)]
