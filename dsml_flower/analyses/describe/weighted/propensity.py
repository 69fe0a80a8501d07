"""A description under propensity weights: fit the score, and describe the weighted rows, in each imputation if any."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.analysis import SurvivalFindings, comparison_alone, survival_analysis
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.describe.table_one import describe
from dsml_flower.analyses.describe.weighted.messages import ImputedScore
from dsml_flower.analyses.describe.weighted.pooling import pooled
from dsml_flower.analyses.describe.weighted.scale import Scale
from dsml_flower.methods.regression.imputation.chains import messages as of_chains
from dsml_flower.methods.regression.imputation.chains.server import Chains, run_chains
from dsml_flower.methods.regression.propensity import messages as of_the_score
from dsml_flower.methods.regression.propensity.averaging import averaged
from dsml_flower.methods.regression.propensity.refusals import require_suited_to_a_score
from dsml_flower.methods.regression.propensity.server import weigh
from dsml_flower.methods.regression.propensity.weighed import Weighed
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings
from dsml_flower.study.settings import Study
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.weighting import score_of

Result = TypeVar("Result")


class _Copy(NamedTuple):
    """The description of the sites' own rows, or of one imputation of them."""

    weighed: Weighed
    findings: Findings


def with_defaults_of_a_score(study: Study) -> Study:
    """Return the study with the treatment's groups and the score's columns, unless it names others."""
    options = study.column_options()
    require_suited_to_a_score(options)
    treatment = score_of(options).treatment
    return study.having(by=study.by or treatment, formula=study.formula or f"~ {Expression('column', treatment)}")


def replies_for_a_score(study: Study) -> tuple[type[Reply], ...]:
    return (*(of_chains.REPLIES if study.impute else ()), *of_the_score.REPLIES)


def describe_under_a_score(sites: Federation, times: Sequence[float], is_quick: bool) -> Findings:
    """Return the weighted table and curves, with the score's own section. `is_quick` only rehearses the chains."""
    if sites.schema.options.impute is None:
        return _with_score(*_describe_copy(sites, times))

    chains = run_chains(sites, quick=is_quick)
    findings = _pooled_over(chains, sites, times) if chains.imputations else _with_score(*_describe_copy(sites, times))
    findings.sections.extend(chains.sections)
    findings.notes.extend(chains.notes)
    findings.warnings.extend(chains.warnings)
    return findings


def _pooled_over(chains: Chains, sites: Federation, times: Sequence[float]) -> Findings:
    has_mean_curves = chains.is_protected and sites.schema.options.time is not None
    describing = partial(_with_mean_curves if has_mean_curves else _each_alone, chains, times)
    observed, copies = sites.together([(sites.schema, Counts), (sites.schema, describing)])
    tables = [section for copy in copies for section in copy.findings.sections if isinstance(section, TableOne)]
    findings = Findings(
        sections=[pooled(tables, observed, has_mean_curves)],
        notes=list(dict.fromkeys(note for copy in copies for note in copy.findings.notes)),
        warnings=list(dict.fromkeys(warning for copy in copies for warning in copy.findings.warnings)),
    )
    return _with_score(averaged([copy.weighed for copy in copies]), findings)


def _in_each_imputation(chains: Chains, sites: Federation, work: Callable[[Federation], Result]) -> list[Result]:
    def in_imputation(index: int, job: Federation) -> Result:
        return work(chains.completed(job, index))

    return sites.together([(sites.schema, partial(in_imputation, index)) for index in range(len(chains.imputations))])


def _each_alone(chains: Chains, times: Sequence[float], sites: Federation) -> list[_Copy]:
    return _in_each_imputation(chains, sites, partial(_describe_copy, times=times))


def _with_mean_curves(chains: Chains, times: Sequence[float], sites: Federation) -> list[_Copy]:
    """Give the first imputation the curves of the mean weights, and the others none, as `OneSumForEachStep` asks."""
    weighed, weighted = zip(*_in_each_imputation(chains, sites, partial(weigh, analyse=lambda job: job)), strict=True)
    scores = tuple(
        ImputedScore(imputation, copy.recipe) for imputation, copy in zip(chains.imputations, weighed, strict=True)
    )

    def with_curves(job: Federation, counts: Counts, times: Sequence[float], scale: Scale) -> SurvivalFindings:
        return survival_analysis(job, counts, times, scale._replace(mean_over=scores))

    def describe_imputation(index: int, job: Federation) -> _Copy:
        follow_up = comparison_alone if index else with_curves
        return _Copy(weighed[index], describe(weighted[index].under(job.schema, job.exchange), times, follow_up))

    return sites.together([(copy.schema, partial(describe_imputation, index)) for index, copy in enumerate(weighted)])


def _describe_copy(sites: Federation, times: Sequence[float]) -> _Copy:
    return _Copy(*weigh(sites, partial(describe, times=times)))


def _with_score(weighed: Weighed, findings: Findings) -> Findings:
    findings.sections.append(weighed.section)
    findings.notes.extend(weighed.notes)
    findings.warnings.extend(weighed.warnings)
    return findings
