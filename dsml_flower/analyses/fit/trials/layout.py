"""Which rows each of `auto`'s fits holds back.

An *outer* fit is the model of all rows, or that of a validated fold or site. A *trial* chooses for an outer fit: it
holds back one further part, and is scored on that. So the rows that score a model neither trained it nor chose anything
for it. Nesting in full would take ten fits of each method for five folds. Here two folds share a trial that holds both
back, and each is the other's judge.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dsml_flower.analyses.fit.choosing import InnerFold
from dsml_flower.study.jobs import ALL_ROWS, Held
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import RunError

# Below this many rows, fits are cheap and a score needs every row.
SMALL_TABLE = 2_500


class Layout(NamedTuple):
    """The fits of a study. Both mappings are by outer fit, and begin with that of all rows."""

    fit_of: Mapping[Held, Held]  # What is held back from its model. A trial's fit may stand in for a fold's own.
    trials: Mapping[Held, Sequence[InnerFold]]
    how: str | None = None  # The validation in words, if it is not what the study says.

    @property
    def validated(self) -> list[Held]:
        return [outer for outer in self.fit_of if outer != ALL_ROWS]


def layout_of(session: Session, study: Study) -> Layout:
    """Return the fewest fits that give the study its choice and its score."""
    split = session.header.split
    # A threshold that is found from a fifth of the events would be too rough.
    is_thorough = session.sites().rows < SMALL_TABLE or study.seeks_threshold
    if study.validates_by_default or study.holds_trials:
        _require_rows_in_every_part(session)
    if study.validates_by_default:
        return _by_default(session, study, is_thorough)
    if not split.inner and not split.holdout and not split.by_site:
        return _in_folds(session, study, split.validated)

    outer_fits = [Held((0,))] if split.holdout else []
    if split.by_site:
        outer_fits = [Held(site=site) for site in session.turns or session.active]
    trials = {outer: _within(session, study, outer, every_part=study.seeks_threshold) for outer in outer_fits}
    # A holdout is kept from every trial, so that the choice that it validates is the delivered one.
    chooses_for_all = outer_fits[0] if split.holdout else ALL_ROWS
    trials[chooses_for_all] = trials[ALL_ROWS] = _within(session, study, chooses_for_all, is_thorough)
    return Layout({outer: outer for outer in (ALL_ROWS, *outer_fits)}, trials)


def _require_rows_in_every_part(session: Session) -> None:
    """Raise unless each part can score a trial, whichever site is left out. A census has already seen to that."""
    if session.counted is not None:
        return
    split = session.header.split
    left_out = list(session.turns or session.active) if split.by_site else []
    for site in (None, *left_out):
        n_rows = session.sites(Held(site=site)).rows
        if any(session.sites(Held((part,), site)).rows == n_rows for part in split.folds):
            raise RunError(f"The sites have too few rows for {split.part_count} parts.")


def _by_default(session: Session, study: Study, is_thorough: bool) -> Layout:
    """Cross-validate a small table. In a large one, a single fit of each method both chooses and is scored."""
    parts = list(session.header.split.folds)
    if is_thorough and all(_leaves_every_site_a_row(session, Held((part,))) for part in parts):
        return _in_folds(session, study, parts)

    scored_parts = parts[-2:] if study.holds_trials else parts[-1:]
    layout = _in_folds(session, study, scored_parts)
    stand_ins = dict.fromkeys(layout.validated, Held(tuple(scored_parts)))
    how = f"a holdout of {len(scored_parts) / len(parts):.0%}"
    return Layout({ALL_ROWS: ALL_ROWS, **stand_ins}, layout.trials, how)


def _in_folds(session: Session, study: Study, parts: Sequence[int]) -> Layout:
    """Validate each of these parts. The model of all rows is chosen by the trials of them all."""
    trials: dict[Held, list[InnerFold]] = {ALL_ROWS: []}
    for part in parts:
        trials[Held((part,))] = []
        judge = _judge_of(session, part, parts) if study.holds_trials else None
        if judge is not None:
            held = Held(tuple(sorted((part, judge))))
            trials[Held((part,))].append(InnerFold(held, (judge,)))
            trials[ALL_ROWS].append(InnerFold(held, (part,)))
    return Layout({outer: outer for outer in trials}, trials)


def _judge_of(session: Session, part: int, parts: Sequence[int]) -> int | None:
    """Return the part that chooses for this one, or None if any would leave a site without a row to train on.

    Parts are paired from the last, since a tiny site has its few rows in the first.
    """
    from_the_last = list(reversed(parts))
    position = from_the_last.index(part)
    partner = position + 1 if position % 2 == 0 else position - 1
    for judge in [*from_the_last[partner : partner + 1], *from_the_last]:
        if judge != part and _leaves_every_site_a_row(session, Held(tuple(sorted((part, judge))))):
            return judge
    return None


def _within(session: Session, study: Study, outer: Held, every_part: bool) -> list[InnerFold]:
    """Return the trials of an outer fit that has inner parts of its own: one for each, or for the last alone."""
    if not study.holds_trials:
        return []
    parts = [part for part in session.header.split.folds if part not in outer.parts]
    trials = [InnerFold(Held((*outer.parts, part), outer.site), (part,)) for part in parts]
    trials = [trial for trial in trials if _leaves_every_site_a_row(session, trial.held)]
    return trials if every_part else trials[-1:]


def _leaves_every_site_a_row(session: Session, held: Held) -> bool:
    """Return whether the sites can make this fit. Under rules for the total, a site may have no row in it."""
    if session.counted is not None:
        return True
    return all(member.n_rows for member in session.sites(held).members.values())
