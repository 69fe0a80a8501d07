"""What a site requires of each request of a private study.

Nothing here sees a row, so no refusal can tell of one. That leaves the rules of consent, and none on small numbers.
"""

from typing import Any

from dsml_flower.disclosure.added_rules import added_rules
from dsml_flower.disclosure.fellows import ENOUGH_SITES, KNOWN_KEYS
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import Header, Peer, Request
from dsml_flower.protocol.noisy_messages import NoisyRequest
from dsml_flower.protocol.study_messages import Close, Propose
from dsml_flower.site.approvals.scope import check_schemas
from dsml_flower.site.approvals.study_folder import grant_for
from dsml_flower.site.site import Call, Site
from dsml_flower.support.errors import RunError

RULE = "epsilon"  # for the audit log


def require_of_its_study(request: Request, header: Header) -> None:
    """Keep exact requests out of a private study, and private ones out of an exact study."""
    if isinstance(request, Propose | Close):  # Any study has these, and their replies hold nothing of the table.
        return
    study_is_private = header.options.epsilon is not None
    if study_is_private and not request.is_private:
        raise Refusal(RULE, f"a study with ⟦epsilon⟧ gets only noisy totals, and {request.wire_name} asks for more.")
    if request.is_private and not study_is_private:
        raise Refusal(RULE, f"{request.wire_name} belongs to a study with ⟦epsilon⟧, and this one has none.")


def proposes_a_private_study(request: Request, header: Header) -> bool:
    """Return whether the request asks for approval of a private study, alone or in a plan."""
    if not isinstance(request, Propose):
        return False
    headers = [header, *(analysis.header for analysis in request.analyses)]
    return any(proposed.options.epsilon is not None for proposed in headers)


def admit_privately(request: Request, call: Call) -> None:
    """Raise unless the site takes part in a private study with this header."""
    if call.site.average_only:
        raise Refusal("mods", "its mods protect one-shot SGD's average only. Use that, without ⟦epsilon⟧.")
    _require_no_rule_on_rows()
    _require_all_rows_as_read(call.header)
    check_schemas(call.header, request)


def admit_noisy(request: NoisyRequest[Any], call: Call, own_key: str, study_rho: float) -> None:
    """Raise unless the request's shares and its roster, from which the noise is sized, are sound."""
    if call.header.schema is None:
        raise RunError("it was asked for a total before the columns were agreed.")
    try:
        request.check_shares(study_rho)
    except ValueError as error:
        raise Refusal(RULE, f"{request.wire_name} cannot be answered: {error}.") from None
    _require_sites_to_share_with(call.site, call.header, own_key)
    if not (own_line(call).adds_whole_noise or may_share_noise(call)):
        raise Refusal(RULE, "it must add the whole noise, and the list of sites says that it adds a share. Run again.")


def own_line(call: Call) -> Peer:
    return next(peer for peer in call.header.peers if peer.name == call.site.name)


def may_share_noise(call: Call) -> bool:
    """Return whether the site may count on others' noise.

    Each name on a roster lessens a share, so invented sites would get round a budget. That takes keys which the
    operator has listed or approved.
    """
    site = call.site
    if site.simulated or not site.policy.has_budget or site.policy.mask_with:
        return True
    return site.needs_approval and not grant_for(call).approval.automatic


def _require_no_rule_on_rows() -> None:
    """Refuse if the operator has installed a rule. To apply it would tell of the rows, and we may not pass it over."""
    for rule in added_rules():
        if not rule.waived_with_noise:
            raise Refusal(
                rule.name,
                "that rule judges its rows, which a study with ⟦epsilon⟧ may not do. Its operator can give the rule "
                "waived_with_noise = True.",
            )


def _require_all_rows_as_read(header: Header) -> None:
    """Refuse a header that would hold rows back, complete them or weight them."""
    is_set = [field is not None for field in (header.fold, header.also, header.imputation, header.weighting)]
    if any(is_set) or header.left_out or header.weighted:
        raise Refusal(RULE, "a study with ⟦epsilon⟧ cannot hold rows back, impute them or weight them.")


def _require_sites_to_share_with(site: Site, header: Header, own_key: str) -> None:
    """Require a roster with the site's own line, enough other sites, and keys that the policy accepts.

    Each further line lessens the site's noise, so none may be there twice. The ledger checks the site's nonce.
    """
    keys = {peer.name: peer.key for peer in header.peers}
    if len(set(keys.values())) != len(header.peers) or site.name not in keys:
        raise RunError("the list of sites to mask among is not valid.")
    if keys.pop(site.name) != own_key:
        raise RunError("its key changed during the run. Run again.")
    ENOUGH_SITES.require(len(header.peers), site.policy)
    KNOWN_KEYS.require({name: key_fingerprint(key) for name, key in keys.items()}, site.policy)
