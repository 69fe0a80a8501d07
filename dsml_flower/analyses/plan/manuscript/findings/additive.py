"""An additive model's table of importance, its curves and its pairs, and the sentences on them."""

from collections.abc import Sequence

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.content import Figure, Note, Protection, Row, Table
from dsml_flower.analyses.plan.manuscript.drawing.shapes import HeatMaps, TermPanels
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.additive.report import maps, panels, words
from dsml_flower.methods.additive.report.contents import Curve, Explanation, Surface, Term, Values
from dsml_flower.methods.additive.report.section import CurvesSection
from dsml_flower.report.formats import joined

_MAX_IN_TABLE = 30
_MAX_IN_SENTENCE = 3
_PANELS_IN_FIGURE = 6
_MAX_CURVES = 18  # Those after the first figure's are in the supplement.
_MAX_MAPS = 4


def additive_terms(subject: Subject, section: CurvesSection) -> list[str]:
    """Add the table and the figures, and return the sentences on them."""
    explanation = _with_printed_names(subject, section.explanation)
    table = subject.exhibits.add(_importance(subject, explanation))
    curves = panels.worth_drawing(explanation, explanation.curves)
    if not curves:
        return [f"No predictor contributed to the model ({table})."]
    leading = [subject.names.bare(curve.column) for curve in section.explanation.curves]
    leading = leading[: min(_MAX_IN_SENTENCE, len(curves))]
    were = "predictor was" if len(leading) == 1 else "predictors were"
    sentences = [f"The most important {were} {joined(leading)} ({table})."]
    return sentences + _curves(subject, explanation, curves) + _pairs(subject, explanation)


def _with_printed_names(subject: Subject, explanation: Explanation) -> Explanation:
    names = subject.names

    def named(column: str, cells: list[Values]) -> list[Values]:
        renamed = []
        for cell in cells:
            levels = cell.levels
            if cell.only is not None and _has_named_code(subject, column, words.number(cell.only)):
                levels = (words.number(cell.only),)
            renamed.append(cell._replace(levels=tuple(opening(names.level(column, level)) for level in levels)))
        return renamed

    def named_curve(curve: Curve) -> Curve:
        return curve._replace(column=names.column(curve.column), cells=named(curve.column, curve.cells))

    def named_pair(pair: Surface) -> Surface:
        first, second = pair.columns
        bands = named(first, pair.bands[0]), named(second, pair.bands[1])
        return pair._replace(columns=(names.column(first), names.column(second)), bands=bands)

    return explanation._replace(
        label=names.column(subject.report.label),
        classes=[names.level(subject.report.label, name) for name in explanation.classes],
        curves=list(map(named_curve, explanation.curves)),
        pairs=list(map(named_pair, explanation.pairs)),
    )


def _has_named_code(subject: Subject, column: str, code: str) -> bool:
    return subject.names.level(column, code) != code


def _importance(subject: Subject, explanation: Explanation) -> Table:
    terms = explanation.terms
    rows = [
        Row([opening(words.term_name(term)), numbers.significant(term.importance), _span(explanation, term)])
        for term in terms[:_MAX_IN_TABLE]
    ]
    notes = [
        words.importance_note(explanation, subject.outcome),
        "The range is from a term's lowest value to its highest, against the average patient.",
    ]
    if len(terms) > len(rows):
        notes.append(f"These are the leading {len(rows)} of {len(terms):,} terms.")
    header = ["Term", "Importance", f"Range of the {words.measure(explanation)}"]
    return Table(subject.captioned(f"importance of the terms for {subject.outcome}"), header, rows, notes)


def _span(explanation: Explanation, term: Term) -> str:
    ends = min(map(min, term.shares)), max(map(max, term.shares))
    if words.has_ratios(explanation):
        return " to ".join(numbers.ratio(words.ratio(end)) for end in ends)
    return " to ".join(map(numbers.significant, ends))


def _curves(subject: Subject, explanation: Explanation, curves: Sequence[Curve]) -> list[str]:
    drawn = panels.scaled(explanation, panels.panels_of(explanation, curves[:_MAX_CURVES]))
    parts = [drawn[start : start + _PANELS_IN_FIGURE] for start in range(0, len(drawn), _PANELS_IN_FIGURE)]
    places = []
    for index, part in enumerate(parts):
        which = "further predictors" if index else "predictor"
        if len(parts) > 2 and index:
            which += f", part {index} of {len(parts) - 1}"
        caption = subject.captioned(f"{_measure_with_outcome(subject, explanation)}, by {which}")
        notes = _notes_on_curves(subject, explanation, [panel for panel, _, _ in part])
        figure = Figure(caption, TermPanels(part), notes)
        places.append(subject.exhibits.supplement(figure) if index else subject.exhibits.add(figure))
    whose = (
        "each predictor" if len(drawn) == len(explanation.curves) else f"each of the leading {len(drawn)} predictors"
    )
    return [f"The association with {whose} is shown in {joined(places)}."]


def _measure_with_outcome(subject: Subject, explanation: Explanation) -> str:
    return f"{words.measure(explanation)} {'for' if words.has_ratios(explanation) else 'in'} {subject.outcome}"


def _notes_on_curves(subject: Subject, explanation: Explanation, drawn: Sequence[panels.Panel]) -> list[Note]:
    notes: list[Note] = [
        words.how_to_read(explanation, subject.outcome),
        "The curves are associations, and no causal effects.",
        "Grey bars and percentages show the distribution of the patients.",
    ]
    if any(isinstance(panel, panels.StepPanel) for panel in drawn):
        notes.append("The first and last steps apply to all lower and higher values.")
    if any(isinstance(panel, panels.DotPanel) and panel.n_left_out for panel in drawn):
        notes.append("Of a predictor with many levels, those that contribute most are shown.")
    if len(drawn[0].functions) < len(explanation.classes):
        notes.append("Each panel has the classes on which its predictor bears most.")
    notes.append(Protection(f"The counts of patients were rounded to the nearest {explanation.rounded_to}."))
    return notes


def _pairs(subject: Subject, explanation: Explanation) -> list[str]:
    pairs = panels.worth_drawing(explanation, explanation.pairs)[:_MAX_MAPS]
    if not pairs:
        return []
    heat_maps, legend = maps.maps_of(explanation, pairs)
    notes = [words.how_to_read_pairs(explanation), words.THIN_CROSSINGS]
    caption = subject.captioned(f"pairs of predictors in the model of {subject.outcome}")
    place = subject.exhibits.add(Figure(caption, HeatMaps(heat_maps, legend), notes))
    if len(explanation.pairs) == 1:
        return [f"The one pair was {words.term_name(pairs[0])} ({place})."]
    return [f"The most important of {len(explanation.pairs)} pairs was {words.term_name(pairs[0])} ({place})."]
