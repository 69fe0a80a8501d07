"""Our handlers on a Flower ClientApp."""

import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.grid.internals import app_mods
from dsml_flower.engines.grid.secagg_site import secure_average_mod
from dsml_flower.methods.catalogue import SITE_HALVES
from dsml_flower.protocol.messages import ACTION
from dsml_flower.protocol.wire import ErrorCode, encode_error
from dsml_flower.site.cohorts.memory import memory_in
from dsml_flower.site.cohorts.recall import settings_at_site
from dsml_flower.site.gate import answer
from dsml_flower.site.handlers import load_on_demand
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
    average_only, rules = bool(mods), policy or Policy()
    if app_mods(app) or mods:
        _check_mods(app_mods(app), mods)
        average_only |= secure_average_mod in map(inspect.unwrap, app_mods(app))

    def open_site(context: Context) -> Site:
        def load(reading: Reading) -> Loaded:
            from dsml_flower.tables.reading import read_table

            def typed() -> Loaded:
                patients = settings_at_site(patient, kept, rules, name)
                guard, for_a_site = Guard(admit=reading.admit), FAULTS_OF_THE_FILE.reading(rules)
                table = read_table(source, reading.options, None, guard, patients, for_a_site)
                return Loaded(table, table.digest())

            if isinstance(source := load_data(context), str | PathLike) and os.path.isfile(source):
                with suppress(OSError):  # the reader names the cause
                    return reading.remember((digest_of(source), reading.options), typed)
            return typed()

        config, folder = context.node_config, out(context) if callable(out) else out
        unnamed = f"site-{config['partition-id']}" if "partition-id" in config else f"node-{context.node_id}"
        name = str(config.get("site", unnamed))
        kept = None if folder is None else Path(folder)
        memory = memory_in(kept, rules)
        return Site(name=name, load=load, policy=rules, out=kept, memory=memory, average_only=average_only)

    return serve(app, open_site, [_refuse_folds, *mods] if mods else [])


def _check_mods(app_wide: Sequence[Any], ours: Sequence[Any]) -> None:
    from flwr.client.mod import secagg_mod, secaggplus_mod
    from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, fixedclipping_mod

    if any(inspect.unwrap(mod) in (secaggplus_mod, secagg_mod) for mod in [*app_wide, *ours]):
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
    """Flower's mods expect one model in a message, and their own error does not say why there are more."""
    if len(message.content.array_records) < 2:
        return call_next(message, context)
    cause = "its mods protect one-shot SGD's average only. Leave out holdout and cv."
    return Message(encode_error(ErrorCode.REFUSED, "", cause), reply_to=message)


def serve(app: ClientApp, open_site: Callable[[Context], Site], mods: Sequence[Any] = ()) -> ClientApp:
    def handle(message: Message, context: Context) -> Message:
        load_on_demand(SITE_HALVES)  # here, since Ray copies this function into its workers without the module
        reply = answer(message.content, message.metadata.message_type, context.run_id, partial(open_site, context))
        return Message(reply, reply_to=message)

    app.train(ACTION, mods=list(mods))(handle)
    app.query(ACTION)(handle)
    return app


def _configured_site(context: Context) -> Site:
    from dsml_flower.site.site_file import site_of_node

    return site_of_node(context.node_config)


client_app = serve(ClientApp(), _configured_site)
"""The ClientApp of a deployed study. Each SuperNode names its site.toml in `site-config`."""
