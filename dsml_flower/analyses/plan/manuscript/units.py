"""The unit at the end of a printed name, as in `age (years)` or `weight, kg`."""

import re

TIME_UNITS = ("years", "months", "weeks", "days", "hours", "minutes", "seconds")

_COUNTED = (*TIME_UNITS, "points", "pack-years", "person-years", "person-days", "cigarettes", "degrees", "units")
_SYMBOL = r"[kdcmnµμ]?[gmlL][²³23]?|[mµμn]?mol|mm ?Hg|kPa|k?cal|I?U|Gy|bpm|ms|min|h|s|d|y|yrs?|lb|°[CF]|[%$£€]"
_QUOTIENT = r"[^,()]*(?:\b(?:[kdcmnpµμ]?[gmlL]|[mµμnp]?mol|I?U|mEq|day|week|min)\b|\d|[²⁹])[^,()]*"
_UNIT = rf"{'|'.join(_COUNTED)}|{_SYMBOL}|(?=[^,()]*/){_QUOTIENT}"
_AT_THE_END = (re.compile(rf"(.+) \(({_UNIT})\)"), re.compile(rf"(.+?), ({_UNIT})"))


def name_and_unit(name: str) -> tuple[str, str]:
    """Whatever else is in brackets, such as `(BMI)` or `(pathological)`, is part of the name."""
    for pattern in _AT_THE_END:
        match = pattern.fullmatch(name)
        if match:
            return match[1], match[2]
    return name, ""


def with_unit(number: str, unit: str) -> str:
    if unit == "%":
        return f"{number}%"
    if number == "1" and unit in _COUNTED:
        unit = unit.removesuffix("s")
    return f"{number} {unit}".rstrip()


def per(count: int, unit: str) -> str:
    """Return the step for which an estimate is given, as in `per year` or `per 10 mm Hg`."""
    if unit == "%":
        return "per percentage point" if count == 1 else f"per {count:,} percentage points"
    return f"per {with_unit(f'{count:,}', unit or 'units').removeprefix('1 ')}"
