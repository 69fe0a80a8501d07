"""Finding the examples in a page of the docs."""

import re
from pathlib import Path


def code_blocks(text: str, language: str) -> list[str]:
    """Return the fenced blocks of this language in a Markdown text."""
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(guide: Path, heading: str) -> str:
    """The first shell block under this heading."""
    section = re.split(rf"^## (?:\d+\. )?{re.escape(heading)}\n", guide.read_text(), flags=re.M)[1].split("\n## ")[0]
    return code_blocks(section, "sh")[0]
