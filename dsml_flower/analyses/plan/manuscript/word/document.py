"""Sets a manuscript's blocks in a Word document."""

import io
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
from docx.shared import Inches, Mm, Pt
from docx.text.paragraph import Paragraph as WordParagraph

from dsml_flower.analyses.plan.manuscript.content import (
    Block,
    Equation,
    Heading,
    Listing,
    Manuscript,
    Paragraph,
    Picture,
    Row,
    Table,
    footnote,
)
from dsml_flower.analyses.plan.manuscript.legible import legible
from dsml_flower.analyses.plan.manuscript.word import styles, widths
from dsml_flower.analyses.plan.manuscript.word.markup import add_field, element

_A4 = (Mm(210), Mm(297))
_MARGIN = Mm(25)
_UPRIGHT_ROOM, _SIDEWAYS_ROOM = (Mm(side - 50).pt for side in (210, 297))
_MAX_PICTURE_HEIGHT = Inches(8.3)
_MAX_UNBROKEN_ROWS = 40  # A table of so many stays on one page.
_MAX_PROPERTY = 255  # characters


def as_word(manuscript: Manuscript) -> bytes:
    writer = _Writer()
    writer.paragraph(manuscript.title, "Title")
    blocks = [*manuscript.blocks, *manuscript.notes]
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        # A heading stays with what it heads.
        is_on_new_page = writer.turn(_is_sideways(following if isinstance(block, Heading) else block))
        writer.write(block, is_on_new_page)
    return writer.finish(manuscript.title)


def _is_sideways(block: Block | None) -> bool:
    return isinstance(block, Table) and not widths.fits(block, _UPRIGHT_ROOM)


