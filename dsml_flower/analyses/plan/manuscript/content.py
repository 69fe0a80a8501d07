"""What a manuscript is made of. The Word file and the page are two views of it.

All text is plain, and each view escapes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from dsml_flower.analyses.plan.manuscript.drawing.shapes import Drawing


class Heading(NamedTuple):
    text: str
    level: int = 1
    starts_page: bool = False


class Sentence(NamedTuple):
    text: str
    citations: str = ""  # the references' numbers, as in `3,4`


class Paragraph(NamedTuple):
    sentences: Sequence[Sentence]

    @classmethod
    def of(cls, *sentences: str) -> "Paragraph":
        return cls([Sentence(text) for text in sentences])


class Listing(NamedTuple):
    items: Sequence[str]
    is_numbered: bool = False


class Equation(NamedTuple):
    lines: Sequence[str]


@dataclass(frozen=True)
class Protection:
    """A note which says that figures were withheld, rounded or bounded. If a paper has one, its Methods say so."""

    text: str

    def __str__(self) -> str:
        return self.text


Note = str | Protection


def footnote(notes: Sequence[Note]) -> str:
    return " ".join(map(str, notes))


class Row(NamedTuple):
    cells: Sequence[str]  # The first names the row. Any that are lacking at the end are empty.
    is_indented: bool = False
    is_bold: bool = False


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[Note] = ()
    number: str = ""  # such as 2 or S1
    spanners: Sequence[str] = ()  # for each column, a heading above its own that it shares with its neighbours

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each of the upper headings, with its number of columns."""
        return [(text, len(list(columns))) for text, columns in groupby(self.spanners)]

    def cells_of(self, row: Row) -> list[str]:
        return [*row.cells, *[""] * (len(self.header) - len(row.cells))]

    def with_columns(self, columns: Sequence[int]) -> "Table":
        rows = [row._replace(cells=[self.cells_of(row)[column] for column in columns]) for row in self.rows]
        spanners = [self.spanners[column] for column in columns] if self.spanners else ()
        return replace(self, header=[self.header[column] for column in columns], rows=rows, spanners=spanners)

    def without_empty_columns(self) -> "Table":
        filled = {column for row in self.rows for column, cell in enumerate(row.cells) if cell}
        return self.with_columns(sorted({0, *filled}))


@dataclass(frozen=True)
class Figure:
    caption: str
    drawing: Drawing
    notes: Sequence[Note] = ()
    number: str = ""


class Picture(NamedTuple):
    """A figure that has been drawn."""

    number: str
    caption: str
    notes: Sequence[Note]
    description: str  # for a reader who cannot see it
    png: bytes
    width: float  # inches

    @property
    def file_name(self) -> str:
        return f"figure-{self.number}.png"


Block = Heading | Paragraph | Listing | Equation | Table | Picture


@dataclass
class Exhibits:
    """The tables and figures, numbered in the order in which the text mentions them."""

    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    supplementary_tables: list[Table] = field(default_factory=list)
    supplementary_figures: list[Figure] = field(default_factory=list)
    equations: list[Block] = field(default_factory=list)

    def find(self, table: Table) -> str | None:
        """Return what the text calls an earlier table with the same cells, if there is one."""
        for earlier in (*self.tables, *self.supplementary_tables):
            if (earlier.header, earlier.rows) == (table.header, table.rows):
                return f"table {earlier.number}"
        return None

    def has_caption(self, caption: str) -> bool:
        return any(exhibit.caption == caption for exhibit in self._all)

    @property
    def has_protected_figures(self) -> bool:
        return any(isinstance(note, Protection) for exhibit in self._all for note in exhibit.notes)

    @property
    def _all(self) -> list[Table | Figure]:
        return [*self.tables, *self.figures, *self.supplementary_tables, *self.supplementary_figures]

    def add(self, exhibit: Table | Figure) -> str:
        """Put it in the paper, and return what the text calls it."""
        if isinstance(exhibit, Table):
            self.tables.append(replace(exhibit, number=str(len(self.tables) + 1)))
            return f"table {len(self.tables)}"
        self.figures.append(replace(exhibit, number=str(len(self.figures) + 1)))
        return f"figure {len(self.figures)}"

    def supplement(self, exhibit: Table | Figure) -> str:
        """Put it in the supplement, and return what the text calls it."""
        if isinstance(exhibit, Table):
            number = f"S{len(self.supplementary_tables) + 1}"
            self.supplementary_tables.append(replace(exhibit, number=number))
            return f"table {number}"
        number = f"S{len(self.supplementary_figures) + 1}"
        self.supplementary_figures.append(replace(exhibit, number=number))
        return f"figure {number}"


class Manuscript(NamedTuple):
    title: str
    blocks: list[Block]  # the paper and its supplement
    notes: list[Block]  # to the authors
