"""Taking out of a reply whatever too few rows stand behind, so that the run can go on without it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dsml_flower.federation.messages import Reply
from dsml_flower.federation.score_messages import Evaluation
from dsml_flower.federation.study_messages import Description
from dsml_flower.models.tally import WITHHELD
from dsml_flower.site.policy import Policy
from dsml_flower.tables.summary import ColumnSummary, Counts, Summary
from dsml_flower.tables.table import Column, Table
from dsml_flower.wording.text import quoted

Key = TypeVar("Key")


def withhold(reply: Reply, policy: Policy, held_back: Policy) -> Reply:
    if policy.min_group_rows > 1 and isinstance(reply, Description):
        return _description(reply, policy.min_group_rows, held_back.min_group_rows)
    if held_back.min_group_rows > 1 and isinstance(reply, Evaluation):
        return withheld_evaluation(reply, held_back.min_group_rows)
    return reply


def without_thin_columns(table: Table, least: int) -> Table:
    """A numeric column whose mean is withheld counts as missing, or the gradients would carry its few values."""
    numeric = {name: column for name, column in table.columns.items() if column.levels is None and least > 1}
    thin = [name for name, column in numeric.items() if 0 < np.sum(~column.missing()) < least]
    return replace(table, columns=table.columns | {name: Column(np.full(table.rows, np.nan)) for name in thin})


def hidden_counts(counts: Mapping[Key, int], least: int) -> set[Key]:
    """The small counts; and the next smallest, if the total would otherwise give them away."""
    hidden = {key for key, count in counts.items() if 0 < count < least}
    others = [key for key, count in counts.items() if count >= least]
    if others and 0 < sum(counts[key] for key in hidden) < least:
        hidden.add(min(others, key=counts.__getitem__))
    return hidden


def _description(reply: Description, least: int, least_held_back: int) -> Description:
    # A fold's figures differ from the whole's by the held-back rows, so those must be many enough too.
    thin = {
        whole.name
        for fold in reply.folds
        for whole, part in zip(reply.summary.columns, fold.columns, strict=True)
        if 0 < whole.present - part.present < least_held_back
    }
    folds = tuple(withheld_summary(fold, least, thin) for fold in reply.folds)
    folds = tuple(map(_uncounted, folds)) if least_held_back > 1 else folds
    return replace(reply, summary=withheld_summary(reply.summary, least), folds=folds)


def withheld_summary(summary: Summary, least: int, thin: Collection[str] = ()) -> Summary:
    columns = tuple(_column(column, least, column.name in thin) for column in summary.columns)
    told = [
        f"{'the few values' if column.kind == 'number' else 'rare categories'} of {quoted(column.name)}"
        for column in columns
        if column.withheld
    ]
    labels = _named(summary.labels, least)
    summary = summary.with_condition_withheld(least)
    summary = replace(summary, unnamed_labels=len(labels) < len(summary.labels))
    if summary.unnamed_labels:
        told.append(f"rare values of {quoted(summary.origin.label)}")
    classes = summary.labels if summary.outcomes is None else summary.outcomes
    hidden = hidden_counts({name: count or 0 for name, count in classes.items()}, least)
    counts = {name: None if name in hidden else count for name, count in classes.items()}
    told += ["class counts"] * bool(hidden)
    if summary.outcomes is None:
        return replace(summary, columns=columns, labels={name: counts[name] for name in labels}, withheld=tuple(told))
    return replace(summary, columns=columns, labels=labels, outcomes=counts, withheld=tuple(told))


def _column(column: ColumnSummary, least: int, thin: bool) -> ColumnSummary:
    if column.levels is not None:
        levels = _named(column.levels, least)
        return replace(column, levels=levels, withheld=len(levels) < len(column.levels))
    if column.kind == "number" and (column.present < least or thin):
        return replace(column, present=0, mean=None, squares=0.0, codes=None, withheld=True)
    if column.codes is not None:
        codes = _named(column.codes, least)
        return replace(column, codes=codes, rare_codes=len(codes) < len(column.codes))
    return column


def _named(counts: Counts, least: int) -> Counts:
    """The names that may be told. Agreeing on categories needs no counts."""
    return {name: None for name, count in counts.items() if (count or 0) >= least}


def _uncounted(fold: Summary) -> Summary:
    return replace(fold, labels=dict.fromkeys(fold.labels), outcomes=fold.outcomes and dict.fromkeys(fold.outcomes))


def withheld_evaluation(reply: Evaluation, least: int) -> Evaluation:
    counts = dict(enumerate(reply.by_class[:, 0].tolist()))
    counts[-1] = reply.rows - sum(counts.values())  # of classes that the study does not know
    hidden = sorted(hidden_counts(counts, least) - {-1})
    by_class, only = reply.by_class.copy(), reply.only_by_class.copy()
    by_class[hidden] = only[hidden] = WITHHELD
    thin = reply.bins[reply.group_sizes() < least, 0]
    bins = reply.bins[~np.isin(reply.bins[:, 0], [*hidden, *thin])]
    # Of two classes, the confusion is no more than `by_class`. Of more, one small mistake is given away by the others.
    mistakes = ~np.eye(len(by_class), dtype=bool) & (len(by_class) > 2)
    small = np.any(mistakes & (reply.confusion > 0) & (reply.confusion < least), axis=1, keepdims=True)
    confusion = np.where((mistakes & small) | (by_class[:, :1] == WITHHELD), WITHHELD, reply.confusion)
    expected = None if hidden else reply.expected
    return replace(reply, by_class=by_class, only_by_class=only, bins=bins, confusion=confusion, expected=expected)
