"""DSVM's section of the report: the vote, as a matrix and as the paper's graph."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dsml_flower.report.blocks import SCREEN_WIDTH, Block, Table
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, percent
from dsml_flower.report.section import Place, Section
from dsml_flower.support.text import quoted

_MAX_SITES_IN_A_MATRIX = 12  # of a summary
_MAX_LEADERS = 5
_MAX_SITES_WITH_ALL_EDGES = 6  # Beyond it, only the votes are drawn.
_MAX_SITES_WITH_ALL_VOTES_HEAVY = 12  # Beyond it, only those for the winner are heavy.
_CENTRE = complex(190, 170)  # Points of the graph are complex numbers, x + iy.
_RING_RADIUS = 135


class Node(NamedTuple):
    name: str
    x: float
    y: float


class Edge(NamedTuple):
    voted: bool  # whether it is drawn heavy, as a vote
    label: str
    path: str  # in SVG
    x: float  # of the label
    y: float


class Graph(NamedTuple):
    radius: float  # of a node
    nodes: list[Node]
    edges: list[Edge]


class Vote(Section, name="dsvm.Vote"):
    """How each site's model did at the others. It is all about single sites, so it stays with the coordinator."""

    accuracy_matrix: list[list[float | None]]  # [model][site], in the order of the report's sites
    votes: list[str | None]  # the model that each site voted for
    winner: str

    def headlines(self, report: Report) -> list[str]:
        votes = f"{self.votes.count(self.winner)} of {len(report.sites)} votes"
        return [f"The winner is the model of site {quoted(self.winner)}, with {votes}."]

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        """Yield the accuracy matrix for the terminal, or only the leading models if it is too large."""
        if len(report.sites) <= _MAX_SITES_IN_A_MATRIX:
            matrix = self._matrix(report)
            if verbose or matrix.width <= SCREEN_WIDTH:
                yield Table.of(matrix, "Accuracy of each site's model (row) at each other site (column)")
                return
        leaders = Counter(filter(None, self.votes)).most_common(_MAX_LEADERS)
        rows = [[name, str(n_votes)] for name, n_votes in leaders]
        yield Table(["model", "votes"], rows, "Most votes (report.json has the accuracy matrix)")

    def html(self, report: Report, place: Place) -> str:
        from dsml_flower.report.page import render

        if place is not Place.METHOD:
            return ""
        return render("vote.html.jinja", __package__, report=report, vote=self, baselines=_baselines(report))

    def _matrix(self, report: Report) -> Grid:
        names = [site.name for site in report.sites]
        rows = [[name, *_percentages(row)] for name, row in zip(names, self.accuracy_matrix, strict=True)]
        rows.append(["commonest class", *_percentages(_baselines(report))])
        rows.append(["votes for", *(name or "-" for name in self.votes)])
        return Grid(["model of", *names], rows)

    def graph(self, names: list[str]) -> Graph:
        """Return the paper's graph, in which an edge leads from a model to a site that scored it."""
        radius = max(5, min(17, 330 / len(names)))  # In pixels. Nodes shrink so that many still fit on the ring.
        points = _on_a_ring(len(names))
        edges = []
        for model, accuracies in enumerate(self.accuracy_matrix):
            for site, accuracy in enumerate(accuracies):
                voted = self.votes[site] == names[model]
                if accuracy is None or (not voted and len(names) > _MAX_SITES_WITH_ALL_EDGES):
                    continue
                is_heavy = voted and (len(names) <= _MAX_SITES_WITH_ALL_VOTES_HEAVY or names[model] == self.winner)
                edges.append(_edge(points[model], points[site], radius, is_heavy, percent(accuracy)))
        edges.sort(key=lambda edge: edge.voted)  # The heavy ones are drawn on top.
        nodes = [
            Node(name, round(point.real, 1), round(point.imag, 1)) for name, point in zip(names, points, strict=True)
        ]
        return Graph(radius, nodes, edges)


def _percentages(shares: Iterable[float | None]) -> list[str]:
    return ["-" if share is None else percent(share, 2) for share in shares]


def _baselines(report: Report) -> list[float | None]:
    """Return the accuracy of always guessing each site's commonest class, or None where a count is withheld."""
    baselines = []
    for site in report.sites:
        counts = [count for count in site.class_counts.values() if count is not None]
        baselines.append(max(counts) / sum(counts) if len(counts) == len(site.class_counts) else None)
    return baselines


def _on_a_ring(n_points: int) -> list[complex]:
    """Return evenly spaced points, clockwise from the top. Two lie side by side."""
    start = math.pi if n_points == 2 else math.pi / 2
    angles = [2 * math.pi * index / n_points - start for index in range(n_points)]
    return [_CENTRE + _RING_RADIUS * complex(math.cos(angle), math.sin(angle)) for angle in angles]


def _edge(start: complex, end: complex, radius: float, voted: bool, label: str) -> Edge:
    """Return a quadratic Bézier curve that bends to its own side, so that the two edges of a pair stay apart."""
    control = (start + end) / 2 + (end - start) * 0.12j
    start += (control - start) / abs(control - start) * radius
    end += (control - end) / abs(control - end) * (radius + 2)  # This leaves room for the arrow's tip.
    label_point = 0.09 * start + 0.42 * control + 0.49 * end  # It lies 70% of the way along the curve.
    path = f"M{start.real:.1f} {start.imag:.1f}Q{control.real:.1f} {control.imag:.1f} {end.real:.1f} {end.imag:.1f}"
    return Edge(voted, label, path, round(label_point.real, 1), round(label_point.imag, 1))
