"""Images of no class: detection beside cleanlab, the cost in accuracy, and confidence on new ones.

    python benchmarks/out_of_class.py --cifar10 DIR --fashion-mnist DIR --flowers DIR --birds DIR \
        --human CIFAR-10_human.pt --embeddings DIR [--ceiling]

Near images are other classes of the same data set, and far ones come from another. All get random
labels. `--ceiling` adds a detector that is told the other rows' true states and the noise rate.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from audit_data import load_task, make_parser
from audit_sweep import NAMES
from cleanlab import Datalab
from foreign_images import load_far_images
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

import keras_lnl as lnl

SEED, CASE_COUNT = 2, 150
CLASS_COUNTS = {"flowers": (4,), "birds": (10, 25), "cifar10": (5, 8)}
CONFIDENCE = 0.7


@dataclass(frozen=True)
class Case:
    """A true label of -1 marks a foreign row."""

    setting: dict
    embeddings: np.ndarray
    labels: np.ndarray
    true_labels: np.ndarray
    test_embeddings: np.ndarray
    test_labels: np.ndarray


def draw_case(tasks, far_images, rng):
    name, is_near = rng.choice(list(CLASS_COUNTS)), rng.random() < 0.5
    data, class_count = tasks[name].train, rng.choice(CLASS_COUNTS[name])
    fraction, noise_rate = rng.choice([0, 0.02, 0.05, 0.1, 0.2, 0.3]), rng.uniform(0, 0.5)
    order = rng.permutation(data.num_classes)
    classes, test_classes = order[data.labels], order[tasks[name].test.labels]
    rows = rng.permutation(np.flatnonzero(classes < class_count))[: rng.choice([400, 1200])]
    far = far_images[name][rng.choice(list(far_images[name]))]
    foreign = data.images[classes >= class_count] if is_near else far
    foreign = foreign[rng.permutation(len(foreign))[: int(len(rows) * fraction / (1 - fraction))]]
    shifts = rng.integers(1, class_count, len(rows)) * (rng.random(len(rows)) < noise_rate)
    labels = np.r_[classes[rows] + shifts, rng.integers(class_count, size=len(foreign))]
    return Case(
        {"data": name, "foreign": "near" if is_near else "far", "fraction": fraction},
        np.r_[data.images[rows], foreign],
        labels % class_count,
        np.r_[classes[rows], np.full(len(foreign), -1)],
        tasks[name].test.images[test_classes < class_count],
        test_classes[test_classes < class_count],
    )


def detect_with_true_states(case):
    """Cross-validated logistic regression on the true states, joined with each given label."""
    x, states, class_count = normalize(case.embeddings), case.true_labels, case.labels.max() + 1
    noise_rate = np.mean((states != case.labels)[states >= 0]) + 1e-3
    found = np.zeros(len(x), bool)
    for train, test in KFold(10, shuffle=True, random_state=0).split(x):
        model = LogisticRegression(alpha=0.003, tol=1e-3).fit(x[train], states[train])
        is_given = model.classes_ == case.labels[test, None]
        likelihood = np.where(is_given, 1 - noise_rate, noise_rate / (class_count - 1))
        likelihood[:, model.classes_ < 0] = 1 / class_count
        posterior = normalize(model.predict_proba(x[test]) * likelihood, "l1")
        found[test] = posterior[:, model.classes_ < 0].sum(axis=1) > 0.35
    return found


def measure_case(case, has_ceiling):
    def compute_accuracy(result):
        predictions = result.predict(case.test_embeddings).argmax(axis=1)
        return 100 * np.mean(predictions == case.test_labels)

    is_foreign, result = case.true_labels < 0, lnl.audit(case.embeddings, case.labels)
    lab = Datalab({"label": case.labels}, label_name="label", verbosity=0)
    lab.find_issues(features=case.embeddings, issue_types={"outlier": {}})
    found = {
        "ours": result.label_quality.out_of_class,
        "cleanlab": lab.get_issues("outlier").is_outlier_issue.to_numpy(),
    }
    if not is_foreign.any():
        return case.setting | {name: mask.mean() for name, mask in found.items()}
    if has_ceiling:
        found["ceiling"] = detect_with_true_states(case)
    removed = lnl.audit(case.embeddings[~is_foreign], case.labels[~is_foreign])
    return {
        **case.setting,
        **{name: f1_score(is_foreign, mask) for name, mask in found.items()},
        "accuracy_loss": compute_accuracy(removed) - compute_accuracy(result),
    }


def measure_detection(tasks, far_images, has_ceiling):
    rngs = (np.random.default_rng([SEED, index]) for index in range(CASE_COUNT))
    cases = (draw_case(tasks, far_images, rng) for rng in rngs)
    table = pd.DataFrame(measure_case(case, has_ceiling) for case in cases).set_index("data")
    mixed, pure = table[table.fraction > 0], table.loc[table.fraction == 0, ["ours", "cleanlab"]]
    columns = mixed.columns.drop(["foreign", "fraction"])
    print(mixed.pivot_table(columns, "foreign", "fraction").round(2).stack(0).to_string())
    print("Means:", mixed[columns].mean().round(2).to_dict())
    print(f"Below cleanlab in {(mixed.ours < mixed.cleanlab).sum()} of {len(mixed)} cases:")
    print(mixed[mixed.ours < mixed.cleanlab].round(2))
    print("Fraction reported with nothing foreign:", pure.agg(["mean", "max"]).round(4), sep="\n")


def measure_confidence(tasks, far_images):
    """Each row is a training set with 20% wrong labels, and each column a set of new images."""
    rng, table = np.random.default_rng(SEED), {}
    for name, task in tasks.items():
        labels, class_count = task.train.labels, task.train.num_classes
        shifts = rng.integers(1, class_count, len(labels)) * (rng.random(len(labels)) < 0.2)
        result = lnl.audit(task.train.images, (labels + shifts) % class_count)
        table[name] = {
            source: np.mean(result.predict(images).max(axis=1) > CONFIDENCE)
            for source, images in ({name: task.test.images} | far_images[name]).items()
        } | {"out_of_class": result.label_quality.out_of_class.mean()}
    print(f"Fraction with a confidence above {CONFIDENCE}:")
    print(pd.DataFrame(table).T.round(3))


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--ceiling", action="store_true")
    options = parser.parse_args()
    tasks = {name: load_task(name, options) for name in NAMES}
    far_images = load_far_images(tasks, options)
    warnings.simplefilter("ignore")
    measure_confidence(tasks, far_images)
    measure_detection(tasks, far_images, options.ceiling)


if __name__ == "__main__":
    main()
