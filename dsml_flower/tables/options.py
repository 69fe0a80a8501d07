"""What a study says of the columns, which no file can say about itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.formula.expressions import Expression, texts_in
from dsml_flower.tables.formula.group_checks import check_groups_and_strata
from dsml_flower.tables.formula.parsing import parse_formulas, without_site_column
from dsml_flower.tables.formula.score import check_score, formulas_with_score
from dsml_flower.tables.formula.source import parse_condition
from dsml_flower.tables.formula.structure import Formulas, Variable
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key, folded_key, plain_event, tidy
from dsml_flower.tables.private.settings import Bounds, bounds_by_key, check_privacy_settings, parse_bounds
from dsml_flower.tables.rows.earlier_rows import EarlierRows
from dsml_flower.tables.typing.declared_levels import parse_levels
from dsml_flower.tables.typing.recodes import Recode, parse_recodes

OWN_OPTIONS = ("site", "site_missing", "site_recode")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """What the columns mean. It is the same at every site, and travels with the study."""

    label: str | None = None
    positive: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()  # each as COL=V,V
    numeric: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    merge_levels: tuple[str, ...] = ()
    distinct_levels: tuple[str, ...] = ()
    complete_cases: bool = False
    negative: tuple[str, ...] = ()
    recode: tuple[str, ...] = ()
    group: str | None = None
    site_column: str | None = None  # which names each row's site, in a file that is to be split
    formula: str | None = None
    against: str | None = None  # a second formula, whose columns are read too
    where: str | None = None
    required: tuple[str, ...] = ()  # a row without a value of one of these columns counts as incomplete
    may_lack: tuple[str, ...] = ()  # those of them that a site's file need not have
    cohort: EarlierRows | None = None
    family: str | None = None
    exposure: str | None = None
    time: str | None = None
    entry: str | None = None
    competing: tuple[str, ...] = ()
    baseline: str | None = None  # "shared", or None for one at each site
    effect: str | None = None
    times: tuple[str, ...] = ()  # at which a model's risks are given, each a number as the study wrote it
    weights: str | None = None
    propensity: str | None = None  # the formula of a score, by which the rows are weighted
    estimand: str | None = None  # None is "ate"
    impute: int | None = None  # the number of imputations
    auxiliary: tuple[str, ...] = ()
    class_weight: str | None = None
    scaling: str | None = None
    epsilon: float | None = None  # It makes the study a private one.
    delta: float | None = None
    bounds: tuple[str, ...] = ()  # each as COL=LOW:HIGH, or several of those with commas between them
    columns: tuple[str, ...] = ()  # a saved model's, where it is scored: a file's others are not read
    # No model is fitted. Approvals and model files store this; readers ask the properties below instead.
    describing: bool = False
    by: str | None = None
    # A site adds these for its own file.
    site: str | None = None
    site_missing: tuple[str, ...] = ()  # beyond the reach of `not_missing`
    site_recode: tuple[str, ...] = ()  # applied before the study's

    def __post_init__(self) -> None:
        family_named(self.family)
        self.recodes()
        self._check_levels()
        self._check_bounds()
        if self.negative and not self.positive:
            raise InputError("⟦negative⟧ lists the controls, so it needs ⟦positive⟧ to list the cases.")
        self._check_label_values()
        if not all(self.lists("required", name) for name in self.may_lack):
            raise InputError("⟦may_lack⟧ takes only columns that are in ⟦required⟧.")
        if any(self.is_group(name) for name in (self.label, self.site_column) if name is not None):
            raise InputError("⟦group⟧ names the patient, so it cannot be the label or the ⟦site_column⟧.")
        for setting, name in self.used_columns():
            if self.is_group(name):
                raise InputError(f"⟦group⟧ names the patient, and its values go nowhere, so {setting} cannot use it.")
        score = self.formulas().score
        if score is not None:
            check_score(score, (self.label, self.time), self.drop)
        if self.has_outcome:
            self._check_roles()
            check_groups_and_strata(self.formulas(), self.roles() | {"label": self.label}, self.site_column)
            self._check_auxiliary()

    def _check_auxiliary(self) -> None:
        """Refuse an auxiliary column that has another part in the study."""
        others = [*self.never_imputed(), *self.drop, *self.formulas().columns()]
        for name in self.auxiliary:
            if column_key(name) in map(column_key, others):
                raise InputError(
                    f"⟦auxiliary⟧ is for columns that only help to impute, and {quoted(name)} is dropped or has a part "
                    "in the model. The imputation uses the model's columns unasked."
                )

    def _check_label_values(self) -> None:
        """Refuse a value of the label that is given two meanings."""
        key = self.level_key(self.label or "")
        for setting, other in combinations(("positive", "negative", "competing"), 2):
            keys = {key(tidy(value)) for value in getattr(self, setting)}
            in_both = [value for value in getattr(self, other) if key(tidy(value)) in keys]
            if in_both:
                raise InputError(f"{listed(in_both)} cannot be both ⟦{setting}⟧ and ⟦{other}⟧.")
        usual_event = [value for value in self.competing if plain_event(tidy(value))]
        if usual_event and not self.positive:
            raise InputError(f"⟦competing⟧ lists {listed(usual_event)}, so name the event itself with ⟦positive⟧.")

    def _check_levels(self) -> None:
        for column, levels in parse_levels(self.levels).items():
            if self.lists("numeric", column):
                raise InputError(f"⟦levels⟧ makes {quoted(column)} a category, so it cannot be ⟦numeric⟧.")
            if len(set(map(self.level_key(column), levels))) < len(levels):
                raise InputError(
                    f"⟦levels⟧ lists a level of {quoted(column)} twice. If case or a final dot tells two levels "
                    "apart, add ⟦distinct_levels⟧."
                )

    def _check_bounds(self) -> None:
        check_privacy_settings(self.epsilon, self.delta, self.bounds, self.applies_saved_model)
        for column in parse_bounds(self.bounds):
            if self.is_categorical(column):
                raise InputError(
                    f"⟦bounds⟧ makes {quoted(column)} a number, so it cannot be ⟦categorical⟧ or have ⟦levels⟧."
                )

    def _check_roles(self) -> None:
        """Refuse a column that has two parts in the model, and a computed outcome that should hold classes."""
        formulas = self.formulas()
        predictors = {
            column_key(name)
            for factor in formulas.factors()
            for name in formulas.variables[factor.feature][0].columns()
        }
        for name in filter(None, (self.label, self.time)):
            if column_key(name) in predictors:
                raise InputError(f"{quoted(name)} is part of the outcome, so it cannot be a predictor too.")
        named = self.roles()
        if self.label:
            named = {"label": self.label} | named
        for (role, name), (other_role, other_name) in combinations(named.items(), 2):
            if column_key(name) == column_key(other_name):
                raise InputError(f"{quoted(name)} cannot be both the ⟦{role}⟧ and the ⟦{other_role}⟧.")
        if self.has_classes and formulas.outcome and formulas.variables[formulas.outcome].source.op != "column":
            raise InputError(f"The outcome {quoted(formulas.outcome)} is a number, so it needs ⟦family=gaussian⟧.")

    @property
    def applies_saved_model(self) -> bool:
        """Whether the table is read for a saved model, whose `columns` are then the only ones to read."""
        return bool(self.columns)

    @property
    def has_outcome(self) -> bool:
        """Whether the label is taken out as the outcome, which every row needs. If not, it is an ordinary column."""
        return not self.describing

    @property
    def has_terms(self) -> bool:
        """Whether the formula makes a model's terms. If not, it only names the columns to read."""
        return not self.describing

    @property
    def imputes_gaps(self) -> bool:
        """Whether a gap in a row that is kept is filled in, so that a column which is empty at a site needs a note."""
        return not self.describing and not self.complete_cases

    @property
    def takes_stand_ins(self) -> bool:
        """Whether a mean or a level stands in for a missing value of a model's column."""
        return not (self.describing or self.complete_cases or self.impute is not None)

    @property
    def keeps_empty_levels(self) -> bool:
        """Whether a declared level that no row has is kept. A table shows it with a count of 0."""
        return self.describing

    @property
    def counts_ones(self) -> bool:
        """Whether a column of zeros and ones is counted or imputed as two classes, so that a site must flag it."""
        return self.describing or self.impute is not None

    @property
    def allows_lacking_columns(self) -> bool:
        """Whether a column that a site's file lacks is missing there, and no fault."""
        return (self._keeps_gaps or bool(self.may_lack)) and not self.applies_saved_model

    def site_may_lack(self, column: str) -> bool:
        """Return whether some sites' files need not have this column. ⟦may_lack⟧ excuses only those that it lists."""
        return self.allows_lacking_columns and (self._keeps_gaps or self.lists("may_lack", column))

    @property
    def _keeps_gaps(self) -> bool:
        return self.impute is not None or (self.describing and not self.complete_cases)

    @property
    def shows_survival_curves(self) -> bool:
        """Whether times and statuses are shown as curves of risk, and not modelled by their hazard."""
        return self.describing

    @property
    def takes_every_row(self) -> bool:
        """Whether neither a condition, nor a gap, nor a missing outcome leaves a row out."""
        needs_values = self.complete_cases or self.required or self.weights or self.propensity
        return not self.has_outcome and self.where is None and not needs_values

    @property
    def has_classes(self) -> bool:
        """Whether the label holds classes, of which an event is one."""
        return self.has_outcome and not family_named(self.family).outcome_is_number

    @property
    def merges_labels(self) -> bool:
        """Whether the label keeps the file's values, of which some make class 1 and the others class 0."""
        return bool(self.positive or self.competing)

    def label_among_columns(self) -> str | None:
        """Return the label if it stays among the table's ordinary columns, and otherwise None."""
        return None if self.has_outcome else self.label

    def required_roles(self) -> list[str]:
        """Return those of the times, the exposure and the weights that a row must have to be kept."""
        return [name for role, name in self.roles().items() if self.has_outcome or role == "weights"]

    @property
    def has_status(self) -> bool:
        """Whether a model's label says which times ended in the event."""
        return family_named(self.family).needs_time

    @property
    def has_cause_specific_hazards(self) -> bool:
        """Whether a model takes the competing events as censored."""
        return bool(self.competing) and self.has_outcome and not family_named(self.family).keeps_competing_at_risk

    def formulas(self) -> Formulas:
        if self.propensity is not None:
            return formulas_with_score(self.formula, self.against, self.propensity, self.site_column)
        return parse_formulas(self.formula, self.against, site_column=self.site_column)

    def needed_for_the_score(self) -> list[str]:
        """Return the file's columns that a row must have for its propensity score, unless they are imputed."""
        score = self.formulas().score
        if score is None:
            return []
        if self.impute is None:
            return score.columns()
        return [score.treatment] if self.describing else []  # A table's groups are the same in every imputation.

    def is_only_for_the_score(self, variable: str) -> bool:
        """Return whether a description has this variable only because ⟦propensity⟧ needs it."""
        score = self.formulas().score
        if score is None:
            return False
        if variable in score.variables and variable != score.variables[variable].source.value:
            return True  # It is computed.
        named = parse_formulas(self.formula, site_column=self.site_column)
        if self.formula is None or named.dot_takes(variable) or column_key(variable) == column_key(self.by or ""):
            return False
        return column_key(variable) in set(map(column_key, score.columns())) - set(map(column_key, named.columns()))

    def with_plain_site_terms(self) -> "ColumnOptions":
        """Return options whose formulas say `site` for the site, and so keep their meaning without ⟦site_column⟧."""
        formula, against = (without_site_column(text, self.site_column) for text in (self.formula, self.against))
        return replace(self, formula=formula, against=against)

    def condition(self) -> Expression | None:
        return None if self.where is None else parse_condition(self.where)

    def condition_columns(self) -> list[str]:
        condition = self.condition()
        return [] if condition is None else condition.columns()

    def roles(self) -> dict[str, str]:
        """Return the numeric columns that have a part of their own in the model, by setting."""
        columns = {"time": self.time, "entry": self.entry, "exposure": self.exposure, "weights": self.weights}
        return {role: name for role, name in columns.items() if name is not None}

    def is_duration(self, column: str) -> bool:
        return column_key(column) in (column_key(name) for name in (self.time, self.exposure) if name is not None)

    def variables(self) -> dict[str, Variable]:
        """Return the formulas' variables or, for a table of characteristics, the columns that they are made of."""
        formulas = self.formulas()
        if self.has_terms:
            return formulas.variables
        categories = {str(variable.source.value) for variable in formulas.variables.values() if variable.categorical}
        columns = {name: Variable(Expression("column", name), name in categories) for name in formulas.columns()}
        of_the_score = {} if formulas.score is None else formulas.score.variables
        return columns | {name: variable for name, variable in of_the_score.items() if name not in columns}

    def used_columns(self) -> list[tuple[str, str]]:
        """Return a pair for each use of a column: the words for the setting that uses it, and the column's name."""
        by_the_model = "the file, since the model needs it"
        used = []
        formulas = self.formulas()
        for term, variable in formulas.variables.items():
            formula = "⟦propensity⟧" if formulas.score and term in formulas.score.variables else "⟦formula⟧"
            # A saved model's formula cannot be corrected.
            setting = by_the_model if self.applies_saved_model else f"the term {quoted(term)} of {formula}"
            used += [(setting, name) for name in variable.source.columns()]
        used += [("⟦where⟧", name) for name in self.condition_columns()]
        used += [("⟦required⟧", name) for name in self.required]
        used += [(by_the_model, name) for name in self.columns]
        named = self.roles() | {"by": self.by, "label": self.label_among_columns()}
        used += [("⟦auxiliary⟧", name) for name in self.auxiliary if not self.applies_saved_model]
        return used + [(f"⟦{role}⟧", name) for role, name in named.items() if name is not None]

    def never_imputed(self) -> list[str]:
        """Return the columns that say what a row's outcome is, or where the row belongs."""
        formulas = self.formulas()
        names = [self.label, self.by, self.site_column, self.group, self.grouping_column, *self.roles().values()]
        names += self.needed_for_the_score()
        return [*filter(None, names), *formulas.outcome_columns(), *formulas.strata, *formulas.strata_columns()]

    def _source_columns(self) -> list[str]:
        """Return the file's columns that the variables are made of."""
        return [name for variable in self.variables().values() for name in variable.source.columns()]

    def imputed_sources(self) -> list[str]:
        """Return the file's columns that settings name, and that an imputation would fill."""
        sources = self._source_columns()
        needed = set(map(column_key, self.never_imputed()))
        return [name for name in dict.fromkeys([*sources, *self.auxiliary]) if column_key(name) not in needed]

    def may_be_lacking(self) -> list[str]:
        """Return the columns that settings name, and that some sites' files need not have."""
        if not self.allows_lacking_columns:
            return []
        choosing_rows = set(map(column_key, [*self.condition_columns(), *self.required]))
        sources = self.imputed_sources() if self._keeps_gaps else []
        return [*self.may_lack, *(name for name in sources if column_key(name) not in choosing_rows)]

    def only_for_imputation(self) -> list[str]:
        """Return the columns that are in the table only to be imputed, or to help: no dot stands for them."""
        if self.impute is None or self.applies_saved_model:
            return []
        sources = self._source_columns()
        of_the_outcome = set(map(column_key, self.formulas().outcome_columns()))
        hidden = [name for name in sources if column_key(name) not in of_the_outcome and not self._is_modelled(name)]
        return [*hidden, *self.auxiliary]

    def names_as_variable(self, column: str) -> bool:
        """Return whether a setting names this column as one of the table's, so that `drop` cannot remove it."""
        named = [*self.roles().values(), self.by, *self.variables()]
        is_plain_number = not self.has_classes and not self.formulas().outcome
        if is_plain_number or not self.has_outcome:
            named.append(self.label)
        return any(column_key(name) == column_key(column) for name in named if name)

    def is_variable(self, column: str) -> bool:
        """Return whether a file's column goes into the table as it is."""
        return self._is_modelled(column) or column_key(column) in map(column_key, self.only_for_imputation())

    def _is_modelled(self, column: str) -> bool:
        is_site_column = column_key(column) == column_key(self.site_column or "")
        takes_the_rest = self.formula is None or self.formulas().dot_takes(column)
        wanted = takes_the_rest and (not self.columns or self.lists("columns", column))
        return self.names_as_variable(column) or ((is_site_column or wanted) and not self.lists("drop", column))

    def recodes(self) -> tuple[Recode, ...]:
        return *parse_recodes(self.site_recode), *parse_recodes(self.recode)

    def is_group(self, column: str) -> bool:
        return self.group is not None and column_key(column) == column_key(self.group)

    @property
    def grouping_column(self) -> str | None:
        """The column whose groups have random effects. A saved model does without it."""
        return None if self.applies_saved_model else self.formulas().grouping_column

    @property
    def has_clusters(self) -> bool:
        """Whether rows come in groups, by ⟦group⟧ or a random term, which the intervals of scores must allow for."""
        return self.group is not None or self.grouping_column is not None

    def holds_labels_of_groups(self, column: str) -> bool:
        """Return whether a column names patients or other groups, so that it is read as text and never typed."""
        return column_key(column) in map(column_key, filter(None, (self.group, self.grouping_column)))

    def lists(self, option: str, column: str) -> bool:
        """Return whether the setting called `option` lists this column."""
        return column_key(column) in map(column_key, getattr(self, option))

    def levels_of(self, column: str) -> tuple[str, ...]:
        """Return the levels that the study declares for a column, in order, or none."""
        for name, levels in parse_levels(self.levels).items():
            if column_key(name) == column_key(column):
                return levels
        return ()

    def bounds_of(self, column: str) -> Bounds | None:
        """Return the bounds that a private study states for a column, if any."""
        return bounds_by_key(self.bounds).get(column_key(column))

    def is_categorical(self, column: str) -> bool:
        """Return whether the study declares the column a category, whatever its cells look like."""
        return self.lists("categorical", column) or bool(self.levels_of(column))

    def level_key(self, column: str) -> Callable[[str], str]:
        """Return the function whose result two values of this column must share to be one level."""
        return str if self.lists("distinct_levels", column) else folded_key

    def missing_in(self, column: str) -> frozenset[str]:
        """Return the spellings that stand for a missing value in this column."""
        named_only = self.holds_labels_of_groups(column)  # or `--missing 999` would take patient 999's number away
        by_study = _values_for(column, self.missing, named_only)
        by_site = _values_for(column, self.site_missing, named_only)
        return ((USUAL_MISSING | by_study) - self.real_in(column)) | by_site

    def real_in(self, column: str) -> set[str]:
        """Return the spellings that are values in this column, however much they look like missing."""
        return _values_for(column, self.not_missing) - {""}

    def valued_settings(self) -> dict[str, str]:
        """Return the settings that look for a value, and the column that each looks in (empty for all)."""
        given = {"missing": self.missing, "not_missing": self.not_missing}
        scopes = {f"⟦{name}={entry}⟧": split_scope(entry)[0] for name, entries in given.items() for entry in entries}
        condition = self.condition()
        if condition is not None:
            scopes |= {where_setting(column, text): column for column, text in texts_in(condition)}
        return scopes | {recode.setting: recode.column for recode in parse_recodes(self.recode)}

    def named_columns(self) -> list[str]:
        """Return the columns that settings name without using them, such as those to drop or recode."""
        scoped = [split_scope(entry)[0] for entry in (*self.missing, *self.not_missing)]
        scoped += [recode.column for recode in parse_recodes(self.recode)]
        plain = (*self.drop, *self.categorical, *self.numeric, *self.merge_levels, *self.distinct_levels)
        scoped += parse_levels(self.levels)
        # A saved model's test file need not have the columns that its formula subtracts from the dot.
        subtracted = () if self.applies_saved_model else self.formulas().subtracted
        return list(dict.fromkeys([*plain, *subtracted, *filter(None, scoped)]))


