"""The consensus of several annotators, against cleanlab's CROWDLAB and crowd-kit's Dawid-Skene.

    pip install cleanlab crowd-kit
    python benchmarks/annotators.py --embeddings DIR --cifar10 DIR --votes CSV consensus --human PT
    python benchmarks/annotators.py --embeddings DIR --cifar10 DIR --votes CSV budget
    python benchmarks/annotators.py --embeddings DIR ids --cifar100 DIR --labels CSV
    python benchmarks/annotators.py speed

--votes is CIFAR-10H as a table of id (the test image's index), annotator and label. --labels has
CIFAR-100N's `human` and `annotator` columns, in the order of the training images.
"""

import argparse
import signal
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from audit import make_logistic_regressions, make_unit_vectors
from audit_data import load_embeddings, load_task
from cleanlab.multiannotator import get_label_quality_multiannotator
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits

import keras_lnl as lnl
from keras_lnl.data import load_source
from keras_lnl.data.sources.cifar_n import read_label_set
from keras_lnl.utils.console import log_message

IMAGE_SIZE = 112
CIFAR10N_ROWS, CIFAR100N_ROWS = 10_000, 5_000
EXTRA_VOTES = 500


def load_cifar10h(options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """The embeddings, the true classes, and the votes in random order."""
    test = load_source("cifar10", data_dir=options.cifar10).test
    path = options.embeddings / "cifar10-test-all.npy"
    votes = pd.read_csv(options.votes).drop_duplicates(["id", "annotator"], keep="last")
    x = load_embeddings(path, lambda: test.images, IMAGE_SIZE)
    return x, test.labels, votes.sample(frac=1, random_state=1)


def measure_accuracy(votes: pd.DataFrame, classes: np.ndarray) -> pd.Series:
    return (votes.label == classes[votes.id]).groupby(votes.annotator).mean()


def iterate_subsets(votes: pd.DataFrame, classes: np.ndarray) -> Iterator[tuple[str, pd.DataFrame]]:
    accuracy = measure_accuracy(votes, classes).sort_values(kind="stable")
    for count in 30, 100, 300:
        yield f"{count} least accurate", votes[votes.annotator.isin(accuracy.index[:count])]
    yield "100 at random", votes[votes.annotator.isin(accuracy.sample(100, random_state=1).index)]
    # CROWDLAB's time is quadratic in the annotators, and it refuses one vote for every image.
    pool = votes[votes.annotator.isin(accuracy.sample(300, random_state=2).index)]
    for count in 2, 3, 5:
        yield f"{count} an image, of 300 at random", pool.groupby("id").head(count)


def run_crowdlab(votes: pd.DataFrame, probabilities: np.ndarray, **options: bool) -> np.ndarray:
    columns = pd.factorize(votes.annotator)[0]
    wide = np.full((len(probabilities), columns.max() + 1), np.nan, np.float32)
    wide[votes.id, columns] = votes.label
    result = get_label_quality_multiannotator(
        pd.DataFrame(wide), probabilities, return_detailed_quality=False, verbose=False, **options
    )
    return result["label_quality"].consensus_label.to_numpy()


def measure_consensus(x: np.ndarray, classes: np.ndarray, votes: pd.DataFrame) -> dict[str, float]:
    """Errors in percent. CROWDLAB gets the best of three penalties, by the true classes."""
    from crowdkit.aggregation import DawidSkene

    rows, ids = np.unique(votes.id, return_inverse=True)
    x, classes, votes = x[rows], classes[rows], votes.assign(id=ids)
    result = lnl.audit(x, annotations=votes)
    quality, unit = result.label_quality, make_unit_vectors(x, x)
    crowdlab = [
        run_crowdlab(
            votes,
            cross_val_predict(model, unit, quality.given, method="predict_proba"),
            return_annotator_stats=False,
        )
        for model in make_logistic_regressions()
    ]
    tasks = votes.rename(columns={"id": "task", "annotator": "worker"})
    dawid_skene = DawidSkene(n_iter=100).fit_predict(tasks).sort_index().to_numpy()
    low, high = result.noise_rate_interval
    return {
        "votes": len(votes),
        "majority": 100 * np.mean(quality.given != classes),
        "Dawid-Skene": 100 * np.mean(dawid_skene != classes),
        "CROWDLAB": 100 * min(np.mean(each != classes) for each in crowdlab),
        "ours": 100 * np.mean(quality.suggested != classes),
        "expected": 100 * np.mean(1 - quality.suggested_probability),
        "rank correlation": correlate_accuracy(result.annotators(), votes, classes),
        "low": 100 * low,
        "high": 100 * high,
    }


def correlate_accuracy(annotators: pd.DataFrame, votes: pd.DataFrame, classes: np.ndarray) -> float:
    expected = measure_accuracy(votes, classes)[annotators.annotator.astype(int)]
    return spearmanr(annotators.estimated_accuracy, expected)[0]


def benchmark_consensus(options: argparse.Namespace) -> None:
    x, classes, votes = load_cifar10h(options)
    runs = {}
    for name, subset in iterate_subsets(votes, classes):
        runs[name] = measure_consensus(x, classes, subset)
        log_message(f"{name}: {pd.Series(runs[name]).round(2).to_dict()}")
    correlation = correlate_accuracy(lnl.audit(x, annotations=votes).annotators(), votes, classes)

    whole = load_source("cifar10", data_dir=options.cifar10).train
    labels = [read_label_set(options.human, f"random{n}", whole)[:CIFAR10N_ROWS] for n in (1, 2, 3)]
    votes = pd.DataFrame(np.transpose(labels)).reset_index(names="id")
    votes = votes.melt("id", var_name="annotator", value_name="label")
    train = load_task("cifar10", options).train
    runs["CIFAR-10N"] = measure_consensus(train.images, train.labels, votes)
    table = pd.DataFrame(runs).T
    print(table.round(2).to_string())
    print(f"Mean ratio of our error to CROWDLAB's: {(table.ours / table.CROWDLAB).mean():.3f}")
    print(f"Rank correlation of annotator accuracy on all of CIFAR-10H: {correlation:.3f}")


def benchmark_budget(options: argparse.Namespace) -> None:
    x, classes, votes = load_cifar10h(options)
    subsets, rng = dict(iterate_subsets(votes, classes)), np.random.default_rng(0)
    subsets |= {f"{count} an image": votes.groupby("id").head(count) for count in (1, 3)}
    for name in "1 an image", "3 an image", "100 least accurate":
        start = subsets[name]
        reserve = votes.drop(start.index).groupby("id").head(1)
        before = lnl.audit(x, annotations=start).label_quality

        def count_removed_errors(rows, start=start, reserve=reserve, before=before):
            extended = pd.concat([start, reserve[reserve.id.isin(rows)]])
            after = lnl.audit(x, annotations=extended).label_quality
            return np.sum(before.suggested != classes) - np.sum(after.suggested != classes)

        advised = count_removed_errors(np.argsort(-before.vote_priority)[:EXTRA_VOTES])
        random = [count_removed_errors(rng.permutation(len(x))[:EXTRA_VOTES]) for _ in range(3)]
        print(
            f"{name}: of {np.sum(before.suggested != classes)} errors, {EXTRA_VOTES} more votes "
            f"remove {advised} as advised and {np.mean(random):.0f} at random",
            flush=True,
        )


def benchmark_ids(options: argparse.Namespace) -> None:
    """On all the images of randomly chosen annotators, so that each keeps their workload."""
    table = pd.read_csv(options.labels)
    order = np.random.default_rng(0).permutation(table.annotator.max() + 1)
    chosen = order[np.bincount(table.annotator)[order].cumsum() <= CIFAR100N_ROWS]
    table = table[table.annotator.isin(chosen)]
    train = load_source("cifar100", data_dir=options.cifar100).train.take(table.index.to_numpy())
    path = options.embeddings / "cifar100-annotated.npy"
    x = load_embeddings(path, lambda: train.images, IMAGE_SIZE)
    votes = pd.DataFrame({"id": range(len(x)), "annotator": table.annotator, "label": table.human})
    wrong = votes.label.to_numpy() != train.labels
    print(f"{len(x):,} images, {len(chosen)} annotators, {wrong.mean():.1%} wrong")
    for name, result in [
        ("without ids", lnl.audit(x, votes.label)),
        ("with ids", lnl.audit(x, annotations=votes)),
    ]:
        quality = result.label_quality
        precision = average_precision_score(wrong, -quality.clean_probability)
        print(
            f"{name}: F1 {f1_score(wrong, quality.flagged):.3f}, average precision "
            f"{precision:.3f}, estimated noise {result.estimated_noise_rate:.1%}"
        )


def benchmark_speed(options: argparse.Namespace) -> None:
    """Ten votes an image by 5,000 annotators. Only our time includes fitting the classifier."""
    rng, centres = np.random.default_rng(0), np.eye(10, 64) * 3
    for vote_count in 250_000, 1_000_000:
        classes = rng.integers(10, size=vote_count // 10)
        x = (centres[classes] + rng.normal(size=(len(classes), 64))).astype(np.float32)
        ids = np.arange(vote_count) // 10
        annotators = np.arange(vote_count) % 10 * 500 + rng.integers(500, size=vote_count)
        is_random = rng.random(vote_count) < rng.random(5000)[annotators]
        labels = np.where(is_random, rng.integers(10, size=vote_count), classes[ids])
        votes = pd.DataFrame({"id": ids, "annotator": annotators, "label": labels})
        tracemalloc.start()
        start = time.process_time()
        lnl.audit(x, annotations=votes)
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{vote_count:,} votes: {seconds:.1f} CPU s, peak {peak / 1e6:,.0f} MB", flush=True)

    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, options.timeout_factor * seconds)
    start, outcome = time.process_time(), "finished"
    try:
        run_crowdlab(votes, softmax(x @ centres.T, axis=1))
    except KeyboardInterrupt:
        outcome = "was stopped"
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"cleanlab {outcome} after {time.process_time() - start:.1f} CPU s")


@threadpool_limits.wrap(limits=1)
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in "embeddings", "cifar10", "votes", "human", "cifar100", "labels":
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--timeout-factor", type=float, default=3, help="for cleanlab, of our time")
    parser.add_argument("benchmark", choices=["consensus", "budget", "ids", "speed"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    globals()[f"benchmark_{options.benchmark}"](options)


if __name__ == "__main__":
    main()
