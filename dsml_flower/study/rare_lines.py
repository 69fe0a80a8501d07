"""What the coordinator does about the lines of a model that too few patients stand behind.

The reported model of a regression is exact, or is refused. A model that only predicts counts a rare level as the
commonest. Where a held-back part has too few, validation joins the parts into fewer folds. If that is not enough, its
fits merge the level too, or go without the number or the term.

A *line* is one thing that a model sums over: a level, a class, a number's uncommon values or a cell of an interaction.
It is *rare* if all rows have some patients behind it but fewer than min_cell, and *thin* if a held-back part has.
A `Support` holds those counts: for all rows, then for each fold's training rows, then for each held-back part.
Each *join* merges two folds into one. A schema is `exact` if it is a regression's, whose levels may not be merged.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES, Support
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.total_messages import NameThinLines
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import OTHER_LEVEL
from dsml_flower.tables.formula.lines import Line, column_lines, lines_of_feature
from dsml_flower.tables.formula.simplifying import differences, merged, simplified
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema

_CATEGORY_KINDS = ("level", "other", "gaps")
_FEWEST_NESTED_FOLDS = 3  # a fold chooses from two folds within its own training rows
_SHARE_WORTH_A_JOIN = 0.01  # of the rows, in a model that only predicts


@dataclass
class Thin:
    """The lines that validation's fits must go without, and how common each level is."""

    lines: defaultdict[int, set[Line]] = field(default_factory=lambda: defaultdict(set))  # by the number of joins
    sizes: Counter[Line] = field(default_factory=Counter)  # These only say which level is the commonest.
    patients: Counter[Line] = field(default_factory=Counter)  # at least so many, where totals tell

    def add_total(self, total: Support, split: Split, policy: Policy) -> None:
        """Note the lines of a total that are thin, for each number of joins."""
        if not split.folds:
            return
        total = total.only(lambda line: can_be_spared(line, total.schema))
        self.lines[0].update(NO_RARE_VALUES.thin(total, policy))
        for joins, folds in islice(enumerate(split.joinings()), 1, None):
            self.lines[joins].update(NO_RARE_VALUES.thin_when_joined(total, folds, policy))
        in_held_back_parts = total.patients[-len(split.folds) :].sum(axis=0)
        for line, n_patients in zip(total.lines, in_held_back_parts, strict=True):
            self.patients[line] = max(self.patients[line], int(n_patients))

    def best_joins(self, sites: Federation, chooses: bool) -> int:
        """Return the fewest joins that leave the fewest lines thin."""
        split = sites.header.split
        if split.by_site:  # Leaving out a site is judged part by part, and the parts only choose settings.
            return 0
        fewest_folds = _FEWEST_NESTED_FOLDS if chooses and not split.inner else 2
        max_joins = max(split.count - fewest_folds, 0)
        joins = min(range(max_joins + 1), key=lambda joins: len(self.lines[joins]))
        if sites.schema.exact:
            return joins
        # A model that only predicts merges rare levels anyway, and would lose more by training on fewer rows.
        n_spared = sum(self.patients[line] for line in self.lines[0] - self.lines[joins])
        return joins if n_spared >= _SHARE_WORTH_A_JOIN * sites.rows else 0


def can_be_spared(line: Line, schema: Schema) -> bool:
    """Return whether a fit can go without the line. None can without its outcome, its weights or its exposure."""
    return line.kind != "unlisted" and not schema.has_role(line.name)


def judge_total(total: Support, policy: Policy, sites: Federation, class_rows: np.ndarray) -> None:
    """Stop the study at a rare line, or at a thin one that no fit can go without."""
    advice = ""
    try:
        in_all_rows = total._replace(patients=total.patients[:1])
        NO_RARE_VALUES.require(in_all_rows, policy)
        needed = total.only(lambda line: not can_be_spared(line, total.schema))
        if all(line.kind == "class" for line in NO_RARE_VALUES.thin(needed, policy)):
            advice = _fewer_folds(class_rows, sites, policy)
        NO_RARE_VALUES.require(needed, policy)
    except Refusal as refusal:
        raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why}{advice}") from None


def _fewer_folds(class_rows: np.ndarray, sites: Federation, policy: Policy) -> str:
    """Return the advice to use fewer folds, but only where it is sure to work.

    A site deals each class out in turn, so its share of a part falls short by less than one row.
    """
    split = sites.header.split
    census = sites.header.census
    # A censored time is in no sum by itself, so of a survival outcome only the events count.
    counts = class_rows[1:] if sites.outcome.kind == "survival" else class_rows
    is_dealt_by_row = (census is None or census.rows == census.patients) and not sites.schema.options.has_clusters
    if split.inner or split.holdout or not counts.any() or not is_dealt_by_row:
        return ""
    n_rarest = counts[counts > 0].min()
    for n_folds in range(split.count - 1, 1, -1):
        fewest_in_a_part = (n_rarest - len(sites.names) * (n_folds - 1)) / n_folds
        if fewest_in_a_part > policy.min_group_rows - 1:
            return f" Or use ⟦cv={n_folds}⟧."
    return ""


def require_declared(draft: Schema, behind: Mapping[Line, float], policy: Policy) -> None:
    """Stop a study that may merge values, if those that its `levels` lack are too many to be called rare.

    To stop at fewer would let a list of levels ask whether one patient has some value.
    """
    for line, patients in behind.items():
        is_declared = line.kind == "other" and bool(draft.options.levels_of(line.name))
        if is_declared and NO_RARE_VALUES.is_enough(patients, policy):
            raise InputError(
                f"Column {quoted(line.name)} holds values that ⟦levels⟧ does not list, and that no site has enough "
                "patients to name. Add them there; a file's owner sees them with dsml-flower check."
            )


