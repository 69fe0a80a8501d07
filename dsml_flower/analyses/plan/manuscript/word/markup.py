"""The few things that python-docx has no words for."""

from typing import Any

from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.text.paragraph import Paragraph


def element(tag: str, *children: Any, **attributes: object) -> Any:
    """Return an element of WordprocessingML. The attributes are in that namespace too."""
    node = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})
    node.extend(children)
    return node


def add_field(paragraph: Paragraph, instruction: str, result: str) -> None:
    """Add a field, such as a page number. No user's text may be part of its instruction."""
    code = element("instrText")
    code.text = instruction
    for part in (element("fldChar", fldCharType="begin"), code, element("fldChar", fldCharType="separate")):
        paragraph.add_run().element.append(part)
    paragraph.add_run(result)
    paragraph.add_run().element.append(element("fldChar", fldCharType="end"))
