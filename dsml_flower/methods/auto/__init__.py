"""The better of the additive model and the landmark SVM. It has no messages of its own, and so no site's half."""

from dsml_flower.methods.auto.settings import AutoSettings
from dsml_flower.methods.entry import Entry
from dsml_flower.report.register import declare_section

AUTO = Entry(name="auto", settings_class=AutoSettings, server_module=f"{__name__}.server", class_name="Auto")

declare_section("auto.Choice", f"{__name__}.section")
