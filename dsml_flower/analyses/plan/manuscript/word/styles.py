"""The styles of the Word file. All of its looks are in these, so that a journal's own can replace them."""

from typing import Any, NamedTuple

from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml.ns import qn
from docx.shared import Pt, RGBColor

from dsml_flower.analyses.plan.manuscript.word.markup import element

BODY = "Body Text"
CAPTION = "Caption"
CITATION = "Citation Number"
EQUATION = "Equation"
FIGURE = "Figure"
FIGURE_CAPTION = "Figure Caption"
NOTE = "Table Note"
TABLE = "Three Line Table"
TABLE_FIGURE = "Table Figure"
TABLE_TEXT = "Table Text"
TABLE_LEVEL = "Table Level"

TABLE_POINTS = 9
CELL_MARGIN = 3.5  # points, on either side
LEVEL_INDENT = 10
THIN = 4  # eighths of a point
_THICK = 8
_FONT = "Times New Roman"
_TWIPS = 20  # in a point


class _Look(NamedTuple):
    points: float
    before: float = 0
    after: float = 0
    is_bold: bool = False
    keeps_with_next: bool = False
    spacing: float = 1
    based_on: str = "Normal"


_LOOKS = {
    "Normal": _Look(11),
    "Title": _Look(18, after=14, is_bold=True),
    "Heading 1": _Look(14, 18, 6, is_bold=True, keeps_with_next=True),
    "Heading 2": _Look(11, 12, 4, is_bold=True, keeps_with_next=True),
    BODY: _Look(11, after=8, spacing=1.5),
    "List Number": _Look(10, after=4),
    "List Bullet": _Look(10, after=4),
    "Footer": _Look(9),
    CAPTION: _Look(10, 18, 5, is_bold=True, keeps_with_next=True),
    FIGURE_CAPTION: _Look(10, 6, 0, is_bold=True, keeps_with_next=True, based_on=CAPTION),
    FIGURE: _Look(10, before=16, keeps_with_next=True),
    NOTE: _Look(8.5, 4, 8),
    EQUATION: _Look(10, after=2),
    TABLE_TEXT: _Look(TABLE_POINTS, 1.5, 1.5),
    TABLE_FIGURE: _Look(TABLE_POINTS, 1.5, 1.5, based_on=TABLE_TEXT),
    TABLE_LEVEL: _Look(TABLE_POINTS, 1.5, 1.5, based_on=TABLE_TEXT),
}


def set_styles(document: Document) -> None:
    styles = document.styles
    for name, look in _LOOKS.items():
        if name not in styles:
            styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles[look.based_on]
        _set_look(styles[name], look)
    styles[TABLE_FIGURE].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    styles[FIGURE].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    styles["Footer"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    styles[TABLE_LEVEL].paragraph_format.left_indent = Pt(LEVEL_INDENT)
    styles[NOTE].paragraph_format.keep_together = True
    styles[EQUATION].paragraph_format.left_indent = Pt(36)
    styles[EQUATION].paragraph_format.first_line_indent = Pt(-24)
    styles.add_style(CITATION, WD_STYLE_TYPE.CHARACTER).font.superscript = True
    _add_table_style(document)
    for language in styles.element.iter(qn("w:lang")):
        language.set(qn("w:val"), "en-GB")


def _set_look(style: Any, look: _Look) -> None:
    # The template's theme fonts would override ours, and it rules and spaces out its title.
    for part in style.element.xpath("w:rPr | w:pPr/w:pBdr | w:pPr/w:contextualSpacing"):
        part.getparent().remove(part)
    style.font.name = _FONT
    style.font.size = Pt(look.points)
    style.font.color.rgb = RGBColor(0, 0, 0)
    if look.is_bold:
        style.font.bold = True
    layout = style.paragraph_format
    layout.space_before = Pt(look.before)
    layout.space_after = Pt(look.after)
    layout.line_spacing = look.spacing
    layout.keep_with_next = look.keeps_with_next
    layout.widow_control = True


def rule(side: str, thickness: int) -> Any:
    return element(side, val="single", sz=thickness, space=0, color="000000")


def _add_table_style(document: Document) -> None:
    """Add the journals' table: a rule above it, one below its header, and one at its foot."""

    margins = [element(side, w=round(CELL_MARGIN * _TWIPS), type="dxa") for side in ("left", "right")]
    style = document.styles.add_style(TABLE, WD_STYLE_TYPE.TABLE)
    style.element.append(
        element(
            "tblPr", element("tblBorders", rule("top", _THICK), rule("bottom", _THICK)), element("tblCellMar", *margins)
        )
    )
    header = [element("rPr", element("b")), element("tcPr", element("tcBorders", rule("bottom", THIN)))]
    style.element.append(element("tblStylePr", *header, type="firstRow"))
