import tomllib

import pytest

from dsml_flower.methods import catalogue  # noqa: F401
from dsml_flower.support.setting_names import settings_as, spelled


@pytest.mark.parametrize(
    ("text", "flag", "toml", "keyword"),
    [
        ("⟦min_sites⟧", "--min-sites", "`min-sites`", "`min_sites`"),
        ("⟦C=1⟧", "--C 1", "C = 1", "C=1"),
        ("⟦row_free=True⟧", "--row-free", "row-free = true", "row_free=True"),
        ("⟦weighted=False⟧", "--no-weighted", "weighted = false", "weighted=False"),
        ("⟦strategy=newton⟧", "--strategy newton", 'strategy = "newton"', "Regression()"),
        ("⟦reference=ward=a b⟧", "--reference 'ward=a b'", 'reference = "ward=a b"', 'reference={"ward": "a b"}'),
        (
            "⟦missing=x=9⟧ ⟦missing=007⟧",
            "--missing x=9 --missing 007",
            'missing = ["x=9", "007"]',
            'missing=["x=9", "007"]',
        ),
    ],
)
def test_a_setting_is_spelled_for_its_reader(text, flag, toml, keyword):
    assert spelled(text) == keyword
    with settings_as("flag"):
        assert spelled(text) == flag
    with settings_as("toml"):
        assert spelled(text) == toml and ("=" not in toml or tomllib.loads(toml))
