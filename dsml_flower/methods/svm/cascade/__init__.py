"""The SVM of the sites' pooled support vectors."""

from dsml_flower.methods.entry import Entry
from dsml_flower.methods.svm.cascade.settings import CascadeSettings

CASCADE = Entry(
    name="cascade-svm",
    settings_class=CascadeSettings,
    server_module=f"{__name__}.server",
    class_name="CascadeSVM",
    site_module=f"{__name__}.site",
    message_prefixes=("cascade",),
)
