"""A site's half of the landmark SVM."""

from dsml_flower.methods.landmark.hinge import hinge_sums
from dsml_flower.methods.landmark.messages import Cluster, HingeGradient, HingeSums, Means
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.trainers.clusters import cluster_means


@handles(Cluster)
def cluster(request: Cluster, rows: Rows) -> Means:
    clusters = cluster_means(rows.X, rows.y, rows.cluster_parts, request.wanted, rows.site.policy.min_group_rows)
    return Means(**clusters._asdict())


@handles(HingeGradient)
def hinge_gradient(request: HingeGradient, rows: Rows) -> HingeSums:
    classes = rows.outcome.count
    sums = hinge_sums(
        request.kernel, rows.X, rows.y, rows.weights, classes, request.landmarks, request.coef, request.knee
    )
    return HingeSums(rows=len(rows.y), **sums)
