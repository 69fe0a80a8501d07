"""Our handlers on a Flower ClientApp."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.protocol.messages import ACTION
from dsml_flower.site.gate import answer
from dsml_flower.site.handlers import load_on_demand
from dsml_flower.site.site import Site


def serve(app: ClientApp, open_site: Callable[[Context], Site], mods: Sequence[Any] = ()) -> ClientApp:
    """Register the handlers that pass our messages to the site's gate. `mods` apply to training only."""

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
