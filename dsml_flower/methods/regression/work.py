"""How much work a regression is, in the multiply-adds of a matrix product. The factors are fitted to CPU times."""

from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.regression.messages import parameter_count
from dsml_flower.methods.regression.terms import functions_of
from dsml_flower.protocol.sites import Federation

# Each is for all trips of one fit. A pair is a pair of parameters: one entry of the Hessian.
_PER_ROW_AND_PAIR = 12  # of dense columns, in a Hessian
_PER_ROW_AND_PAIR_IF_LINEAR = 5  # a gaussian fit needs no iteration
_PER_ROW_AND_CODE = 300  # a category's code adds to scattered cells
_PER_EVENT_TIME_AND_PAIR = 22  # Cox's risk sets
_PER_SITE_AND_PAIR = 13_000  # a site's Hessian is copied, checked, sent and added
_PER_CUBED_PARAMETER = 35  # the coordinator's factorisations
_COST_OF_MASKING = 3  # against a Hessian that is sent in the clear


def fitting_work(sites: Federation, firth: bool) -> float:
    """Return the multiply-adds of one fit, at the sites and at the coordinator together."""
    design = sites.design
    family = sites.schema.family
    parameters = float(parameter_count(sites.schema))
    # With one linear function, a category stays a column of codes, however many levels it has.
    coded = [
        width
        for term, width in zip(design.model_terms, design.widths, strict=True)
        if len(term) == 1 and design.feature(term[0].feature).levels is not None
    ]
    if functions_of(sites.schema) > 1 or firth:
        coded = []
    dense = parameters - sum(coded)
    per_pair = _PER_ROW_AND_PAIR_IF_LINEAR if family.is_least_squares else _PER_ROW_AND_PAIR
    work = sites.rows * (per_pair * dense**2 + _PER_ROW_AND_CODE * len(coded) * (dense + len(coded)))
    if family.needs_time:
        work += _PER_EVENT_TIME_AND_PAIR * _event_times(sites) * parameters**2
    per_site = _PER_SITE_AND_PAIR * (_COST_OF_MASKING if sites.totals else 1)
    return work + per_site * len(sites.names) * parameters**2 + _PER_CUBED_PARAMETER * parameters**3


def _event_times(sites: Federation) -> float:
    """Estimate the distinct times of events over all sites.

    Times whose sum is a whole number are whole days or the like, and so are shared.
    """
    events = float(class_rows(sites)[1])
    time = sites.design.feature(sites.schema.options.time or "")
    total = time.mean * sites.rows
    if abs(total - round(total)) > 1e-3:
        return events
    longest_time = time.mean + 3 * time.scale  # A site has at most one event time for each whole number up to it.
    return min(events, len(sites.names) * longest_time)
