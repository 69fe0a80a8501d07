"""Each message of a regression or a curve is announced by its study, and no result holds a patient's value or time."""

from importlib import import_module

import numpy as np
import pytest
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.reader import sums_that_follow, texts_that_follow

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.engines.local import simulate
from dsml_flower.site import handlers
from dsml_flower.site.witness import Witness

PREFIXES = ("calibration", "curves", "effect_risks", "effects", "hazards", "levels", "newton", "trends")
NOT_ASKED = {"newton.SumForIntercept", "newton.SumGradients"}  # These studies are too small or plain for them.
TIMED = {"time": "days"}
COMPETING = {"time": "days", "entry": "wait", "competing": "2"}
SERIES = [
    Study("gaussian", "cd4 ~ sex + (1 | site)", {"by_site": True}),
    Study("gaussian", "cd4 ~ age + (1 | bed)"),
    Study("binomial", "died ~ cd4 + sex + (1 | site)", {"effect": "sex"}),
    Study("binomial", "died ~ cd4 + sex", {"firth": True}),
    Study("gaussian", "cd4 ~ age + sex", {"l1": 0.1, "weights": "weight"}),
    Study("negative-binomial", "admissions ~ cd4 + sex", {"site_intercepts": True}),
    Study("ordinal", "grade ~ cd4 + sex", {"levels": {"grade": ["1", "2", "3"]}}),
    Study("fine-gray", "status ~ cd4 + strata(sex)", COMPETING),
    Study("cox", "died ~ cd4 + sex", TIMED | {"baseline": "shared", "se": "robust", "effect": "sex", "times": [400]}),
    Study("cox", "died ~ cd4 + sex", TIMED | {"effect": "sex", "times": [400]}),
    Study("evaluate", settings={"times": [400, 420]}),
    Study("describe", "~ cd4", COMPETING | {"label": "status", "by": "sex", "group": "number"}),
]


def table_with(secret):
    """The secret is the marked patient's cd4, and also the day of their death."""
    table = marked_table("oldest", 1, secret, tiny_site=False).astype({"days": float})
    table.loc[0, ["days", "died"]] = secret, 1
    numbers = np.arange(len(table))
    status = np.where(table["died"] == 1, 1, 2 * table["hiv"])
    table["bed"] = table["site"] + (table.groupby("site").cumcount() // 3).astype(str)  # Small groups need bands.
    return table.assign(status=status, wait=numbers % 9, grade=numbers % 3 + 1, number=numbers)


@pytest.mark.slow
def test_every_message_is_announced_and_gives_no_figure_of_the_marked_patient(tmp_path, monkeypatch):
    announced = []
    asked = set()
    unannounced = set()
    run_on_grid = simulate.run_on_grid

    def announce(grid, analysis, *rest, **settings):
        announced[:] = analysis.replies(True)
        return run_on_grid(grid, analysis, *rest, **settings)

    def note(witness, site, request):
        if request.wire_name.startswith(PREFIXES):
            asked.add(request.wire_name)
            if not any(issubclass(reply, request.answer) for reply in announced):
                unannounced.add(request.wire_name)

    monkeypatch.setattr(simulate, "run_on_grid", announce)
    monkeypatch.setattr(Witness, "admitted", note)
    twins = [
        run_series(table_with(secret), SERIES, tmp_path / name)
        for name, secret in {"first": SECRET, "twin": OTHER_SECRET}.items()
    ]

    assert [answer.printed for answer in twins[0] if answer.folder is None] == []
    assert unannounced == set()
    handlers.load_all()
    for module in SITE_HALVES.values():
        import_module(module)
    assert {name for name in handlers._HANDLERS if name.startswith(PREFIXES)} - asked == NOT_ASKED
    for first, twin in zip(*twins, strict=True):
        assert not sums_that_follow([first], [twin], SECRET, OTHER_SECRET)
        assert not texts_that_follow([first], [twin], SECRET, OTHER_SECRET)
