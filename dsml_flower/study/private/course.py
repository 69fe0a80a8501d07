"""A private study, from its first trip to its report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from dsml_flower.disclosure.privacy.library import require_opendp
from dsml_flower.models.model import Model
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import Header, Proposal, Reply
from dsml_flower.protocol.opening_messages import DeliverPrivately, Open, Opening
from dsml_flower.protocol.private_sites import ConnectedSites
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.link import Link
from dsml_flower.study.private.opening import Opened, opened
from dsml_flower.study.private.reporting import private_report
from dsml_flower.study.reporting import warn
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import quoted

_AFTER_A_FAILURE = (
    "A site that has sent a noisy sum has charged the whole study to its budget. If every site has stored its "
    "replies, running the same study again goes on from those at no further cost."
)
_AFTER_A_FAILED_REPEAT = "The sites had this study stored. To run it as a new one, at its full cost, change ⟦seed⟧."


def private_header(study: Study, proposal: Proposal) -> Header:
    """Return the header of the first trip.

    A site knows a stored study by its header, so that must also say how the model is trained. A consortium's does.
    """
    of_the_method = ["strategy", "seed", *(name.replace("_", "-") for name in study.method_settings)]
    settings = {key: value for key, value in study.to_settings().items() if key in of_the_method}
    return Header(options=study.column_options(), proposal=replace(proposal, settings=proposal.settings or settings))


def run_privately(analysis: Analysis, link: Link, header: Header) -> Results:
    """Run a study in which nothing that depends on a patient leaves any site without noise."""
    require_opendp()
    # 1. The sites tell what no patient can change, and 2. the schema is made from the settings.
    opening = opened(header, link.open_privately(Open(), header), must_mask=analysis.study.masked)

    # 3. The analysis asks for its noisy totals.
    heard: dict[type[Reply], None] = {Opening: None}
    sites = ConnectedSites(link.exchange, opening.header, heard)
    with _saying_what_was_spent(opening):
        outcomes = analysis.run_privately(sites)

    # 4. The rest is made of those totals alone.
    undelivered = [] if outcomes.model is None else _deliver(outcomes.model, link, sites)
    report = private_report(analysis, link, sites, outcomes, heard, opening.is_repeat)
    warn(report, undelivered)
    return analysis.results(report, outcomes)


@contextmanager
def _saying_what_was_spent(opening: Opened) -> Iterator[None]:
    try:
        yield
    except SitesFailed as failure:
        is_stuck = opening.is_repeat and failure.is_refusal
        failure.text += "\n" + (_AFTER_A_FAILED_REPEAT if is_stuck else _AFTER_A_FAILURE)
        raise


def _deliver(model: Model, link: Link, sites: ConnectedSites) -> list[Notice]:
    """Send every site the model, and return a warning for each that missed it. The model is paid for, so it stands."""
    request = DeliverPrivately(arrays=model._predictor.for_delivery().to_arrays())
    contents = wire.encode_requests(dict.fromkeys(sites.names, (request, sites.header)))
    try:
        link.exchange(Trip(contents, request.message_type, request.doing))
    except SitesFailed as failure:
        return [
            Notice.about([site], f"Site {quoted(site)} took part, but did not get the model: {cause}")
            for site, cause in failure.causes.items()
        ]
    return []
