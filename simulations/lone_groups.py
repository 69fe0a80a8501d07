"""How plainly the totals of a binomial or Poisson mixed model show one event of a group whose size no other has.

    python simulations/lone_groups.py

A group adds its log-likelihood, gradient and Hessian to each of four trips. The figure is how far one event of the lone
group moves the best linear combination of those totals, in SDs of what the other groups add to it. Below about 2 it is
hidden. The reader is taken to know the lone group's predictors, and the population that the others come from.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
POPULATION = 2_000
TRIAL_DISTANCES = (0.2, 0.05, 0.005, 1e-4)  # from the estimates, as Newton's steps shrink
ROUNDING = 1e-11  # of a total

# The kind of group, how many there are, the others' sizes, and the lone one's.
CASES = (
    ("site", 24, range(20, 60), 1),
    ("site", 24, range(20, 60), 4),
    ("site", 50, range(5, 25), 4),
    ("site", 50, range(2, 25), 1),
    ("patient", 300, (3,), 2),
    ("patient", 300, (1, 3, 4, 5, 5, 5, 5), 2),
    ("patient", 300, (1, 2, 3, 5, 6, 7, 8, 9, 10), 4),
)


def contributions(family: str, X: np.ndarray, y: np.ndarray, trial: np.ndarray) -> np.ndarray:
    """Return what each group adds to one trip. A row that a group lacks has zeros in X. The SD is the trial's last."""
    is_row = X[:, :, :1]
    eta = (X @ trial[:-1])[:, :, None] + trial[-1] * NODES
    if family == "binomial":
        means, cumulants = special.expit(eta), np.logaddexp(0, eta)
        curvatures = means * (1 - means)
    else:
        means = cumulants = curvatures = np.exp(eta)
    log_terms = ((y[:, :, None] * eta - cumulants) * is_row).sum(axis=1) + np.log(WEIGHTS)
    shares = special.softmax(log_terms, axis=1)
    at_nodes = np.concatenate([np.repeat(X[:, :, None], len(NODES), axis=2), (is_row * NODES)[..., None]], axis=-1)
    scores = np.einsum("grn,grnp->gnp", y[:, :, None] - means, at_nodes)
    gradients = np.einsum("gn,gnp->gp", shares, scores)
    hessians = (
        np.einsum("gnp,gnq->gpq", shares[..., None] * scores, scores) - gradients[:, :, None] * gradients[:, None]
    )
    hessians -= np.einsum("grnp,grnq->gpq", (shares[:, None] * curvatures)[..., None] * at_nodes, at_nodes)
    rows, columns = np.tril_indices(len(trial))
    return np.column_stack([special.logsumexp(log_terms, axis=1), gradients, hessians[:, rows, columns]])


def plainness(family: str, has_age: bool, kind: str, n_groups: int, others: Sequence[int], lone: int) -> float:
    """The terms are the arm, a patient's week, and perhaps age. The lone group comes first, in two versions."""
    random = np.random.default_rng(0)
    sizes = np.append([lone, lone], random.choice(others, POPULATION))
    shape = (len(sizes), sizes.max())
    of_patients = (len(sizes), 1) if kind == "patient" else shape
    columns = [np.ones(shape), random.integers(0, 2, of_patients)]
    if kind == "patient":
        columns.append(np.arange(shape[1]) / 2)
    if has_age:
        columns.append(random.normal(size=of_patients).round(1))
    X = np.stack(np.broadcast_arrays(*columns), axis=-1) * (np.arange(shape[1]) < sizes[:, None])[..., None]
    X[1] = X[0]
    truth = np.array([-0.3, *[0.3] * (len(columns) - 1), 1.0 if kind == "patient" else 0.5])
    eta = X @ truth[:-1] + truth[-1] * random.normal(size=(len(sizes), 1))
    y = random.binomial(1, special.expit(eta)) if family == "binomial" else random.poisson(np.exp(eta))
    y[:2] = 0
    y[1, 0] = 1

    trials = [truth + distance * random.normal(size=len(truth)) for distance in TRIAL_DISTANCES]
    batches = np.array_split(np.arange(len(sizes)), 40)
    added = np.block([[contributions(family, X[batch], y[batch], trial) for trial in trials] for batch in batches])
    noise = (added[2:] - added[2:].mean(axis=0)) * np.sqrt(n_groups / POPULATION)
    _, sds, axes = np.linalg.svd(noise, full_matrices=False)
    return float(np.linalg.norm(axes @ (added[1] - added[0]) / np.hypot(sds, ROUNDING)))


def main() -> None:
    print("| groups | sizes | lone size | binomial | with age | poisson | with age |\n|---|---|--:|--:|--:|--:|--:|")
    for case in CASES:
        kind, n_groups, others, lone = case
        figures = [plainness(family, age, *case) for family in ("binomial", "poisson") for age in (False, True)]
        cells = " | ".join(f"{figure:.2g}" for figure in figures)
        print(f"| {n_groups} {kind}s | {min(others)} to {max(others)} | {lone} | {cells} |")


if __name__ == "__main__":
    main()
