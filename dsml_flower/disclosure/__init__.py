"""The rules on what a site may tell of its patients. `rules.py` lists them, and docs/rules.md explains them.

These words are used throughout:

- *a few* patients: at least 1, and fewer than the policy's `min_group_rows`, which as an argument is `min_cell`.
- *rules for the total*: the site's sums leave only masked among three sites or more, so small numbers are judged over
  all sites. Any other site has *its own rules*, and holds its own part of each sum to them.
- *gap*: a missing value.
- *behind* a figure: the patients whose rows add to it.
- `⟦name⟧` in a message: a setting, which is spelled as a flag, a key or a keyword when the message is shown.
"""