def merged_for_prediction(total: Support, policy: Policy) -> set[Line]:
    """Return the rare levels, which a model that need not be exact counts as another."""
    if total.schema.exact:
        return set()
    rare = NO_RARE_VALUES.rare(total, policy)
    return {line for line in rare if line.kind in _CATEGORY_KINDS}


def without_rare_levels(design: Design, whole: Design, rare: Collection[Line], sizes: Mapping[Line, float]) -> Design:
    """Return a fold's design, or the `whole` one, with the rare levels merged into others.

    A category that has only one level left stays, as a constant.
    """
    names = {line.name for line in rare}
    features = []
    for feature in design.features:
        if feature.name not in names:
            features.append(feature)
            continue
        feature = whole.feature(feature.name)
        simpler = merged(feature, rare, sizes)
        if simpler is None:
            levels = [line for line in lines_of_feature(feature, exact=False) if line.kind == "level"]
            largest = max(levels, key=lambda line: sizes.get(line, 0)).value or ""
            simpler = replace(feature, levels=(largest,), other_level=False, missing_level=False, stand_in=largest)
        features.append(simpler)
    return replace(design, features=tuple(features))


def notes_on_merging(schema: Schema) -> list[Notice]:
    """Return the notes on the levels that the model of all rows has merged."""
    design = schema.design
    notes = []
    with_other = [feature.name for feature in design.predictors if feature.other_level]
    declared = [name for name in with_other if schema.options.levels_of(name)]
    unnamed = [name for name in with_other if name not in declared]
    if declared:
        notes.append(
            Notice.general(
                f"In {listed(declared)}, any rare value that ⟦levels⟧ lacks counts as {quoted(OTHER_LEVEL)}."
            )
        )
    if unnamed:
        notes.append(
            Notice.general(
                f"In {listed(unnamed)}, the values that no site has enough patients to name were merged as "
                f"{quoted(OTHER_LEVEL)}. ⟦levels=COL=V,V⟧ keeps them apart."
            )
        )
    for feature in design.predictors:
        if feature.stand_in is not None:
            notes.append(
                Notice.general(
                    f"In {quoted(feature.name)}, too few patients (min-group-rows) have some value, or lack one. The "
                    f"model counts them with a level that has enough, the commonest being {quoted(feature.stand_in)}."
                )
            )
    return notes


def ask_for_thin_lines(sites: Federation, sites_to_ask: Collection[str], thin: Thin) -> None:
    """Add to `thin` what these sites name, in one trip. Their rules are for their own rows, so no total tells it."""
    lines = [*column_lines(sites.schema), *term_lines(sites.design)]
    by_site = sites.ask(dict.fromkeys(sites_to_ask, NameThinLines()))
    knows_sizes = bool(thin.sizes)
    for site, reply in by_site.items():
        for joins, positions in enumerate(reply.thin):
            thin.lines[joins].update(lines[position] for position in positions)
        if not knows_sizes:  # Each site votes for its commonest levels, with the weight of its rows.
            thin.sizes.update({lines[position]: sites.members[site].n_rows for position in reply.commonest})


def for_validation(fold: Schema, whole: Schema, thin: Thin, joins: int) -> Schema:
    """Return a fold's schema without the thin lines. `whole` is the schema of all rows."""
    if not simplifications(whole, thin, joins):
        return fold
    design = simplified(fold.design, whole.design, thin.lines[joins], thin.sizes)
    if not design.model_terms:
        raise RunError(
            f"The sites' policy (min-group-rows) leaves validation no predictor: in a part that it holds back, too few "
            f"patients stand behind a value of {listed(feature.name for feature in whole.design.predictors)}."
        )
    return replace(fold, design=design)


def simplifications(whole: Schema, thin: Thin, joins: int) -> list[str]:
    """Return what validation's fits do otherwise than the reported one, each as a clause."""
    if not thin.lines[joins]:
        return []
    return differences(whole.design, simplified(whole.design, whole.design, thin.lines[joins], thin.sizes))


def notes_on_folds(whole: Schema, thin: Thin, split: Split, joins: int, chooses: bool) -> list[Notice]:
    """Return the report's notes on folds that were joined, and on fits that were made simpler."""
    notes = []
    if joins:
        spared = sorted({line.name for line in thin.lines[0] - thin.lines[joins]})
        purpose = " that choose settings" if split.inner else ""
        notes.append(
            Notice.general(
                f"The {split.count} folds{purpose} were joined into {split.count - joins}, so that each holds back "
                f"enough patients (min-group-rows) of the rarer values of {listed(spared)}. Each fit thus has fewer "
                "rows."
            )
        )
    changes = simplifications(whole, thin, joins)
    if changes:
        remedy = ""
        if split.holdout:
            remedy = " A larger ⟦holdout⟧, or ⟦cv=5⟧ in its place, may score the model itself."
        elif chooses and not split.inner and split.count > _FEWEST_NESTED_FOLDS:  # joined folds are uneven
            remedy = f" Fewer and even folds (⟦cv={_FEWEST_NESTED_FOLDS}⟧) may score the model itself."
        notes.append(
            Notice.general(
                f"Validation's fits {'; '.join(changes)}, since a held-back part has too few such patients "
                f"(min-group-rows). So it scores a simpler model than the reported one, which is unchanged.{remedy}"
            )
        )
    return notes
