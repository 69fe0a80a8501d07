"""What a file cannot say about its own layout."""

from dataclasses import dataclass

from dsml_flower.support.errors import InputError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|"}
DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How one file is laid out. Only the file's owner sets this: a header line chosen from afar would name cells."""

    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    no_header: bool = False

    def __post_init__(self) -> None:
        for option, choices in (("separator", SEPARATORS), ("decimal", DECIMAL_MARKS)):
            value = getattr(self, option)
            if value is not None and value not in (*choices, *choices.values()):
                raise InputError(f"⟦{option}⟧ takes one of: {', '.join(choices)}.")
            object.__setattr__(self, option, choices.get(value, value))
        if self.header_line is not None and self.header_line < 1:
            raise InputError("⟦header_line⟧ counts lines from 1.")