@dataclass(frozen=True)
class Guard:
    """What a site imposes while it reads its file for somebody else's study.

    That study's label may not help to find the header, or a label that equals a cell would turn its row into column
    names. `admit` is given the names of the columns that the study reads, and raises if it may not read them.
    """

    own_columns: Sequence[str] = ()  # which the site's settings name, so the file must have them
    admit: Callable[[Sequence[str]], None] = lambda names: None  # before typing, whose errors tell of the cells
    dropped: Sequence[str] = ()  # by the site, whatever a study asks


def where_setting(column: str, text: str) -> str:
    return f"In ⟦where⟧, the value {quoted(text)} of {quoted(column)}"


def split_scope(entry: str) -> tuple[str, str]:
    """Split `COL=VALUE` into the column and the value. The column is empty if the entry is for all columns."""
    column, equals, value = entry.partition("=")
    return (column, value) if equals and column.strip("<>!") else ("", entry)  # `<=5` is a value


def _values_for(column: str, entries: tuple[str, ...], named_only: bool = False) -> set[str]:
    """Return the entries' values that apply to a column. With `named_only`, an entry must name it to apply."""
    values = set()
    for scope, value in map(split_scope, entries):
        applies = column_key(scope) == column_key(column) if scope else not named_only
        if applies:
            values.add(tidy(value))
    return values
