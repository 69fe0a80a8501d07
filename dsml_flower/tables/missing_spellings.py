"""The ways in which programs write a missing value."""

from string import ascii_letters

_IN_BRACKETS = ("Not Available", "Not Applicable", "Not Evaluated", "Not Reported", "Unknown", "Discrepancy", "Pending")
USUAL_MISSING = frozenset(
    {"", "?", "NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null", "Null"}
    | {".", "._", *(f".{letter}" for letter in ascii_letters)}  # SAS and Stata
    | {"#NULL!", "$null$", "$sysmis", "SYSMIS"}  # SPSS
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NV", "#WERT!", "#ZAHL!", "#BEZUG!"}  # Excel, also in German
    | {"\\N", "(null)", "[NULL]", "<null>", "<undefined>"}  # databases, and MATLAB
    | {"<missing>", "(Missing)", "(blank)", "NaT"}  # MATLAB, R's forcats, Excel's pivot tables, pandas
    | {"'--", *(f"[{case(words)}]" for words in _IN_BRACKETS for case in (str, str.lower, str.upper))}  # TCGA, GDC
)
