"""What a site does in any private study beside its noisy totals: say whether it can take part, and keep the model."""

from dsml_flower.disclosure.consent import ALLOWED_COLUMNS
from dsml_flower.models.predictors import predictor_from
from dsml_flower.protocol.opening_messages import DeliverPrivately, ModelKept, Open, Opening
from dsml_flower.site.answers.study import keep_model
from dsml_flower.site.approvals.study_folder import folder_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.ledger.account import account_of
from dsml_flower.site.private.heading import Heading
from dsml_flower.site.private.terms import private_line, terms_of
from dsml_flower.site.site import Call
from dsml_flower.support.errors import RunError
from dsml_flower.tables.names import column_key
from dsml_flower.tables.private.settings import parse_bounds
from dsml_flower.tables.private.variables import variables_of


@handles(Open)
def open_study(request: Open, heading: Heading) -> Opening:
    """Tell the site's columns, key and terms, and what its ledger says of the study."""
    call = heading.call
    offer = account_of(call).offer(terms_of(call))
    policy = call.site.policy
    return Opening(
        columns=_columns_of_the_study(heading),
        peer=private_line(call, offer.nonce),
        sites_needed=policy.min_sites_in_total,
        mask_with=tuple(policy.mask_with),
        offer=offer,
    )


def _columns_of_the_study(heading: Heading) -> tuple[str, ...]:
    """Return those of the header's names that the study takes or names."""
    options = heading.call.header.options
    # A column without bounds or levels was not read. It is told all the same, for the coordinator to ask for those.
    taken = [name for variable in variables_of(options, heading.offered).values() for name in variable.source.columns()]
    ALLOWED_COLUMNS.require(taken, heading.call.site.policy)
    wanted = set(
        map(column_key, [*taken, *heading.columns_read, *options.named_columns(), *parse_bounds(options.bounds)])
    )
    return tuple(name for name in heading.offered if column_key(name) in wanted)


@handles(DeliverPrivately)
def deliver(request: DeliverPrivately, call: Call) -> ModelKept:
    schema = call.header.schema
    if schema is None:
        raise RunError("it was sent a model without its columns.")
    out = call.site.out
    folder = folder_of(out, call.run) if call.site.needs_approval and out is not None else None
    keep_model(predictor_from(request.arrays, schema), schema, call, folder)
    return ModelKept()
