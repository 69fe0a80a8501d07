"""Differential privacy: clipping what each patient adds to a total, the noise, and the accounting.

- *sensitivity*: the most by which adding or removing one patient, with all their rows, moves a total, in L2 norm.
- *rho*: the cost of a noisy total in zero-concentrated differential privacy (zCDP). The costs of several add up.
- *share*: the part of a study's rho that one field of one reply spends.
- *unit*: totals are integers, and one sensitivity is `UNITS` of them.
"""
