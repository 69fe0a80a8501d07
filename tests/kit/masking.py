"""Masked studies over real ClientApps, with a record of what the coordinator receives."""

import json
from collections import defaultdict

import numpy as np

from dsml_flower.protocol import wire
from kit.policies import ON_TOTALS
from kit.running import study_on


def recorded(sites, strategy, out, policy=ON_TOTALS, mods=(), **settings):
    """The run, and for each part of each trip, each site's request and reply."""
    trips = defaultdict(dict)

    def watch(message, context, call_next):
        reply = call_next(message, context)
        pairs = (
            zip(wire.unbundle(message.content), wire.unbundle(reply.content), strict=True)
            if reply.has_content()
            else ()
        )
        for at, pair in enumerate(pairs):
            trips[int(message.metadata.group_id), at][context.node_config["site"]] = pair
        return reply

    return study_on(sites, strategy, mods=[watch, *mods], policy=policy, out=out, **settings), dict(
        sorted(trips.items())
    )


def numbers_in(content):
    """Those of its text fields."""
    found = []
    for key, text in content["config"].items():
        if key.startswith("dsml."):
            json.loads(text, parse_float=found.append, parse_int=found.append)
    return np.array(found, float)
