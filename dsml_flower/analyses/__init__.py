"""The kinds of study."""

from dsml_flower.methods import catalogue
from dsml_flower.report.register import declare_section

# By the start of a message's name, the module with the handlers for it.
SITE_HALVES = catalogue.SITE_HALVES | {"describe": f"{__name__}.describe.site"}
SITE_HALVES |= dict.fromkeys(("curves", "describe.CountTimes"), f"{__name__}.describe.curves.site")
SITE_HALVES["weighted"] = f"{__name__}.describe.weighted.site"
SITE_HALVES["private_table"] = f"{__name__}.describe.private.site"

declare_section("describe.TableOne", f"{__name__}.describe.report.section")
declare_section("describe.PrivateTableOne", f"{__name__}.describe.private.section")
