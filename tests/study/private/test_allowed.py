"""What a private study refuses, before any file is read, and what it takes for granted."""

from dataclasses import dataclass

import pytest
from kit.private_method import STATED, PrivateMeans
from kit.running import command

from dsml_flower import InputError, compare, simulate
from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.extending import Method, setting
from dsml_flower.strategies import Additive, Regression
from dsml_flower.study.keywords import study_with
from dsml_flower.study.setting_list import all_settings

NO_FILE = "never-read.csv"
# A new setting is refused unless it is listed here and in study/private/allowed.py, after some thought.
TAKEN = """
    files out label formula where required family exposure positive negative group drop categorical levels numeric
    missing not_missing recode merge_levels distinct_levels complete_cases epsilon delta bounds encoding sheet separator
    decimal header_line no_header strategy reference scaling threshold by seed masked sites site_column test policy
    audit engine jobs device consortium table purpose expected_sites wait timeout skew skew_by
""".split()  # noqa: SIM905


def refusal(*flags):
    done = command("fit", NO_FILE, "--epsilon", 1, *flags)
    assert done.status == 2
    return done.err


def test_all_that_has_no_private_form_is_named_at_once():
    flags = (
        "--cv 5 --min-sites 1 --by-site --site-intercepts --weights w --l1 0.1,1 --pairs 3 --family ordinal --strict"
    )
    said = refusal("--formula", "y ~ x + (1 | site)", *flags.split())
    for name in ("--family ordinal", "a random term", "a list of values for --l1", "--pairs", "--strict", "--cv"):
        assert name in said
    assert all(flag in said for flag in ("--min-sites", "--by-site", "--site-intercepts", "--weights"))
    assert NO_FILE not in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--strategy dsvm", "--strategy dsvm: only --strategy newton and --strategy additive"),
        ("--C 10", "with --C: it has no private form"),
        ("--threshold sensitivity=0.9", "a --threshold that is to be found"),
        ("--family cox --time t", "--time"),
        ("--impute 5", "--impute"),
    ],
)
def test_a_refusal_names_its_setting(flags, words):
    assert words in refusal("--label", "y", *flags.split())


def test_every_other_setting_is_refused():
    from dsml_flower.study.private.allowed import require_private_form

    for strategy in ("newton", "additive"):
        study = study_with({"label": "y", "epsilon": 1, "strategy": strategy})
        for name in {declared.name for declared in all_settings()}.difference(TAKEN):
            changed = study.having()
            method = study.make_method()
            if hasattr(changed, name):
                object.__setattr__(changed, name, "given")  # This passes by the checks of single settings.
            else:
                object.__setattr__(changed, "method_settings", {name: 7})
                method = method.having(**{name: 7}) if hasattr(method, name) else method
            with pytest.raises(InputError, match=f"`{name}`"):
                require_private_form(changed, method)


@pytest.mark.parametrize(
    ("settings", "strategy", "family"),
    [
        ({"label": "died"}, "additive", None),
        ({"label": "died", "strategy": "auto", "family": "binomial"}, "additive", "binomial"),
        ({"label": "age"}, "additive", "gaussian"),
        ({"formula": "died ~ age"}, "newton", None),
        ({"formula": "age ~ ward"}, "newton", "gaussian"),
        ({"label": "age", "family": "poisson"}, "newton", "poisson"),
    ],
)
def test_the_default_model_follows_from_the_settings(settings, strategy, family):
    study = analysis_of(study_with(STATED | settings)).study
    assert (study.strategy, study.family, study.cv) == (strategy, family, None)


def test_a_formula_lacking_bounds_is_refused_before_any_site_is_asked():
    said = refusal("--formula", "died ~ age + C(ward)", "--positive", "yes")
    assert "--bounds age=LOW:HIGH" in said and "--levels ward=V,V" in said and NO_FILE not in said


def test_a_method_of_ones_own_needs_a_private_form_of_its_own():
    class Exact(Method):
        def train(self, sites): ...

    class Changed(Regression):
        def train(self, sites): ...

    @dataclass(kw_only=True)
    class Tuned(PrivateMeans):
        shrink: float = setting(0.0, "X", "", tunable=True)

    for method, words in [
        (Exact(), "Exact: it does not define train_privately"),
        (Changed(), "Changed: it does not define train_privately"),
        (Tuned(shrink=[0, 1]), "with a list of values for `shrink`"),
        (Additive(min_sites=2), "`min_sites`"),
    ]:
        with pytest.raises(InputError, match=words):
            simulate(method, [NO_FILE], label="died", **STATED)


def test_a_comparison_and_a_plan_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be combined with compare"):
        compare([NO_FILE], label="died", **STATED)
    (tmp_path / "plan.toml").write_text('format-version = 1\n[fit.main]\nformula = "died ~ age"\nepsilon = 1\n')
    done = command("plan", tmp_path / "plan.toml", NO_FILE, "--out", tmp_path / "out")
    assert done.status == 2 and "a plan cannot have" in done.err
