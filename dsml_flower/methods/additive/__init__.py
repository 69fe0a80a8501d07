"""An additive model with pairs of columns, fitted from totals over cells of patients."""

from dsml_flower.methods.additive.settings import AdditiveSettings
from dsml_flower.methods.entry import Entry
from dsml_flower.report.register import declare_file, declare_section

ADDITIVE = Entry(
    name="additive",
    settings_class=AdditiveSettings,
    server_module=f"{__name__}.server",
    class_name="Additive",
)

# Its parts answer their own requests, by the prefix of those requests' names.
SITE_HALVES = {
    "cells": f"{__name__}.cells.site",
    "cell_sums": f"{__name__}.sums.site",
    "private_curves": f"{__name__}.private.site",
}

declare_section("additive.Curves", f"{__name__}.report.section")
declare_file("curves.csv", key="curves")
