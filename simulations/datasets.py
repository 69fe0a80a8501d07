"""The public tables that the simulations use, each as a training and a test frame with the class in `label`.

With a data folder the tables are read from it. Without one they are downloaded once from their own homes, the UCI
repository and SDSS's SkyServer, into a cache folder of the same layout.

The commands' common options, and the writing of their result tables and pictures, are at the end.
"""

import io
import os
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pandas as pd

FILES = {
    "pendigits": ("train.csv", "test.csv"),
    "letter": ("letter.csv",),
    "shuttle": ("shuttle.csv.gz",),
    "mfeat": ("mfeat-fac.csv.gz",),
    "sdss": ("sdss17_ugriz.csv.gz",),
    "adult": ("train.csv.gz", "test.csv.gz"),
}
# Letter and Shuttle have a customary split. Mfeat and SDSS have none: they are shuffled, and a fifth is held out.
CUSTOMARY_TRAINING_ROWS = {"letter": 16_000, "shuttle": 43_500}

UCI = "https://archive.ics.uci.edu/static/public"
SKYSERVER = "https://skyserver.sdss.org/dr17/SkyServerWS/SearchTools/SqlSearch"
SDSS_QUERY = """
SELECT TOP 99999 p.u, p.g, p.r, p.i, p.z, s.class AS label
FROM PhotoObj AS p JOIN SpecObj AS s ON s.bestObjID = p.objID
WHERE p.u > 0 AND p.g > 0 AND p.r > 0 AND p.i > 0 AND p.z > 0
"""
ADULT_COLUMNS = (
    "age,workclass,fnlwgt,education,education_num,marital_status,occupation,relationship,race,sex,"
    "capital_gain,capital_loss,hours_per_week,native_country,label"
)
LETTER_COLUMNS = "label,x.box,y.box,width,high,onpix,x.bar,y.bar,x2bar,y2bar,xybar,x2ybr,xy2br,x.ege,xegvy,y.ege,yegvx"
SHUTTLE_CLASSES = ("Rad.Flow", "Fpv.Close", "Fpv.Open", "High", "Bypass", "Bpv.Close", "Bpv.Open")


def load(name: str, data_dir: str | Path | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and test rows of one of `FILES`. Adult's `?` stays as written."""
    if name not in FILES:
        raise ValueError(f"There is no table named {name!r}. Choose from {', '.join(FILES)}.")
    folder = Path(data_dir) / name if data_dir else _cached(name)
    frames = [pd.read_csv(folder / file) for file in FILES[name]]
    if len(frames) == 2:
        return frames[0], frames[1]
    table = frames[0]
    if name not in CUSTOMARY_TRAINING_ROWS:
        table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    split = CUSTOMARY_TRAINING_ROWS.get(name, round(0.8 * len(table)))
    return table.iloc[:split].reset_index(drop=True), table.iloc[split:].reset_index(drop=True)


def as_arrays(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """X and y for training, then for testing: numbers standardised on the training rows, and text one-hot."""
    table = pd.concat([train, test], ignore_index=True)
    y = np.unique(table.pop("label").to_numpy(), return_inverse=True)[1]
    numbers = table.select_dtypes("number").columns
    seen = table[numbers].iloc[: len(train)]
    table[numbers] = (table[numbers] - seen.mean()) / seen.std(ddof=0).replace(0, 1)
    X = np.ascontiguousarray(pd.get_dummies(table), np.float64)
    return X[: len(train)], y[: len(train)], X[len(train) :], y[len(train) :]


def _cached(name: str) -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dsml-flower" / name
    if not all((folder / file).exists() for file in FILES[name]):
        try:
            frames = _DOWNLOADS[name]()
        except (OSError, KeyError, ValueError, zipfile.BadZipFile, subprocess.CalledProcessError) as error:
            raise SystemExit(f"Could not download {name}: {error}. Pass --data-dir with a local copy.") from error
        folder.mkdir(parents=True, exist_ok=True)
        for file, frame in zip(FILES[name], frames, strict=True):
            partial = folder / f"partial-{file}"  # An interrupted write must not pass for a whole table.
            frame.to_csv(partial, index=False)
            partial.replace(folder / file)
    return folder


def _fetch(url: str) -> bytes:
    with urlopen(url, timeout=600) as reply:
        return reply.read()


def _uci(path: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BytesIO(_fetch(f"{UCI}/{path}.zip")))


def _parse(content: bytes, names: list[str], separator: str = ",") -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(content), names=names, sep=separator, skipinitialspace=True, comment="|")


def _pendigits() -> list[pd.DataFrame]:
    archive = _uci("81/pen+based+recognition+of+handwritten+digits")
    names = [f"{axis}{point}" for point in range(1, 9) for axis in "xy"] + ["label"]
    return [_parse(archive.read(file), names) for file in ("pendigits.tra", "pendigits.tes")]


def _letter() -> list[pd.DataFrame]:
    return [_parse(_uci("59/letter+recognition").read("letter-recognition.data"), LETTER_COLUMNS.split(","))]


def _shuttle() -> list[pd.DataFrame]:
    archive = _uci("148/statlog+shuttle")
    # Python cannot read the old `compress` format, but gzip can.
    training = subprocess.run(["gzip", "-dc"], input=archive.read("shuttle.trn.Z"), capture_output=True, check=True)
    names = [f"V{column}" for column in range(1, 10)] + ["label"]
    table = pd.concat([_parse(part, names, r"\s+") for part in (training.stdout, archive.read("shuttle.tst"))])
    return [table.assign(label=[SHUTTLE_CLASSES[code - 1] for code in table["label"]])]


def _mfeat() -> list[pd.DataFrame]:
    table = _parse(_uci("72/multiple+features").read("mfeat-fac"), [f"fac{k}" for k in range(1, 217)], r"\s+")
    return [table.copy().assign(label=np.arange(len(table)) // 200)]  # The file holds 200 of each digit in turn.


def _sdss() -> list[pd.DataFrame]:
    """SkyServer chooses which rows to return, so this sample need not equal any other copy."""
    reply = _fetch(f"{SKYSERVER}?{urlencode({'cmd': ' '.join(SDSS_QUERY.split()), 'format': 'csv'})}")
    return [pd.read_csv(io.BytesIO(reply), comment="#")[[*"ugriz", "label"]]]


def _adult() -> list[pd.DataFrame]:
    archive = _uci("2/adult")
    frames = [_parse(archive.read(file), ADULT_COLUMNS.split(",")) for file in ("adult.data", "adult.test")]
    return [frame.assign(label=frame["label"].str.rstrip(".")) for frame in frames]


_DOWNLOADS: dict[str, Callable[[], list[pd.DataFrame]]] = {
    "pendigits": _pendigits,
    "letter": _letter,
    "shuttle": _shuttle,
    "mfeat": _mfeat,
    "sdss": _sdss,
    "adult": _adult,
}
