"""Our handlers on somebody else's ClientApp."""

import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.grid.client_app import serve
from dsml_flower.engines.grid.internals import app_mods
from dsml_flower.flower_adapters.secagg_site import secure_average_mod
from dsml_flower.protocol.wire import ErrorCode, encode_error
from dsml_flower.site.cohorts.memory import memory_in
from dsml_flower.site.cohorts.recall import settings_at_site
from dsml_flower.site.site import Loaded, Reading, Site
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import digest_of
from dsml_flower.tables.options import Guard
from dsml_flower.tables.patients.settings import PatientColumn, require_patient_column


def add_handlers(
    app: ClientApp,
    load_data: Callable[[Context], Any],
    *,
    policy: Policy | None = None,
    patient: PatientColumn = None,
    out: str | PathLike[str] | Callable[[Context], str | PathLike[str]] | None = None,
    mods: Sequence[Any] = (),
) -> ClientApp:
    """Let `app` take part in `run_study`, beside its own handlers.

    load_data: returns the site's rows as a data frame, `(X, y)`, a dataset with `to_pandas`, or a file's path. It is
        called for every message, and must give the same rows each time.
    policy: the default lets no row leave.
    patient: the column that names the patient, by which the policy then counts; or False, to say that none does.
    out: the folder, or a function that gives it, for the site's model and audit log. Without it neither is kept.
    mods: Flower mods, such as `LocalDpMod`, for one-shot SGD's coefficients. With any, the site refuses the other
        methods, which would get round them.

    The site's name is `site` in the node's config, else it is made from `partition-id` or the node's id.
    """
    require_patient_column(patient)
    site_policy = policy or Policy()
    average_only = bool(mods)  # The site then serves only one-shot SGD's average, which is all that a mod protects.
    if app_mods(app) or mods:
        _check_mods(app_mods(app), mods)
        average_only |= secure_average_mod in map(inspect.unwrap, app_mods(app))

    def open_site(context: Context) -> Site:
        """Return the site that answers one message. Its rows are loaded only when a handler asks for them."""
        folder = out(context) if callable(out) else out
        out_folder = None if folder is None else Path(folder)
        name = _site_name(context)

        def load(reading: Reading) -> Loaded:
            return _load(load_data(context), reading, site_policy, patient, out_folder, name)

        memory = memory_in(out_folder, site_policy)
        return Site(name=name, load=load, policy=site_policy, out=out_folder, memory=memory, average_only=average_only)

    return serve(app, open_site, [_refuse_folds, *mods] if mods else [])


def _site_name(context: Context) -> str:
    config = context.node_config
    if "site" in config:
        return str(config["site"])
    if "partition-id" in config:
        return f"site-{config['partition-id']}"
    return f"node-{context.node_id}"


def _load(source: Any, reading: Reading, policy: Policy, patient: PatientColumn, out: Path | None, site: str) -> Loaded:
    """Read what `load_data` returned as a table. A file's table is remembered while its bytes stay the same."""
    from dsml_flower.tables.reading import read_table

    def read() -> Loaded:
        patients = settings_at_site(patient, out, policy, site)
        guard = Guard(admit=reading.admit)
        table = read_table(source, reading.options, None, guard, patients, FAULTS_OF_THE_FILE.reading(policy))
        return Loaded(table, table.digest())

    if isinstance(source, str | PathLike) and os.path.isfile(source):
        with suppress(OSError):  # The reader names the cause.
            return reading.remember((digest_of(source), reading.options), read)
    return read()


def _check_mods(app_wide: Sequence[Any], handler_mods: Sequence[Any]) -> None:
    """Refuse the Flower mods that would fail on our messages, or would let them leave unmasked."""
    from flwr.client.mod import secagg_mod, secaggplus_mod
    from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, fixedclipping_mod

    if any(inspect.unwrap(mod) in (secaggplus_mod, secagg_mod) for mod in [*app_wide, *handler_mods]):
        raise InputError(
            "Flower's SecAgg+ mod masks only plain 'train' messages, so ours would leave unmasked. Put "
            "dsml_flower.clients.secure_average_mod in its place."
        )
    for mod in map(inspect.unwrap, app_wide):
        if isinstance(mod, LocalDpMod) or mod in (fixedclipping_mod, adaptiveclipping_mod):
            raise InputError(
                f"An app-wide {getattr(mod, '__name__', 'LocalDpMod')} fails on every message that holds no weights, "
                "such as a study's first. Give it to add_handlers(mods=[...]), and to your own @app.train(mods=[...])."
            )


def _refuse_folds(message: Message, context: Context, call_next: Any) -> Message:
    """Refuse a message with several models. Flower's mods expect one, and their error does not say why."""
    if len(message.content.array_records) < 2:
        return call_next(message, context)
    cause = "its mods protect one-shot SGD's average only. Leave out holdout and cv."
    return Message(encode_error(ErrorCode.REFUSED, "", cause), reply_to=message)