class _Writer:
    def __init__(self) -> None:
        self.document = docx.Document()
        styles.set_styles(self.document)
        self.is_sideways = False
        self._style_ids: dict[str, str] = {}
        section = self.document.sections[0]
        section.page_width, section.page_height = _A4
        section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = _MARGIN
        add_field(section.footer.paragraphs[0], "PAGE", "1")

    def turn(self, is_sideways: bool) -> bool:
        """Turn the page if need be, and return whether that began a new one."""
        if is_sideways == self.is_sideways:
            return False
        self.is_sideways = is_sideways
        section = self.document.add_section()
        section.orientation = WD_ORIENT.LANDSCAPE if is_sideways else WD_ORIENT.PORTRAIT
        section.page_width, section.page_height = reversed(_A4) if is_sideways else _A4
        return True

    def write(self, block: Block, is_on_new_page: bool) -> None:
        match block:
            case Heading(text, level, starts_page):
                heading = self.paragraph(text, f"Heading {level}")
                if starts_page and not is_on_new_page:
                    heading.paragraph_format.page_break_before = True
            case Paragraph():
                self._sentences(block)
            case Listing(items, is_numbered):
                self._lines(items, "List Number" if is_numbered else "List Bullet")
            case Equation(lines):
                for paragraph in self._lines(lines, styles.EQUATION)[:_MAX_UNBROKEN_ROWS]:
                    paragraph.paragraph_format.keep_with_next = True
            case Table():
                self._table(block)
            case Picture():
                self._picture(block)

    def paragraph(self, text: str, style: str) -> WordParagraph:
        return self._filled(self.document.add_paragraph(), text, style)

    def finish(self, title: str) -> bytes:
        """Return the file. Its properties name nobody."""
        properties = self.document.core_properties
        properties.author = properties.last_modified_by = properties.comments = ""
        properties.title = legible(title)[:_MAX_PROPERTY]
        properties.created = properties.modified = datetime.now(UTC)
        package = self.document.part.package
        for key, relationship in list(package.rels.items()):
            if relationship.reltype.endswith("/thumbnail"):  # of the empty template
                del package.rels[key]
        for setting in self.document.settings.element.xpath("w:compat"):  # Or Word opens it as of an older release.
            setting.clear()
            word = "http://schemas.microsoft.com/office/word"
            setting.append(element("compatSetting", name="compatibilityMode", uri=word, val=15))
        file = io.BytesIO()
        self.document.save(file)
        return file.getvalue()

    def _filled(self, paragraph: WordParagraph, text: str, style: str) -> WordParagraph:
        if style not in self._style_ids:  # python-docx would search all styles for each cell of a table.
            self._style_ids[style] = self.document.styles[style].style_id
        paragraph._p.style = self._style_ids[style]
        if text:
            paragraph.add_run(legible(text))
        return paragraph

    def _lines(self, lines: Sequence[str], style: str) -> list[WordParagraph]:
        return [self.paragraph(line, style) for line in lines]

    def _sentences(self, block: Paragraph) -> None:
        paragraph = self.paragraph("", styles.BODY)
        for index, (text, citations) in enumerate(block.sentences):
            paragraph.add_run(legible(f" {text}" if index else text))
            if citations:
                paragraph.add_run(citations, styles.CITATION)

    def _caption(self, kind: str, number: str, text: str, style: str) -> WordParagraph:
        """Word counts the supplement's tables and figures apart from the paper's."""
        digits = number.removeprefix("S")
        series = number.removesuffix(digits)
        caption = self.paragraph(f"{kind} {series}", style)
        add_field(caption, rf"SEQ {kind}{series} \* ARABIC", digits)
        caption.add_run(legible(f". {text}"))
        return caption

    def _picture(self, picture: Picture) -> None:
        run = self.paragraph("", styles.FIGURE).add_run()
        shape = run.add_picture(io.BytesIO(picture.png), width=Inches(picture.width))
        if shape.height > _MAX_PICTURE_HEIGHT:
            shape.width = Inches(picture.width * _MAX_PICTURE_HEIGHT / shape.height)
            shape.height = _MAX_PICTURE_HEIGHT
        shape._inline.docPr.set("title", f"Figure {picture.number}")
        shape._inline.docPr.set("descr", legible(picture.description))
        caption = self._caption("Figure", picture.number, picture.caption, styles.FIGURE_CAPTION)
        if picture.notes:
            self.paragraph(footnote(picture.notes), styles.NOTE)
        else:
            caption.paragraph_format.keep_with_next = False

    def _table(self, table: Table) -> None:
        room = _SIDEWAYS_ROOM if self.is_sideways else _UPRIGHT_ROOM
        for index, part in enumerate(widths.in_parts(table, room)):
            if index:
                self.paragraph(f"Table {table.number}, continued", styles.CAPTION)
            else:
                self._caption("Table", table.number, table.caption, styles.CAPTION)
            self._grid(part, widths.column_widths(part, room))
            self.paragraph(footnote(part.notes), styles.NOTE)

    def _grid(self, table: Table, column_widths: Sequence[float]) -> None:
        grid = self.document.add_table(0, len(table.header), styles.TABLE)
        grid.autofit = False
        for column, width in zip(grid.columns, column_widths, strict=True):
            column.width = Pt(width)
        is_short = len(table.rows) <= _MAX_UNBROKEN_ROWS
        if table.spanners:
            self._spanners(grid, table)
        header = self._header(grid, table.header, is_first=not table.spanners)
        for cell in header.cells if table.spanners else ():  # The style rules only a table's first row.
            cell._tc.get_or_add_tcPr().append(element("tcBorders", styles.rule("bottom", styles.THIN)))
        for cell in header.cells:
            cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
        for row, following in zip(table.rows, [*table.rows[1:], None], strict=False):
            heads_levels = following is None or (following.is_indented and not row.is_indented)
            self._row(grid, table.cells_of(row), row, keeps_with_next=is_short or heads_levels)

    def _spanners(self, grid: Any, table: Table) -> None:
        texts = [cell for text, n_columns in table.spans for cell in (text, *[""] * (n_columns - 1))]
        cells = self._header(grid, texts, is_first=True).cells
        start = 0
        for text, n_columns in table.spans:
            cell = cells[start].merge(cells[start + n_columns - 1])
            if not text:
                cell._tc.get_or_add_tcPr().append(element("tcBorders", element("bottom", val="nil")))
            start += n_columns

    def _header(self, grid: Any, texts: Sequence[str], is_first: bool) -> Any:
        row = self._row(grid, texts, Row((), is_bold=not is_first), keeps_with_next=True)
        row._tr.get_or_add_trPr().append(element("tblHeader"))
        return row

    def _row(self, grid: Any, texts: Sequence[str], look: Row, keeps_with_next: bool) -> Any:
        row = grid.add_row()
        row._tr.get_or_add_trPr().append(element("cantSplit"))
        first_style = styles.TABLE_LEVEL if look.is_indented else styles.TABLE_TEXT
        for index, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            paragraph = self._filled(cell.paragraphs[0], text, styles.TABLE_FIGURE if index else first_style)
            if keeps_with_next:
                paragraph.paragraph_format.keep_with_next = True
            if look.is_bold and text:
                paragraph.runs[0].bold = True
        return row
