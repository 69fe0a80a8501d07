"""What a report says of the chained equations: each column's model, the plot of the chains, and the methods."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from dsml_flower.methods.regression.imputation.chains import mixing
from dsml_flower.report.blocks import Block, Heading, Paragraph, Table
from dsml_flower.report.charts import COLOURS, Plot, Series, axis, short_number
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Place, Section
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed, quoted
from dsml_flower.tables.chained.layout import Equation, Layout, crossed_columns
from dsml_flower.tables.chained.outcome import kind_of_outcome
from dsml_flower.tables.chained.plan import Source
from dsml_flower.tables.names import column_key

_MAX_CHAINS_SHOWN = 20
_DIGITS = 5
_MODELS = {0: "linear", 2: "logistic"}  # by the number of classes
_OUTCOME_WORDS = {
    "survival": "the event and the Nelson-Aalen estimate of the site's cumulative hazard (White and Royston, 2009)",
    "classes": "the outcome",
    "measurement": "the outcome",
    "count": "the count with any exposure",
}
_OUTCOME_MODELS = {
    "survival": "cause-specific Cox models stratified by site",
    "classes": "a logistic model",
    "measurement": "a linear model",
    "count": "a negative binomial model",
}


class ImputedColumn(NamedTuple):
    column: str
    model: str  # linear, logistic or multinomial
    scale: str  # log or sqrt, or nothing
    per_cluster: bool
    site_sd: float | None  # on its scale, or in log odds
    r_hat: float | None
    has_mixed: bool
    means: list[list[float]]  # of the imputed values, by chain and sweep. Classes are counted from 0.
    sds: list[list[float]]

    @property
    def name(self) -> str:
        return f"{self.column} ({self.scale} scale)" if self.scale else self.column

    @property
    def model_in_words(self) -> str:
        return f"{self.model}, one value for each group" if self.per_cluster else self.model


class ChainsSection(Section, name="regression.Chains"):
    place = Place.METHOD

    n_chains: int
    n_sweeps: int
    columns: list[ImputedColumn]
    predictors: list[str]  # the columns, beside the outcome
    outcome_kind: str
    has_site_effects: bool
    has_clusters: bool
    has_products: bool  # of the outcome with the columns of an interaction
    models_outcome: bool = False

    def json(self) -> dict[str, Any]:
        chains = {"count": self.n_chains, "sweeps": self.n_sweeps, "predictors": self.predictors}
        return {"chains": chains | {"models_outcome": self.models_outcome, "columns": self.columns}}

    def shared_with(self, site: str) -> Self:
        return self

    def blocks(self, report: Report) -> Iterator[Block]:
        yield Heading("The chains of imputation")
        yield self._table()
        yield Paragraph("Each line is a chain. After the first sweeps they should mingle, and show no trend.")
        for column in self.columns:
            if column.means:
                yield _plot(f"{column.name}: mean of the imputed values", "mean", column.means)
                yield _plot(f"{column.name}: SD of the imputed values", "SD", column.sds)

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        if verbose:
            yield self._table()

    def _table(self) -> Table:
        rows = [
            [column.name, column.model_in_words, column.site_sd, column.r_hat and f"{column.r_hat:.2f}"]
            for column in self.columns
        ]
        footnote = (
            f"{counted(self.n_chains, 'chain')} of {counted(self.n_sweeps, 'sweep')}. The SD between sites is in log "
            "odds for classes. R-hat compares the chains' later halves, and is near 1 if each sweep forgets the last."
        )
        return Table(["column", "model", "SD between sites", "R-hat"], rows, "Imputation models", footnote, (1,))

    def sentence_on_outcome_model(self) -> str:
        return (
            "To make the imputations compatible with the analysis, each draw was weighted by the likelihood of the "
            f"outcome under {_OUTCOME_MODELS[self.outcome_kind]}, with the analysis's terms and all other variables "
            "of the imputation (Bartlett and others, 2015)."
        )

    def methods_sentences(self, report: Report) -> list[str]:
        by_model: dict[str, list[str]] = {}
        for column in self.columns:
            by_model.setdefault(column.model, []).append(column.name)
        models = "; ".join(f"{model} regression for {_joined(names)}" for model, names in by_model.items())
        predictors = []
        if self.outcome_kind in _OUTCOME_WORDS and not self.models_outcome:
            predictors.append(_OUTCOME_WORDS[self.outcome_kind])
        if len(self.predictors) > 1:
            predictors.append(f"the other columns among {_joined(self.predictors)}")
        if self.has_products:
            predictors.append("the outcome's products with the other columns of an interaction")
        sentences = [
            f"Missing values were taken to be missing at random, and were imputed {self.n_chains} times by chained "
            f"equations (van Buuren and Groothuis-Oudshoorn, 2011), with {models}.",
        ]
        if predictors:
            sentences.append(f"Each was predicted from {', and from '.join(predictors)}.")
        if self.models_outcome:
            sentences.append(self.sentence_on_outcome_model())
        levels = [
            level for level, has in (("site", self.has_site_effects), ("group of rows", self.has_clusters)) if has
        ]
        if levels:
            sentences.append(f"The imputation models had a random intercept for each {' and each '.join(levels)}.")
        sentences.append(
            f"Their parameters were drawn from totals over the sites by data augmentation (Tanner and Wong, 1987), in "
            f"{self.n_sweeps} sweeps of each chain, and the model's terms were computed from the imputed values."
        )
        return sentences


def _joined(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _plot(title: str, statistic: str, trace: list[list[float]]) -> Plot:
    series = [Series("", list(enumerate(chain)), COLOURS[index % len(COLOURS)]) for index, chain in enumerate(trace)]
    sweeps = axis("sweep", [0, len(trace[0]) - 1], whole=True)
    return Plot(title, sweeps, axis(statistic, [value for chain in trace for value in chain], short_number), series)


def section_of(layout: Layout, moments: np.ndarray, draws: np.ndarray) -> ChainsSection:
    """Return the section. `moments` has the imputed cells, their sum and their squares, by sweep, chain and column."""
    plan = layout.plan
    n_sweeps, n_chains = moments.shape[:2]
    site_sds = np.array([[one.site_sd for one in layout.parameters_in(chain[-1])] for chain in draws])
    columns = []
    for position, equation in enumerate(layout.equations):
        site_sd = float(np.median(site_sds[:, position])) if plan.has_site_effects else None
        columns.append(_column(equation, moments[:, :, position].T, site_sd))
    return ChainsSection(
        n_chains=n_chains,
        n_sweeps=n_sweeps,
        columns=columns,
        predictors=list(layout.sources),
        outcome_kind=kind_of_outcome(plan.schema),
        has_site_effects=plan.has_site_effects,
        has_clusters=plan.has_clusters,
        has_products=bool(layout.products),
        models_outcome=plan.models_outcome,
    )


def _column(equation: Equation, moments: np.ndarray, site_sd: float | None) -> ImputedColumn:
    source = equation.source
    centre, spread = _centre_and_spread(source)
    column = ImputedColumn(
        column=source.name,
        model=_MODELS.get(source.n_classes, "multinomial"),
        scale=source.scale_name,
        per_cluster=equation.is_per_cluster,
        site_sd=site_sd and site_sd * spread,
        r_hat=None,
        has_mixed=True,
        means=[],
        sds=[],
    )
    n_cells, sums, squares = moments
    if np.rint(n_cells).min() < 1:
        return column
    means = sums / n_cells
    sds = np.sqrt(np.maximum(squares / n_cells - means**2, 0))
    return column._replace(
        r_hat=mixing.r_hat(means),
        has_mixed=mixing.has_mixed(means) and mixing.has_mixed(sds),
        means=_to_show(centre + spread * means),
        sds=_to_show(spread * sds),
    )


def _centre_and_spread(source: Source) -> tuple[float, float]:
    return (0.0, 1.0) if source.n_classes else source.centre_and_spread


def _to_show(trace: np.ndarray) -> list[list[float]]:
    return [[float(f"{value:.{_DIGITS}g}") for value in chain] for chain in trace[:_MAX_CHAINS_SHOWN]]


def notices_of(section: ChainsSection, layout: Layout) -> tuple[list[Notice], list[Notice]]:
    """Return the notes and the warnings."""
    warnings = []
    unmixed = [column.column for column in section.columns if not column.has_mixed]
    if unmixed:
        text = (
            f"The chains of {listed(unmixed)} have not mixed in {section.n_sweeps} sweeps, so the estimates may still "
            "depend on their starting values. Leave out a column that is mostly missing, or that others determine."
        )
        warnings.append(Notice.general(text))
    return list(_notes_on_terms(layout)), warnings


def _notes_on_terms(layout: Layout) -> Iterator[Notice]:
    """Yield a note on each kind of term that the equations do not allow for."""
    plan = layout.plan
    if plan.models_outcome:
        return
    design = plan.schema.design
    curved = set[str]()
    for factor in (factor for term in design.model_terms for factor in term):
        feature = design.feature(factor.feature)
        is_a_power = feature.source is not None and len(feature.columns) == 1 and 1 < feature.source.degree() < np.inf
        if factor.df or is_a_power:
            curved.update(map(column_key, feature.columns))
    flattened = [name for name in plan.incomplete if column_key(name) in curved]
    if flattened:
        yield Notice.general(
            f"Gaps in {listed(flattened)} are imputed from a straight line, which makes the model's curve somewhat "
            "too straight."
        )
    for name, modifier in sorted(crossed_columns(plan.schema)):
        if name in plan.incomplete and modifier not in plan.modifiers:
            yield Notice.general(
                f"Gaps in {quoted(name)} are imputed without its interaction with {quoted(modifier)}, of which a level "
                "has too few patients with some outcome. That draws the interaction towards none."
            )
