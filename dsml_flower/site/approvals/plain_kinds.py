"""What a coordinator learns, as a few kinds in plain words. `audit` and `check` list every figure under --verbose."""

from collections.abc import Collection

from dsml_flower.report.participation import Learnt, Sent

_PLAIN_WORDS = {
    "names": "its name, its size or rough size, the names of its columns and categories, and which columns seem faulty",
    "counts": "counts of patients and rows",
    "moments": "averages, spreads and scores",
    "gradients": "sums that fit a model",
    "hessians": "sums that fit a model",
    "means": "averages of small groups of its patients",
    "results": "how well a model suits its patients, and any other result that a study asked for by site",
    "rows": "WHOLE ROWS of its table",
}
_NAMES_IN_A_PRIVATE_STUDY = "its name, the names of its columns, its limits, and whether its budget allows a study"
FOR_EVERY_FIGURE = "--verbose lists every figure."


def in_plain_words(kinds: Sent) -> Learnt:
    return Learnt(only_as_totals=_words_for(kinds.masked), about_each_site=_words_for(kinds.in_the_clear))


def private_in_plain_words(kinds: Sent) -> Learnt:
    """Say the same of a private study, in which every figure has noise."""
    return Learnt(only_as_totals=_words_with_noise(kinds.masked), about_each_site=_words_with_noise(kinds.in_the_clear))


def _words_with_noise(kinds: Collection[str]) -> list[str]:
    names = [_NAMES_IN_A_PRIVATE_STUDY] if "names" in kinds else []
    return [*names, *(f"{words}, with noise" for words in _words_for(set(kinds) - {"names"}))]


def _words_for(kinds: Collection[str]) -> list[str]:
    return list(dict.fromkeys(words for kind, words in _PLAIN_WORDS.items() if kind in kinds))
