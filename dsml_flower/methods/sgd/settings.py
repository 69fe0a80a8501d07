"""The settings of one-shot SGD."""

from dataclasses import dataclass

from dsml_flower.support.declared_settings import setting


@dataclass(kw_only=True, eq=False)
class OneShotSettings:
    learning_rate: float = setting(0.01, "X", "the step size (0.01)", varies=True, tunable=True)
    epochs: int = setting(20, "N", "passes over a site's rows (20)", varies=True)
    l2: float = setting(0.0, "X", "the L2 penalty of each row (0)", varies=True, tunable=True)
    weighted: bool = setting(True, "", "weight sites by rows (default), or not", varies=True)
    merge: str = setting("average", "HOW", "average (default) or curvature", varies=True)
    rounds: int = setting(1, "N", "averages (1)", varies=True)
