"""Test error with and without the unlabelled rows, when a fifth of the kept labels are wrong.

    python benchmarks/unlabelled.py --cifar10 DIR --fashion-mnist DIR --flowers DIR --birds DIR \
        --human CIFAR-10_human.pt --embeddings DIR
"""

import warnings

import numpy as np
import pandas as pd
from audit_data import Task, load_task, make_parser

import keras_lnl as lnl
from keras_lnl.data.dataset import UNLABELLED

WRONG_FRACTION = 0.2


def measure_errors(task: Task, fraction: float, seed: int) -> dict[str, float]:
    x, classes, rng = task.train.images, task.train.labels, np.random.default_rng(seed)
    kept = rng.permutation(len(x))[: round(fraction * len(x))]
    wrong, class_count = kept[: round(WRONG_FRACTION * len(kept))], task.train.num_classes
    labels = np.full(len(x), UNLABELLED)
    labels[kept] = classes[kept]
    labels[wrong] = (classes[wrong] + rng.integers(1, class_count, len(wrong))) % class_count
    errors = {}
    for name, rows in ("labelled only", np.sort(kept)), ("all rows", slice(None)):
        result = lnl.audit(x[rows], labels[rows], class_names=task.train.class_names, seed=seed)
        errors[name] = 100 * np.mean(result.predict(task.test.images).argmax(1) != task.test.labels)
    return errors


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.01, 0.05, 0.2, 0.5])
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    runs = []
    for name in "flowers", "birds", "cifar10", "fashion_mnist":
        task = load_task(name, options)
        runs += [
            {"data": name, "labelled": fraction} | measure_errors(task, fraction, seed)
            for fraction in options.fractions
            for seed in options.seeds
        ]
    means = pd.DataFrame(runs).groupby(["data", "labelled"], sort=False).mean()
    means["reduction, %"] = 100 * (1 - means["all rows"] / means["labelled only"])
    print(means.round(1).to_string())


if __name__ == "__main__":
    main()
