"""What an approval covers, so that a statistician can try ten models without asking ten times."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dsml_flower.disclosure.consent import ALLOWED_COLUMNS
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol.declarations import Kind, declarations, kinds_of, summed_fields
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import Fellow, Header, Proposal, Reply, Request, Sums
from dsml_flower.protocol.study_messages import Delivered
from dsml_flower.site.approvals.reply_names import name_of, replies_named
from dsml_flower.site.site import Call
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.class_weights import BALANCED, weights_by_class
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import OWN_OPTIONS, ColumnOptions
from dsml_flower.tables.schema import Schema

EACH_SITE_IN_TURN = "cv=sites"  # among a scope's own results: the fits without each site differ by that site's sums
# These come with any model or its validation. Every other result of a site alone has to be approved by name.
_ROUTINE_RESULTS = ("Tried", "Evaluation", "ScoreTotals")
_NO_SETTINGS = (*OWN_OPTIONS, "describing", "columns")


class NotApproved(Refusal):
    """Its sentence names nothing of the table."""

    def __init__(self, why: str) -> None:
        RunError.__init__(self, why)
        self.rule = "approval"


@dataclass(frozen=True, kw_only=True)
class Scope:
    purpose: str
    table: str | None
    columns: tuple[str, ...]
    fellows: tuple[Fellow, ...]
    in_the_clear: tuple[Kind, ...]
    masked: tuple[Kind, ...]
    rows: dict[str, Any]  # every setting that is set, but for those that are declared to vary
    computed: tuple[str, ...] = ()  # the formula's arithmetic that could single out a row
    own_results: tuple[str, ...] = ()  # the types of reply that hold a result of this site alone

    def covers(self, other: "Scope") -> bool:
        """Return whether the other scope has the same purpose, table, sites and rows, and asks for no more."""
        return (
            (self.purpose, self.table, self.fellows, self.rows)
            == (other.purpose, other.table, other.fellows, other.rows)
            and self._has_columns(other.columns)
            and set(other.computed) <= set(self.computed)
            and set(other.own_results) <= set(self.own_results)
            and self._has_kinds(other.in_the_clear, other.masked)
        )

    def _has_columns(self, columns: Iterable[str]) -> bool:
        return set(map(column_key, columns)) <= set(map(column_key, self.columns))

    def _has_kinds(self, in_the_clear: Iterable[Kind], masked: Iterable[Kind]) -> bool:
        """Return whether these disclosures are approved. What may leave in the clear may also leave masked."""
        return set(in_the_clear) <= set(self.in_the_clear) and set(masked) <= {*self.masked, *self.in_the_clear}

    def check_columns(self, columns: Sequence[str]) -> None:
        if not self._has_columns(columns):
            raise NotApproved("the study would read a column that is not approved. Run it again to ask for approval.")

    def check_fellows(self, header: Header) -> None:
        peers = tuple(sorted(Fellow(peer.name, key_fingerprint(peer.key)) for peer in header.peers))
        if peers and peers != self.fellows:
            raise NotApproved(
                "it is asked to mask among other sites or keys than those that are approved. If a site has dropped "
                "out, run again with the rest in ⟦expected_sites⟧."
            )

    def check_reply(self, reply: type[Reply], masked: bool) -> None:
        if not self._has_kinds(*_kinds([reply], masked)):
            raise NotApproved("it is asked for a kind of disclosure that is not approved, or not in the clear.")
        if not set(own_results_in([reply])) <= set(self.own_results):
            raise NotApproved("it is asked for a result of this site alone that is not approved.")


def scope_of(call: Call) -> Scope:
    """The scope that a study needs at this site. Only the site can tell its columns, and it tells nobody."""
    proposal = call.header.proposal
    columns: list[str] = []

    def note(names: Sequence[str]) -> None:
        columns[:] = names
        ALLOWED_COLUMNS.require(names, call.site.policy)

    with suppress(InputError, RunError):  # the request shows the operator why the table cannot serve
        call.load(note)
    replies = replies_named(proposal.replies, proposal.settings.get("strategy"))
    in_the_clear, masked = _kinds(replies, proposal.masked)
    if Delivered in replies:  # a yes to a model covers its validation too
        in_the_clear = tuple(sorted({*in_the_clear, "results"}))
    own_results = own_results_in(replies)
    if call.header.split.by_site:
        own_results += (EACH_SITE_IN_TURN,)
    return Scope(
        purpose=proposal.purpose,
        table=proposal.table,
        columns=tuple(dict.fromkeys(columns)),
        fellows=tuple(sorted(proposal.fellows)),
        in_the_clear=in_the_clear,
        masked=masked,
        rows=_fixed_settings(call.header, call.site.settings_that_vary),
        computed=tuple(
            name for name, variable in call.header.options.variables().items() if not variable.source.is_mild
        ),
        own_results=own_results,
    )


def _fixed_settings(header: Header, varying: Collection[str]) -> dict[str, Any]:
    """Return the settings that an approval fixes. One that this site has never heard of is fixed too."""
    stated = {key.replace("-", "_"): value for key, value in with_the_settings_in_force(header).settings.items()}
    settings = stated | _those_set(header.options, vars(header.options))
    return {name: value for name, value in settings.items() if is_set(value) and name not in varying}


def is_set(value: Any) -> bool:
    """Return whether a setting has a value. The number 0 is a value like any other."""
    return value is not None and value is not False and value not in ([], {})


def own_results_in(replies: Iterable[type[Reply]]) -> tuple[str, ...]:
    """Name the results of this site alone that these replies hold, other than the routine ones.

    Each goes by the most general type that holds it, since a request may be answered with a subclass.
    """
    names = set[str]()
    for reply in replies:
        holders = [kind for kind in reply.__mro__ if issubclass(kind, Reply) and "results" in kinds_of(kind)]
        if holders:
            names.add(name_of(holders[-1]))
    return tuple(sorted(names.difference(_ROUTINE_RESULTS)))


def check_schemas(header: Header, request: Request) -> None:
    """Refuse a schema that departs from the header. It has options of its own, by which the outcome is encoded."""
    # A site checks the schemas that go with propensity weights against the study's, as it derives them.
    of_the_study = header.schema if header.weighting is None else header.weighting.study
    for schema in filter(None, (of_the_study, *getattr(request, "schemas", ()))):
        options = header.options
        named = {column_key(name or "") for name in (options.label, options.formulas().outcome or options.label)}
        if schema.options != options or _has_other_weights(schema) or column_key(schema.outcome.column) not in named:
            raise NotApproved("the study changed after its first message.")


def _has_other_weights(schema: Schema) -> bool:
    """Return whether the classes have other weights than the study lists. Balanced ones follow from the totals."""
    options = schema.options
    if not schema.outcome.weights or options.class_weight == BALANCED:
        return False
    if options.class_weight is None:
        return True
    return schema.outcome.weights != weights_by_class(options, schema.outcome.names, of_all_rows=False)


def with_the_settings_in_force(header: Header) -> Proposal:
    """Return the proposal, with the settings that the site will apply in place of the coordinator's word for them."""
    split = header.split
    option_names = [name for name in vars(header.options) if name not in _NO_SETTINGS]
    cv: str | int | None = None
    if split.by_site:
        cv = "sites"
    elif split.count > 1 and not split.inner:
        cv = split.count
    in_force = _those_set(header.options, option_names)
    in_force |= {"masked": header.proposal.masked, "table": header.proposal.table}
    in_force |= {"cv": cv, "holdout": split.holdout, "seed": split.seed}

    overridden = {*option_names, *in_force}
    settings = {
        key: value for key, value in header.proposal.settings.items() if key.replace("-", "_") not in overridden
    }
    if header.options.formula or header.options.family:  # A regression's default is True, so False is stated too.
        settings["complete-cases"] = header.options.complete_cases
    settings |= {name.replace("_", "-"): value for name, value in in_force.items() if value}
    return replace(header.proposal, settings=settings)


def _those_set(options: ColumnOptions, names: Iterable[str]) -> dict[str, Any]:
    """Return the named options that have a value, in their stored form, which compares equal to an approval's."""
    values = json.loads(to_json(ColumnOptions, options))
    return {name: values[name] for name in names if is_set(values[name])}


def _kinds(replies: Iterable[type[Reply]], masked: bool) -> tuple[tuple[Kind, ...], tuple[Kind, ...]]:
    """Return the kinds of disclosure that these replies make in the clear, and those that they make masked."""
    clear_kinds: set[Kind] = set()
    masked_kinds: set[Kind] = set()
    for reply in replies:
        masked_fields = summed_fields(reply) if masked and issubclass(reply, Sums) else []
        for name, disclosures in declarations(reply).items():
            kinds = {disclosure.kind for disclosure in disclosures}
            if name in masked_fields:
                masked_kinds |= kinds
            else:
                clear_kinds |= kinds
    return tuple(sorted(clear_kinds)), tuple(sorted(masked_kinds))
