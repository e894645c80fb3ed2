"""Everything that depends on the format version of a run directory.

1. Checkpoints store variables by index.
2. `kernel-teacher` always has a mixer. In version 1, only later runs have one.
3. Checkpoints store variables by name, and `checkpoint/data.json` identifies the data.
"""

import csv
import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_lnl.config.run_config import Settings
from keras_lnl.data import Dataset, from_text
from keras_lnl.runs.data_loading import serialize_labels
from keras_lnl.runs.run_directory import RunDirectory

if TYPE_CHECKING:
    import keras

#: Runs that predate the setting `unlabelled` left those images out.
IMPLIED_UNLABELLED = "none"


def migrate_settings(saved: Settings) -> Settings:
    """Adds the settings that a run's config.toml predates, at the values that it ran with."""
    implied: Settings = {"layout": "directories", "unlabelled": IMPLIED_UNLABELLED}
    if saved.get("method") == "kernel-teacher":
        implied["plain_finish"] = 0.0
    return implied | saved


def migrate_variables(
    arrays: dict[str, np.ndarray],
    version: int,
    model: "keras.Model",
    variables: dict[str, "keras.Variable"],
) -> dict[str, np.ndarray]:
    """The variables of a checkpoint of `version`, under the names that they have in `variables`."""
    if version >= 3:
        return arrays
    names = {id(variable): name for name, variable in variables.items()}
    model_names = [names[id(variable)] for variable in model.variables]
    if version == 1 and f"model/{len(model_names) - 1}" not in arrays:
        model_names = [name for name in model_names if not name.startswith("mixer/")]
    optimizer_names = [names[id(variable)] for variable in model.optimizer.variables]
    new_names = {f"model/{index}": name for index, name in enumerate(model_names)}
    new_names |= {f"optimizer/{index}": name for index, name in enumerate(optimizer_names)}
    return {new_names[key]: values for key, values in arrays.items()}


def matches_unrecorded_data(directory: RunDirectory, train: Dataset) -> bool:
    """Whether a run without `data.json` began on `train`, as far as its other files show."""
    if directory.state.is_file():
        with np.load(directory.state, allow_pickle=False) as saved:
            digest = json.loads(saved["state"].item()).get("data")
        if digest:
            return bool(digest == hashlib.sha256(serialize_labels(train)).hexdigest())
    if not directory.summary.is_file():
        return True
    if directory.read_summary()["class_names"] != list(train.class_names):
        return False
    labels = np.array(train.class_names, object)[train.labels]
    return not directory.labels.is_file() or _read_given_labels(directory.labels) == sorted(
        zip(map(str, train.ids), labels, strict=True)
    )


def _read_given_labels(path: Path) -> list[tuple[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        return sorted((from_text(row["id"]), from_text(row["given"])) for row in rows)
