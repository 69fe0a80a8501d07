"""Parallel SGD with one average."""

from dsml_flower.methods.entry import Entry
from dsml_flower.methods.sgd.settings import OneShotSettings

ONE_SHOT = Entry(
    name="one-shot-sgd",
    settings_class=OneShotSettings,
    server_module=f"{__name__}.server",
    class_name="OneShotSGD",
    site_module=f"{__name__}.site",
    message_prefixes=("sgd",),
    variant=("merge", "curvature"),
)
