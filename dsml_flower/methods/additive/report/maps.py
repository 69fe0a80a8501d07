"""The heat map of each pair, which the page and a manuscript both draw."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.report import words
from dsml_flower.methods.additive.report.contents import Explanation, Surface, Values
from dsml_flower.methods.additive.report.panels import most_moved
from dsml_flower.report.charts import axis

# From blue through near white to vermilion, which stay apart under the common kinds of colour blindness.
_RAMP = np.array([(0, 84, 140), (86, 170, 222), (247, 247, 247), (240, 160, 90), (178, 66, 0)])
_MAX_NUMBERS_ACROSS = 9
_N_SWATCHES = 11
_ROUND_RATIOS = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 20, 100)
_COVERED_PATIENTS = 0.99  # The colours of a few extreme cells are cut off, lest all others be pale.


class Crossing(NamedTuple):
    share: float
    colour: str
    patients: int  # of its cell
    is_thin: bool  # It has a few patients or none, and takes the share of a neighbour.


class Side(NamedTuple):
    column: str
    bands: list[Values]
    step: int = 1  # A number has a label at every so many bands.

    @property
    def is_category(self) -> bool:
        return any(band.levels for band in self.bands)

    @property
    def ticks(self) -> list[tuple[float, Values | float]]:
        """The labels by their places, in bands from the start. A range is labelled at its upper edge."""
        are_singles = all(band.is_gap or band.only is not None for band in self.bands)
        ticks: list[tuple[float, Values | float]] = []
        for index, band in enumerate(self.bands):
            if (index + 1) % self.step and not self.is_category and not band.is_gap:
                continue
            if self.is_category or are_singles or band.is_gap:
                ticks.append((index + 0.5, band))
            elif band.up_to is not None:
                ticks.append((index + 1, band.up_to))
        return ticks


class HeatMap(NamedTuple):
    across: Side
    up: Side
    crossings: list[list[Crossing]]  # by the band across, and then that up
    title: str


class Legend(NamedTuple):
    title: str
    colours: list[str]
    labels: tuple[str, str, str]  # at the low end, the middle and the high end


def maps_of(explanation: Explanation, pairs: Sequence[Surface]) -> tuple[list[HeatMap], Legend]:
    """Return the maps, on one scale of colours. Of several classes, a map has the one that it moves most."""
    functions = [most_moved(pair, 1)[0] for pair in pairs]
    reach = _round_reach(explanation, max(map(_usual_reach, pairs, functions)))
    maps = [_heat_map(explanation, pair, function, reach) for pair, function in zip(pairs, functions, strict=True)]
    colours = [_colour(place) for place in np.linspace(-1, 1, _N_SWATCHES)]
    low, middle, high = (words.short(explanation, share) for share in (-reach, 0, reach))
    return maps, Legend(words.axis_title(explanation), colours, (f"{low} or less", middle, f"{high} or more"))


def _usual_reach(pair: Surface, function: int) -> float:
    sizes = np.abs(pair.shares[function])
    order = np.argsort(sizes)
    covered = np.cumsum(np.array(pair.patients)[order])
    return float(sizes[order[np.searchsorted(covered, _COVERED_PATIENTS * covered[-1])]])


def _round_reach(explanation: Explanation, reach: float) -> float:
    if not words.has_ratios(explanation):
        return axis("", (0, reach)).high
    log_ratios = np.log(_ROUND_RATIOS)
    return float(log_ratios[np.abs(log_ratios - reach).argmin()])


def _colour(place: float) -> str:
    """Return the colour at a place from -1 to 1."""
    stops = np.linspace(-1, 1, len(_RAMP))
    red, green, blue = (round(np.interp(place, stops, channel)) for channel in _RAMP.T)
    return f"#{red:02x}{green:02x}{blue:02x}"


def _heat_map(explanation: Explanation, pair: Surface, function: int, reach: float) -> HeatMap:
    shares = pair.shares[function]
    colours = [_colour(share / reach) for share in shares]
    crossings = []
    for cells, are_thin in zip(pair.cells, pair.is_thin, strict=True):
        row = zip(cells, are_thin, strict=True)
        crossings.append([Crossing(shares[cell], colours[cell], pair.patients[cell], is_thin) for cell, is_thin in row])
    across, up = map(Side, pair.columns, pair.bands)
    if _room_for_names(across) > _room_for_names(up):  # Names are easier to read beside a map than under it.
        across, up = up, across
        crossings = [list(row) for row in zip(*crossings, strict=True)]
    across = across._replace(step=math.ceil(len(across.bands) / _MAX_NUMBERS_ACROSS))
    title = words.term_name(pair)
    if explanation.has_many_classes:
        title += f", for {explanation.classes[function]}"
    return HeatMap(across, up, crossings, title)


def _room_for_names(side: Side) -> int:
    return sum(len(words.values_name(band, max_levels=1)) for band in side.bands if band.levels)
