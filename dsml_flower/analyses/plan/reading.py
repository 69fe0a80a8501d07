"""From a plan's file to its analyses, with every problem that shows without any data."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from dsml_flower.analyses.plan.cohort import Member, hides_its_columns, with_one_cohort
from dsml_flower.analyses.plan.entries import Entry, Plan
from dsml_flower.analyses.plan.layout import KINDS, AnalysisTable, Layout, Settings, read_layout
from dsml_flower.analyses.plan.settings import names_of_the_place
from dsml_flower.analyses.plan.sharing import combined, inherited, names_for
from dsml_flower.models.model import load_model
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import DESCRIBE, EVALUATE, FIT, Study
from dsml_flower.study.study_file import with_paths_from
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import nearest, quoted

# The settings at the top of the plan that each of these flags sets aside.
_SET_ASIDE = {"sites": ("site_column",), "site_column": ("sites", "skew", "skew_by"), "files": ("consortium",)}
_MODEL_FILE = "model.npz"


def read_plan(path: Path, flags: Mapping[str, Any]) -> tuple[Plan, list[str]]:
    """Return the plan with those of its analyses that are sound, and the problems of the others.

    `flags` say where it runs, in the place of the file's keys.
    """
    layout = read_layout(path)
    if any(settings.get("epsilon") for settings in (layout.shared, *(table.settings for table in layout.tables))):
        raise InputError(
            f"{path}: a plan cannot have ⟦epsilon⟧, since its flow of patients and its manuscript need exact numbers. "
            "Run each private analysis with fit or describe. Each site's budget adds them up."
        )
    reader = _Reader(path, layout, _place_of(path, layout.shared, flags))
    if layout.shared_are_sound:  # Otherwise each analysis would repeat the fault in other words.
        for table in layout.tables:
            reader.add(table)
    entries = reader.entries()
    plan = Plan(
        path=path, title=layout.title, names=layout.names, place=reader.place, entries=entries, notes=reader.notes()
    )
    return plan, reader.problems


def _place_of(path: Path, shared: Settings, flags: Mapping[str, Any]) -> Study:
    """Return the settings that say where the plan runs. Paths start from the plan, or from here if they are flags."""
    set_aside = [name for flag in flags for name in _SET_ASIDE.get(flag, ())]
    keys = {name: shared[name] for name in names_of_the_place() if name in shared and name not in set_aside}
    paths = {name: value for name, value in keys.items() if name in ("files", "out", "policy", "audit", "consortium")}
    with_paths = with_paths_from(Study().having(**paths), path.parent)
    keys |= {name: getattr(with_paths, name) for name in paths}
    if flags.get("consortium"):  # So that a rehearsal's plan runs for real, unchanged.
        keys = {name: value for name, value in keys.items() if name not in _only_on_files()}
    return with_paths_from(Study().having(**keys | dict(flags)), Path())


def _only_on_files() -> list[str]:
    return ["files", *names_in("format", "simulation")]


class _Reader:
    """Makes a study of each table in turn."""

    def __init__(self, path: Path, layout: Layout, place: Study) -> None:
        self.place = place
        self.problems = list(layout.problems)
        self._folder = path.parent
        self._layout = layout
        self._shared = {name: value for name, value in layout.shared.items() if name not in names_of_the_place()}
        self._members: dict[str, Member] = {}
        self._used: set[str] = set()  # the shared settings that some analysis takes or overrides
        self._notes: list[str] = []

    def add(self, table: AnalysisTable) -> None:
        """Add the analysis, or its problems."""
        given = [name for name, value in table.settings.items() if value is not None or name in names_of_the_place()]
        problems = [_why_misplaced(name, table.kind) for name in given]
        self.problems += [f"{table.heading}: {problem}" for problem in problems if problem]
        if any(problems) or not table.is_sound:
            return
        try:
            self._members[table.name] = self._member(table)
        except InputError as error:
            self.problems.append(f"{table.heading}: {error.text}")

    def _member(self, table: AnalysisTable) -> Member:
        own = dict(table.settings)
        fit = None
        of_its_model: dict[str, Any] = {}
        if table.kind == EVALUATE:
            fit = self._fit_named(own.get("model") or self._shared.get("model"), table)
            of_its_model = self._of_its_model(fit, own.get("model") or self._shared["model"])
        taken = inherited(table.kind, self._shared, own, of_its_model)
        self._used |= {*taken, *own}
        settings = combined(taken, own)
        is_a_subgroup = "where" in own or "cohort" in own
        if fit is not None:
            settings["model"] = str(Path(fit.entry.study.out or "", _MODEL_FILE))
            if not is_a_subgroup:  # As `evaluate` does, it takes the rows that the model is for.
                settings["where"] = fit.entry.study.where
                is_a_subgroup = fit.is_a_subgroup
            if not fit.is_a_subgroup or "where" not in own:
                self._notes.append(_note_on_training_rows(table, fit.entry))
        if table.kind == EVALUATE:  # A study checks its settings of survival against its family.
            settings |= {name: settings.get(name) or of_its_model[name] for name in ("family", "time", "competing")}
        entry = Entry(
            name=table.name, title=table.title, study=self._study(table, settings), model_of=fit and fit.entry
        )
        reading = entry.analysis().study  # This refuses a pair of settings that cannot work.
        reading.column_options()
        self._note_ignored(table, entry.study, reading)
        return Member(entry, reading, is_a_subgroup)

    def _study(self, table: AnalysisTable, settings: Settings) -> Study:
        if table.kind != FIT:
            settings["strategy"] = table.kind
        elif settings.get("strategy") in KINDS:
            raise InputError(f"⟦strategy⟧ names a way to train. Use a table [{settings['strategy']}.NAME] instead.")
        if self.place.consortium and settings.pop("test", None):
            self._notes.append(f"{table.heading}: ⟦test⟧ has no effect in a consortium.")
        allowed = {*names_for(table.kind), "files", "consortium", "table", "purpose"}
        place = {name: getattr(self.place, name) for name in names_of_the_place() if name in allowed}
        place["out"] = str(Path(self.place.out or ".", table.name).resolve())
        study = with_paths_from(Study().having(**settings | place), self._folder)
        if table.kind == FIT and study.label is None:
            raise InputError("it needs a ⟦formula⟧, or ⟦label⟧ for the column that holds the outcome.")
        return study

    def _fit_named(self, model: str | None, table: AnalysisTable) -> Member | None:
        """Return the plan's fit that an evaluation names, or None if it names a file."""
        if model is None:
            raise InputError("it needs ⟦model⟧: a model's file, or the name of an earlier fit of the plan.")
        tables = self._layout.tables
        named = next((other for other in tables if other.name == model), None)
        if named is None:
            if (self._folder / Path(model).expanduser()).exists():
                return None
            fits = [other.name for other in tables if other.kind == FIT]
            raise InputError(f"⟦model⟧ names {quoted(model)}, which is no file, and no fit here.{nearest(model, fits)}")
        if named.kind != FIT:
            raise InputError(f"⟦model⟧ names {named.heading}, which fits no model.")
        if tables.index(named) > tables.index(table):
            raise InputError(f"⟦model⟧ names {named.heading}, which must stand above it.")
        if model not in self._members:
            raise InputError(f"it needs the model of {named.heading}.")
        return self._members[model]

    def _of_its_model(self, fit: Member | None, model: str) -> dict[str, Any]:
        """Return what an evaluation's model says of its outcome."""
        source = fit.reading if fit else load_model(self._folder / Path(model).expanduser())._schema.options
        of_its_model = {name: getattr(source, name) for name in ("formula", "family", "time", "competing")}
        if fit:
            of_its_model["label"] = source.label
        return of_its_model

    def _note_ignored(self, table: AnalysisTable, given: Study, resolved: Study) -> None:
        if table.kind == FIT:
            ignored = given.ignored_by(resolved.strategy_name)
            self._notes += [f"{table.heading}: ⟦{name}⟧ has no effect: {why}" for name, why in ignored.items()]

    def entries(self) -> tuple[Entry, ...]:
        """Return the sound analyses, on their one cohort."""
        members = list(self._members.values())
        if len(members) < 2:
            return tuple(member.entry for member in members)
        if self.place.skew_used is not None and self.place.skew_by != "quantity":
            self.problems.append(
                "⟦skew⟧ by the label or by a column would deal each analysis's rows to other sites. Set ⟦skew_by⟧ to "
                "quantity, or name each row's site in the file, for ⟦site_column⟧."
            )
        for member in filter(hides_its_columns, members):
            self.problems.append(
                f"{member.entry.heading}: the plan's cohort is of the rows that have every model's columns, so its "
                "⟦formula⟧ must name them, without a dot."
            )
        studies = with_one_cohort(members, imputes="impute" in self._shared)
        entries: dict[str, Entry] = {}
        for member, study in zip(members, studies, strict=True):
            fit = member.entry.model_of
            entry = replace(member.entry, study=study, model_of=fit and entries[fit.name])
            entries[entry.name] = entry
            try:
                study.column_options()
            except InputError as error:
                self.problems.append(f"{entry.heading}: {error.text}")
        for first, second in combinations(entries.values(), 2):
            if replace(first.study, out=None) == replace(second.study, out=None):
                self._notes.append(f"{second.heading} has just the settings of {first.heading}, and so repeats it.")
        return tuple(entries.values())

    def notes(self) -> list[str]:
        """Return the notes on settings that have no effect."""
        if self.problems:
            return []
        unused = [name for name in self._shared if name not in self._used]
        return [*(f"No analysis has a use for ⟦{name}⟧, at the top of the plan." for name in unused), *self._notes]


def _note_on_training_rows(evaluation: AnalysisTable, fit: Entry) -> str:
    flatters = f"{evaluation.heading} scores rows that its model was fitted to, which flatters the model."
    if fit.study.cv or fit.study.holdout:
        return f"{flatters} The scores to report are those of {fit.heading}, on its held-back rows."
    return f"{flatters} Give each of the two a ⟦where⟧ of its own, or give the fit ⟦cv=5⟧."


def _why_misplaced(name: str, kind: str) -> str | None:
    """Return why an analysis of this kind cannot have the setting, or None if it can."""
    if name in names_of_the_place():
        return f"⟦{name}⟧ holds for the whole plan. Put it at the top, or give it as a flag."
    if name in names_for(kind):
        return None
    takers = " and ".join(f"[{other}.NAME]" for other in (DESCRIBE, FIT, EVALUATE) if name in names_for(other))
    return f"⟦{name}⟧ is only for {takers}." if takers else f"⟦{name}⟧ cannot be set in a plan."
