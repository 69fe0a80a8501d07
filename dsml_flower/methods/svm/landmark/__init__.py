"""One kernel SVM over all sites' rows, with cluster means for its basis and summed gradients for its training."""

from dsml_flower.methods.entry import Entry
from dsml_flower.methods.svm.landmark.settings import LandmarkSettings

LANDMARK = Entry(
    name="landmark-svm",
    settings_class=LandmarkSettings,
    server_module=f"{__name__}.server",
    class_name="LandmarkSVM",
    site_module=f"{__name__}.site",
    message_prefixes=("landmark",),
)
