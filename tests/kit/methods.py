"""Tables and independent answers that the methods' tests share."""

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dsml_flower import simulate


def frame_of(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(label=y)


def halves(X, y):
    return train_test_split(frame_of(X, y), test_size=0.5, random_state=0)


def run(strategy, data, **settings):
    """One frame is split into four sites."""
    split = {} if isinstance(data, dict) else {"sites": 4}
    return simulate(strategy, data, **{"label": "label", "jobs": 1, **split, **settings})


def points(model, test):
    return 100 * np.mean(model.predict(test) == test["label"].to_numpy())


def encoded(train, *others):
    """The matrices of these frames, with numbers standardised on `train` and text one-hot."""
    frames = [train, *others]
    table = pd.concat(frames).drop(columns="label")
    numbers, text = table.select_dtypes("number"), table.select_dtypes(exclude="number")
    parts = [StandardScaler().fit(numbers[: len(train)]).transform(numbers)] if numbers.shape[1] else []
    parts += [pd.get_dummies(text).to_numpy(float)] if text.shape[1] else []
    return np.split(np.hstack(parts), np.cumsum([len(frame) for frame in frames])[:-1])


def pooled_predictions(train, test, peer=SVC, **settings):
    X, X_test = encoded(train, test)
    return peer(**settings).fit(X, train["label"]).predict(X_test)


def pooled_points(train, test, **settings):
    return 100 * np.mean(pooled_predictions(train, test, **settings) == test["label"].to_numpy())
