"""Time of `audit` against cleanlab's Datalab on the same embeddings, and its memory.

    python benchmarks/audit_speed.py --cifar10 DIR --embeddings DIR

It reads the CIFAR-10 embeddings that benchmarks/audit.py leaves. Larger sets are mixtures of
random pairs of one class, and 40% of the labels are redrawn. Both tools run on one thread.
"""

import argparse
import multiprocessing
import time
import tracemalloc
from pathlib import Path

import numpy as np
from cleanlab import Datalab
from threadpoolctl import threadpool_limits

from keras_lnl.auditing.audit import audit
from keras_lnl.data import load_source
from keras_lnl.data.noise import add_symmetric_noise


def run_datalab(x: np.ndarray, labels: np.ndarray) -> None:
    lab = Datalab({"label": labels}, label_name="label", verbosity=0)
    lab.find_issues(features=x)


def time_cleanlab(x: np.ndarray, labels: np.ndarray, limit: int) -> tuple[float, bool]:
    """Seconds, and whether it finished within `limit` of them."""
    # In a process, because a signal cannot interrupt its neighbour search.
    process = multiprocessing.get_context("fork").Process(target=run_datalab, args=(x, labels))
    start = time.perf_counter()
    process.start()
    process.join(limit)
    process.kill()
    return time.perf_counter() - start, process.exitcode == 0


@threadpool_limits.wrap(limits=1)
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, required=True)
    parser.add_argument("--embeddings", type=Path, required=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--limit", type=int, default=3600, help="seconds to wait for cleanlab")
    parser.add_argument("--width", type=int, help="use only the first values of an embedding")
    options = parser.parse_args()
    embeddings = np.load(options.embeddings / "cifar10-train.npy")[:, : options.width]
    true_labels = load_source("cifar10", data_dir=options.cifar10).train.labels
    rng = np.random.default_rng(0)
    for count in options.rows:
        rows = np.arange(count) % len(embeddings)
        x = embeddings[rows]
        if count > len(embeddings):
            # Copies would be grouped, and so audited faster than as many distinct images.
            for label in range(10):
                members = np.flatnonzero(true_labels[: len(embeddings)] == label)
                chosen = true_labels[rows] == label
                x[chosen] += embeddings[rng.choice(members, chosen.sum())]
            deviations = embeddings.std(axis=0)
            for chunk in np.array_split(x, 100):
                chunk += deviations * rng.standard_normal(chunk.shape, np.float32)
        labels = add_symmetric_noise(true_labels[rows], 10, 0.4, rng)

        tracemalloc.start()
        start = time.perf_counter()
        audit(x, labels)
        ours = time.perf_counter() - start
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

        theirs, finished = time_cleanlab(x, labels, options.limit)
        print(
            f"{count:,} rows: cleanlab {'' if finished else 'stopped after '}{theirs:.1f} s, "
            f"audit {ours:.1f} s ({theirs / ours:.1f}x), "
            f"peak {peak / 1e6:,.0f} MB beside {x.nbytes / 1e6:,.0f} MB of embeddings",
            flush=True,
        )


if __name__ == "__main__":
    main()
