"""The last trip of a fit, in which every site gets the model."""

from dsml_flower.methods.needs import Needs
from dsml_flower.models.model import Model
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.study_messages import Deliver, Tried
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study


def tries_the_model(study: Study, needs: Needs, masked: bool) -> bool:
    """Return whether each site is asked if the model gives one class to nearly all its rows.

    Validation shows that fault anyway. A regression without a threshold is judged by its estimates, so there it is no
    fault, and a masked study does not ask for a result of one site just to learn it.
    """
    if not study.predicts_classes or study.cv or study.holdout:
        return False
    is_judged_by_its_estimates = needs.gives_estimates and study.threshold is None
    return not (masked and is_judged_by_its_estimates)


def deliver(session: Session, model: Model, is_tried: bool) -> int | None:
    """Send the model to every site. If it is tried there and gives one class to all sites' rows, return that class."""
    sites = session.sites()
    request = Deliver(arrays=model._predictor.for_delivery().to_arrays(), tried=is_tried)
    try:
        replies = sites.ask(dict.fromkeys([*sites.names, *sites.idle], request))
    except SitesFailed as failure:
        # A site that is lost now has already done its part, so the model stands.
        causes = {site: f"it took part, but did not get the model: {cause}" for site, cause in failure.causes.items()}
        session.link.roster.lose(SitesFailed(causes))
        return None
    classes = {reply.only_class for reply in replies.values() if isinstance(reply, Tried) and not reply.abstains}
    return classes.pop() if len(classes) == 1 else None
