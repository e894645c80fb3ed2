"""The tag audit against cleanlab with logistic regression, on the same embeddings.

    python benchmarks/tags.py accuracy --scenes DIR --cifar100 DIR --embeddings DIR
    python benchmarks/tags.py speed

cleanlab is not a dependency of keras-lnl: install it to run this.
"""

import argparse
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multilabel_classification.filter import find_multilabel_issues_per_class
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, cross_val_predict
from tag_data import load_mosaics, load_scenes

import keras_lnl as lnl
from keras_lnl.utils.accuracy import compute_mean_average_precision

# The missing rate and the spurious rate.
NOISES = {
    "20% flipped": (0.2, 0.2),
    "40% missing": (0.4, 0.0),
    "30% missing, 5% spurious": (0.3, 0.05),
    "clean": (0.0, 0.0),
}
# Of the logistic regression, on embeddings whose mean squared length is 1.
PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1)


def corrupt_tags(tags, rates, rng):
    return tags ^ (rng.random(tags.shape) < np.where(tags, *rates))


def standardize(embeddings):
    return (embeddings - embeddings.mean(axis=0)) / np.sqrt(embeddings.var(axis=0).sum())


def predict_out_of_fold(embeddings, tags, penalty):
    model = LogisticRegression(alpha=penalty)
    return np.transpose(
        [cross_val_predict(model, embeddings, tag, method="predict_proba")[:, 1] for tag in tags.T]
    )


def flag_with_cleanlab(tags, probabilities):
    lists = [np.flatnonzero(row).tolist() for row in tags]
    return find_multilabel_issues_per_class(lists, probabilities, n_jobs=1)


def run_cleanlab(train, tags, test, test_tags):
    """The test mAP and the flags. The test set picks the penalty and whether to drop the flags."""
    scaled = standardize(np.concatenate([train, test]))
    train, test = scaled[: len(train)], scaled[len(train) :]

    def score(penalty, kept):
        logits = [
            LogisticRegression(alpha=penalty).fit(train[rows], tag[rows]).decision_function(test)
            for tag, rows in zip(tags.T, kept.T, strict=True)
        ]
        return compute_mean_average_precision(np.transpose(logits), test_tags)

    scores = {penalty: score(penalty, np.ones_like(tags, bool)) for penalty in PENALTIES}
    penalty = max(scores, key=scores.get)
    flagged = flag_with_cleanlab(tags, predict_out_of_fold(train, tags, penalty))
    return max(scores[penalty], score(penalty, ~flagged)), flagged


def predict_from_true_tags(embeddings, true):
    """Our classifier's out-of-fold probabilities, when it is fitted to clean tags."""
    present = np.empty(true.shape)
    for train, test in KFold(10).split(true):
        audit = lnl.audit(embeddings[train], true[train], multi_label=True)
        present[test] = audit.predict(embeddings[test])
    return present


def flag_with_true_rates(present, given, rates):
    missing, spurious = rates
    return np.where(
        given,
        spurious * (1 - present) > (1 - missing) * present,
        missing * present > (1 - spurious) * (1 - present),
    )


def measure_seed(embeddings, tags, seed):
    """Yields a row of results for each noise. On clean tags, `flags` is the fraction flagged."""
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(tags)), [len(tags) * 4 // 5])
    true, reference = tags[train], predict_from_true_tags(embeddings[train], tags[train])
    for noise, rates in NOISES.items():
        given = corrupt_tags(true, rates, rng)
        wrong = given != true
        audit = lnl.audit(embeddings[train], given, multi_label=True, seed=seed)
        peer_score, peer_flags = run_cleanlab(
            embeddings[train], given, embeddings[test], tags[test]
        )
        flags = {
            "flags": audit.label_quality.flagged,
            "cleanlab flags": peer_flags,
            "oracle flags": flag_with_true_rates(reference, given, rates),
        }
        low, high = audit.noise_rate_interval
        yield {
            "noise": noise,
            "mAP": compute_mean_average_precision(audit.predict(embeddings[test]), tags[test]),
            "cleanlab mAP": peer_score,
            **{
                name: f1_score(wrong.ravel(), each.ravel()) if wrong.any() else each.mean()
                for name, each in flags.items()
            },
            "missing rate": audit.label_quality.missing_rates.mean(),
            "spurious rate": audit.label_quality.spurious_rates.mean(),
            "covered": low <= wrong.mean() <= high,
            "conclusive": audit.audit_conclusive,
        }


def measure_accuracy(options):
    sets = {
        "scenes": load_scenes(options.scenes, options.embeddings),
        "mosaics": load_mosaics(options.cifar100, options.embeddings),
    }
    for name, (embeddings, tags) in sets.items():
        rows = [row for seed in range(3) for row in measure_seed(embeddings, tags, seed)]
        table = pd.DataFrame(rows).groupby("noise", sort=False).mean()
        errors = 1 - table.drop("clean").filter(like="flags").mean()
        print(f"{name}\n{table.round(4).to_string()}\nMean 1 - F1: {errors.round(3).to_dict()}\n")


def measure_speed(options):
    """On synthetic embeddings. cleanlab treats each tag alone, so a few tags give its rate."""
    rng, shape = np.random.default_rng(0), (options.rows, options.tags)
    true = (rng.random(shape, np.float32) < 5 / options.tags).astype(np.uint8)
    embeddings = rng.standard_normal((options.rows, 768), np.float32)
    embeddings += true @ rng.standard_normal((options.tags, 768), np.float32) / 4
    given = true & (rng.random(shape, np.float32) > 0.4)

    started = time.process_time()
    flagged = lnl.audit(embeddings, given, multi_label=True).label_quality.flagged
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    score = 2 * (flagged & (given != true)).sum() / (flagged.sum() + (given != true).sum())
    print(f"keras-lnl: {seconds:.0f} CPU seconds, {peak:.1f} GB at the peak, F1 {score:.3f}")

    given, factor = given[:, : options.peer_tags], options.tags / options.peer_tags
    embeddings, started = standardize(embeddings), time.process_time()
    probabilities = predict_out_of_fold(embeddings, given, 1.0)
    fitted = time.process_time()
    flag_with_cleanlab(given, probabilities)
    print(
        f"cleanlab, scaled from {options.peer_tags} tags: {factor * (fitted - started):.0f} CPU "
        f"seconds to cross-validate and {factor * (time.process_time() - fitted):.0f} to flag"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    accuracy, speed = commands.add_parser("accuracy"), commands.add_parser("speed")
    for name in "scenes", "cifar100", "embeddings":
        accuracy.add_argument(f"--{name}", type=Path, required=True)
    for name, default in {"rows": 100_000, "tags": 500, "peer-tags": 4}.items():
        speed.add_argument(f"--{name}", type=int, default=default)
    accuracy.set_defaults(measure=measure_accuracy)
    speed.set_defaults(measure=measure_speed)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    options.measure(options)


if __name__ == "__main__":
    main()
