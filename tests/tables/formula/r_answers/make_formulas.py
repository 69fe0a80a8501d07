"""Draw random formulas and conditions, and keep R's answers to them in formulas.json. It needs Rscript.

python tests/tables/formula/r_answers/make_formulas.py [COUNT [FILE]]
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

R_PROGRAM = """
cells <- read.csv("cells.csv"); gaps <- read.csv("gaps.csv", na.strings = "")
answer <- function(work) cat(tryCatch(suppressWarnings(work), error = function(error) "error"), "\\n", sep = "")
for (text in readLines("formulas.txt")) answer({
  fit <- lm(as.formula(text), cells)
  paste(attr(terms(fit), "intercept"), fit$rank, sprintf("%.12g", deviance(fit)),
        paste(gsub(" ", "", attr(terms(fit), "term.labels")), collapse = " "))
})
for (text in readLines("conditions.txt"))
  answer(paste(eval(bquote(subset(gaps, .(str2lang(text)))))$n, collapse = " "))
"""


def cells() -> pd.DataFrame:
    generator, rows = np.random.default_rng(0), 240
    numbers = {name: generator.uniform(1, 3, rows).round(2) for name in ("y", "x", "z")}
    return pd.DataFrame({**numbers, "a": generator.choice(list("pq"), rows), "b": generator.choice(list("rst"), rows)})


def gaps() -> pd.DataFrame:
    generator, rows = np.random.default_rng(0), 30
    numbers = {name: generator.choice([-2, -1, 0, 0, 1, 2, 3, np.nan], rows) for name in ("u", "v")}
    text = generator.choice(np.array(["p", "q", "r", None]), rows)
    return pd.DataFrame({"n": np.arange(rows), **numbers, "s": text, "y": np.arange(rows) % 2})


def terms(draw: random.Random, depth: int) -> str:
    if not depth:
        return draw.choice([*"xzab" * 6, "log(x)", "I(z^2)", "0", "1", "."])
    forms = ["{} + {}"] * 5 + ["{} - {}", "{}*{}", "{}:{}", "({})", "({} + {})"] * 2
    forms += ["{}/{}", "{} %in% {}", "({} + {})^2", "({} + {})^3", "{}^2", "-{}", "+{}", "({} - 1)", "(0 + {})"]
    return draw.choice(forms).format(terms(draw, depth - 1), terms(draw, draw.randrange(depth)))


def arithmetic(draw: random.Random, depth: int) -> str:
    if not depth:
        return draw.choice("uuvv012")
    forms = ["{} + {}", "{} - {}", "{}*{}", "{}/{}", "{}^2", "-{}", "({})", "2^-{}", "log({})", "sqrt({})", "{}^0"]
    return draw.choice(forms).format(arithmetic(draw, depth - 1), arithmetic(draw, draw.randrange(depth)))


def condition(draw: random.Random, depth: int) -> str:
    if depth:
        form = draw.choice(["{} & {}", "{} | {}", "!{}", "!({})", "({})"])
        return form.format(condition(draw, depth - 1), condition(draw, draw.randrange(depth)))
    left, right = arithmetic(draw, draw.randrange(4)), arithmetic(draw, draw.randrange(2))
    comparisons = [f"{left} {sign} {right}" for sign in ("==", "!=", "<", "<=", ">", ">=")]
    lists = ["u %in% c(1, -2)", "v %in% 0", "s %in% c('p', 'r')", f"u %in% {right}", f"{left} %in% c(0, 2)"]
    return draw.choice([*comparisons, *lists, "s == 'p'", "'q' != s", "is.na(s)", f"is.na({left})"])


def asked_of_r(formulas: list[str], conditions: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cells().to_csv(folder / "cells.csv", index=False)
        gaps().to_csv(folder / "gaps.csv", index=False)
        (folder / "formulas.txt").write_text("\n".join(formulas) + "\n")
        (folder / "conditions.txt").write_text("\n".join(conditions) + "\n")
        (folder / "answers.R").write_text(R_PROGRAM)
        done = subprocess.run(["Rscript", "answers.R"], cwd=folder, capture_output=True, text=True, check=True)
    return [line.strip() for line in done.stdout.splitlines()]


def main(count: str = "250", file: str = str(Path(__file__).with_name("formulas.json"))) -> None:
    draw = random.Random(0)
    formulas = sorted({f"y ~ {terms(draw, draw.randint(1, 4))}" for _ in range(int(count))})
    conditions = sorted({condition(draw, draw.randint(0, 3)) for _ in range(int(count))})
    answers = asked_of_r(formulas, conditions)
    kept = {
        "formulas": dict(zip(formulas, answers[: len(formulas)], strict=True)),
        "conditions": dict(zip(conditions, answers[len(formulas) :], strict=True)),
    }
    Path(file).write_text(json.dumps(kept, indent=0) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
