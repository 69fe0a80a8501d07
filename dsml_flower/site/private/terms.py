"""What a private study asks of a site, and what the site puts in its roster. No patient can change either."""

import hashlib
from dataclasses import replace
from importlib.metadata import version

from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.disclosure.small_sites import Bounds
from dsml_flower.protocol.messages import Header, Peer, Proposal
from dsml_flower.site.ledger.account import Terms, account_of
from dsml_flower.site.private.admission import may_share_noise
from dsml_flower.site.site import Call
from dsml_flower.support.serialisation.json import to_json

ANY_NUMBER = Bounds(0, 2**31)  # of patients. A private study's roster says this of every site.


def terms_of(call: Call) -> Terms:
    """Return the study's cost, with a digest of its settings that is the same whenever it is run again."""
    options = call.header.options
    proposal = call.header.proposal
    assert options.epsilon is not None and options.delta is not None
    own_options = call.site.options_for(replace(options, site=call.site.name), proposal.table)
    settings = {name: value for name, value in sorted(proposal.settings.items()) if name != "purpose"}
    study = Header(options=own_options, proposal=Proposal(table=proposal.table, settings=settings))
    # Another release may ask for other totals, which the stored ones would not answer.
    stated = f"{version('dsml-flower')} {to_json(Header, study)}"
    digest = hashlib.sha256(stated.encode()).hexdigest()
    return Terms(digest, rho_for(options.epsilon, options.delta), options.epsilon, options.delta)


def private_line(call: Call, nonce: str) -> Peer:
    """Return the site's line in the roster, with a nonce from its ledger."""
    return Peer(
        name=call.site.name,
        key=account_of(call).key.public,
        nonce=nonce,
        patients=ANY_NUMBER,
        adds_whole_noise=not may_share_noise(call),
    )
