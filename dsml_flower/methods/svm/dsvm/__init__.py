"""DSVM, and its paper's baseline, the ensemble. Both start from each site's own SVM."""

from dsml_flower.methods.entry import Entry
from dsml_flower.methods.svm.dsvm.settings import DSVMSettings, EnsembleSettings
from dsml_flower.report.register import declare_section

DSVM = Entry(
    name="dsvm",
    settings_class=DSVMSettings,
    server_module=f"{__name__}.server",
    class_name="DSVM",
    site_module=f"{__name__}.site",
    message_prefixes=("svm",),
    variant=("row_free", True),
)
ENSEMBLE = DSVM._replace(
    name="ensemble-svm",
    settings_class=EnsembleSettings,
    server_module=f"{__name__}.ensemble_server",
    class_name="EnsembleSVM",
)

declare_section("dsvm.Vote", f"{__name__}.report")
