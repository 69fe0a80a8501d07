"""The rules that the gate applies to a request before any work is done for it.

A site has *rules for the total* (`on_totals`) if its policy lets the rules on small numbers be judged on a masked total
over all sites. Otherwise it has *own rules*, which judge its own rows. The *census* is the masked trip that counts the
patients of all sites, and the *roster* (`header.peers`) lists a masked study's sites with their keys.
"""

from functools import partial

from dsml_flower.disclosure.added_rules import added_rules
from dsml_flower.disclosure.consent import NO_WHOLE_ROWS, RowsInReply
from dsml_flower.disclosure.fellows import ENOUGH_SITES, KNOWN_KEYS
from dsml_flower.disclosure.patients import PATIENT_IS_KNOWN, Repeats
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, Sizes
from dsml_flower.disclosure.whole_cohort import WHOLE_COHORT
from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import TRAIN, Header, Request, SumsRequest
from dsml_flower.protocol.study_messages import Deliver, Describe
from dsml_flower.site.cohorts.guard import require_remembered
from dsml_flower.site.masked_replies import pair_keys
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import InputError, RunError

_MAX_FOLDS_OF_A_TINY_SITE = 20  # Beyond this, the number of folds is more likely at fault than the site.


def admit(request: Request, rows: Rows) -> None:
    """Raise unless the site may start work on the request."""
    policy = rows.site.policy
    _require_protected_by_mods(request, rows)
    PATIENT_IS_KNOWN.require(Repeats.of(rows.table, for_owner=rows.site.simulated), policy)
    _require_sites_to_mask_among(request, rows)
    _require_enough_patients(request, rows)
    # A study of an earlier cohort may not lose rows to missing values. Under rules for the total, the census asks
    # about those under masks, so that no refusal points at a site.
    census_judges_cohort = rows.on_totals or (policy.on_totals and isinstance(request, Describe))
    if not census_judges_cohort:
        WHOLE_COHORT.require((rows.table.cohort_gaps, rows.header.options), policy)
    NO_WHOLE_ROWS.require(RowsInReply(declared=request.asks_for_rows), policy)
    _require_added_rules(rows)
    require_remembered(request, rows)


def _require_added_rules(rows: Rows) -> None:
    """Apply the rules from outside the package, once the columns are agreed, if the site has any rows."""
    rules = added_rules()  # A rule that cannot be loaded stops even the first reply.
    if rows.header.schema is None or rows.table.n_rows == 0:
        return
    for rule in rules:
        evidence = rows.keep(("added rule", rule.name), partial(rule.measure, rows))
        rule.require(evidence, rows.site.policy)


def _require_protected_by_mods(request: Request, rows: Rows) -> None:
    """At a site that relies on Flower's mods for privacy, refuse any request that those mods would not cover."""
    if not rows.site.average_only:
        return
    is_protected = request.message_type == TRAIN or isinstance(request, Describe | Deliver)
    if rows.header.peers or not is_protected:
        raise Refusal("mods", "its mods protect one-shot SGD's average only. Use that, with no validation or masking.")


def _require_sites_to_mask_among(request: Request, rows: Rows) -> None:
    """Require enough other sites to mask among, with keys that the policy accepts."""
    policy = rows.site.policy
    peers = rows.header.peers
    if not peers:
        if isinstance(request, SumsRequest):
            ENOUGH_SITES.require(1, policy)  # A sum in the clear is a total over one site.
        return
    ENOUGH_SITES.require(len({peer.key for peer in peers if not peer.stands_aside}), policy)
    KNOWN_KEYS.require({peer.name: key_fingerprint(peer.key) for peer in peers if peer.name != rows.site.name}, policy)
    pair_keys(rows)  # This raises unless the roster holds the site's own entry, as it would be made now.


def _require_enough_patients(request: Request, rows: Rows) -> None:
    """Require enough patients: over all the sites if the rules are for the total, and otherwise here."""
    policy = rows.site.policy
    if rows.stands_aside and isinstance(request, Describe | SumsRequest | Deliver):
        return  # It acts as if it had no rows, so it has nothing to tell.
    if rows.tells_roughly and isinstance(request, Describe) and not request.results_wanted:
        return  # It tells only names and a rough size, and the total is not known yet.
    if rows.on_totals and isinstance(request, CensusRequest):
        return  # This is the trip that finds the total.
    sizes = sizes_in_total(rows.header) if rows.on_totals else rows.sizes
    if not sizes.rows or (sizes.held_back == 0 and not _may_miss_a_fold(sizes, rows)):
        if rows.split.may_be_given_up:  # The user has asked for no such split, and has nothing to correct.
            raise Refusal("min-rows", "it has too few rows to hold some back in every fold.")
        raise InputError("it has too few rows for this split. Use fewer folds or another share.")
    ENOUGH_PATIENTS.require(sizes, policy)


def _may_miss_a_fold(sizes: Sizes, rows: Rows) -> bool:
    """Return whether a site with fewer patients than folds may take part, and hold nobody back in some of them."""
    split = rows.header.split
    has_few_folds = not split.holdout and split.count <= _MAX_FOLDS_OF_A_TINY_SITE
    return has_few_folds and ENOUGH_PATIENTS.allows(sizes, rows.site.policy)


def sizes_in_total(header: Header) -> Sizes:
    """Return the job's sizes over all the sites, from the census in the header.

    Each site has checked its own line of the roster, and a site that was given another roster spoils the total.
    """
    census = header.census
    roster = [peer.patients for peer in header.peers]
    if census is None or not census.fits(roster, header.split):
        raise RunError("it was sent no census of the patients, or one that does not fit the list of sites.")
    return census.sizes(header.split, header.parts_held_back())
