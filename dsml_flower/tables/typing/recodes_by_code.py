"""Recodes that name a labelled value by its code.

Only a file that is read for training has them. The model keeps each as a recode of the label, so that it reads a
text export, and is exported, as it was trained.
"""

from collections.abc import Mapping, Sequence

from dsml_flower.support.text import printable, sites_named
from dsml_flower.tables.names import folded_key, level_key
from dsml_flower.tables.table import Origin
from dsml_flower.tables.typing.recodes import Recode


def by_label(recodes: Sequence[Recode], codes: Mapping[str, str]) -> dict[Recode, Recode]:
    """Map each of a column's recodes that names a value by its code to one that names it by its label.

    The new code takes its label too, unless it is itself recoded: under `1=0,2=1`, the label of 1 no longer holds.
    """
    labels = {code: label for label, code in codes.items() if code not in codes}
    by_code = [recode for recode in recodes if level_key(recode.old) in labels]
    moved = {level_key(recode.old) for recode in by_code}
    staying = {code: label for code, label in labels.items() if code not in moved}
    return {
        recode: recode._replace(old=labels[level_key(recode.old)], new=staying.get(level_key(recode.new), recode.new))
        for recode in by_code
    }


def agreed_by_label(recodes: Sequence[Recode], origins: Mapping[str, Origin]) -> tuple[list[str], list[str]]:
    """Return the study's recodes as the sites read them, by label, and a problem wherever the sites differ."""
    agreed = []
    problems = []
    for recode in recodes:
        as_read = {
            site: origin.recodes_by_label.get(str(recode))
            for site, origin in origins.items()
            if recode.setting not in origin.unmatched
        }
        changed = {site: pair for site, pair in as_read.items() if pair and folded_key(pair[0]) != folded_key(pair[1])}
        if not changed:
            continue
        # A pair is the old label and the new one, or None at a site that did not match the recode by a code.
        readings = {pair and tuple(map(folded_key, pair)) for pair in as_read.values()}
        if len(readings) == 1:
            old, new = next(iter(changed.values()))
            agreed.append(str(recode._replace(old=old, new=new)))
        else:
            example = recode._replace(site="SITE").setting
            problems.append(
                f"{printable(recode.setting)} would change a labelled value at {sites_named(changed)}, whose code may "
                f"mean something else at the other sites. Name the site that is meant, as in {printable(example)}, "
                "or name the value by its label."
            )
    return agreed, problems
