"""The cluster means that a site lets stand in for its rows."""

from functools import partial

from dsml_flower.disclosure.blurred_means import BLURRED_MEANS
from dsml_flower.disclosure.patients import MEANS_OF_PATIENTS
from dsml_flower.site.site import Rows
from dsml_flower.support.serialisation.arrays import digest_of
from dsml_flower.trainers.clusters import Clusters, cluster_means


def cluster_means_of(rows: Rows, wanted: int) -> Clusters:
    """Return up to `wanted` clusters of the training rows, each of as many patients as the policy asks."""
    policy = rows.site.policy
    # Where patients have several rows, this gives each row's patient, whose rows are averaged before clustering.
    patients = MEANS_OF_PATIENTS.patients_to_weigh_alike(rows.training, policy)
    blur = partial(BLURRED_MEANS.noise, _secret_of(rows)) if BLURRED_MEANS.applies(policy) else None
    return cluster_means(rows.X, rows.y, rows.cluster_parts, wanted, policy.min_group_rows, patients, blur)


def _secret_of(rows: Rows) -> bytes:
    """Return a digest of the site's own cells, which the coordinator cannot know."""
    return digest_of({name: column.values for name, column in rows.table.columns.items()})
