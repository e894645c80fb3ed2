"""Trains from scratch with unlabelled images, images of no class, or missing tags.

Every run of a table has the same limit on CPU time, and the command's defaults for its method.

    python benchmarks/partial_labels.py unlabelled digits --side 8 --seconds 15
    python benchmarks/partial_labels.py open fashion_mnist --foreign digits --data-dir DIR
    python benchmarks/partial_labels.py tags fashion_mnist --data-dir DIR
    python benchmarks/partial_labels.py tags scenes/tag-columns.csv --side 32
"""

import argparse
import time
import warnings
from dataclasses import replace

import numpy as np

from keras_lnl.config import resolution
from keras_lnl.data import Dataset, Source, add_noise, load_source
from keras_lnl.data.dataset import OUT_OF_CLASS, drop_unlabelled
from keras_lnl.data.open_set_noise import read_foreign_images
from keras_lnl.runs.training import TrainingPipeline
from keras_lnl.utils.accuracy import compute_mean_average_precision

TEST_ROW_COUNT = 4000
TAG_METHODS = "ce:default", "ce:fast", "confidentmix:default", "kernel-teacher:fast"


def train_model(data, options, seed, method="kernel-teacher:fast"):
    name, preset = method.split(":")
    settings = {"source": options.source, "method": name, "preset": preset, "seed": seed}
    config = resolution.resolve_config(settings | {"backbone": "small"})
    config = resolution.apply_size_defaults(config, len(data))
    pipeline = TrainingPipeline(config, Source(data))
    model = pipeline.model
    model.get_time = time.process_time
    model.fit(
        data,
        batch_size=config.batch_size,
        epochs=config.epochs,
        callbacks=pipeline.splits,
        time_limit=options.seconds,
        verbose=0,
    )
    return model


def describe_error(model, test):
    error = np.mean(model.predict(test).argmax(axis=1) != test.labels)
    return f"error {error:.1%} ({model.run.next_epoch} epochs)"


def compare_unlabelled(train, test, options, seed):
    """5% of the labels are kept, and a fifth of those are wrong."""
    rng, count = np.random.default_rng(seed), len(train) // 20
    rows, labels = rng.permutation(len(train))[:count], np.full(len(train), -1)
    shifts = rng.integers(1, train.num_classes, count) * (np.arange(count) < count / 5)
    labels[rows] = (train.labels[rows] + shifts) % train.num_classes
    train = replace(train, labels=labels)
    for name, data in ("labelled only", drop_unlabelled(train)), ("all images", train):
        yield f"{name}: {describe_error(train_model(data, options, seed), test)}"


def compare_open(train, test, options, seed):
    """Some images are replaced by those of `--foreign`, under random labels."""
    noise, rng = options.noise or "sym:0.2+open:0.2", np.random.default_rng(seed + 1)
    sources = {"open_source": options.foreign, "data_dir": options.data_dir}
    train = add_noise(train, noise, source=options.source, seed=seed, **sources)
    foreign = read_foreign_images(
        options.foreign, 1000, train.images.shape[1:], rng, options.data_dir
    )
    planted = set(map(bytes, train.images[:]))
    unseen = np.stack([image for image in foreign[:] if bytes(image) not in planted])
    is_foreign = train.true_labels == OUT_OF_CLASS
    for name, data in ("removed", train.take(np.flatnonzero(~is_foreign))), ("included", train):
        model = train_model(data, options, seed)
        found = model.estimate_label_quality().out_of_class
        confident = np.mean(model.predict(unseen).max(axis=1) > 0.7)
        result = f"{found.sum()} called out of class"
        if data is train:
            result += (
                f", F1 {2 * (found & is_foreign).sum() / (found.sum() + is_foreign.sum()):.2f}"
            )
        yield (
            f"foreign {name}: {describe_error(model, test)}, {result}, "
            f"{confident:.1%} of new foreign images above 0.7"
        )


def compare_tags(train, test, options, seed):
    """40% of the tags are missing. A source of one class per image is made into mosaics."""
    if not train.multi_label:
        train, test = make_mosaics(train, options.rows, seed), make_mosaics(test, 2000, 0)
    train = add_noise(train, options.noise or "tags:0.4,0", source=options.source, seed=seed)
    for method in options.method or TAG_METHODS:
        model = train_model(train, options, seed, method)
        probabilities = model.predict(test)
        predicted = probabilities > 0.5
        f1 = 2 * (predicted & test.labels).sum(axis=0) / (predicted + 1.0 * test.labels).sum(axis=0)
        yield (
            f"{method}: mAP {compute_mean_average_precision(probabilities, test.labels):.1%}, "
            f"F1 {f1.mean():.1%} ({model.run.next_epoch} epochs), estimated missing rate "
            f"{model.estimate_label_quality().missing_rates.mean():.0%}"
        )


def make_mosaics(data, row_count, seed):
    """Grids of two by two random images, tagged with their classes."""
    rows = np.random.default_rng(seed).integers(len(data), size=(row_count, 2, 2))
    images = np.concatenate(np.concatenate(np.moveaxis(data.images[rows], 0, 2), axis=2), axis=2)
    tags = np.eye(data.num_classes, dtype=np.uint8)[data.labels[rows]].max(axis=(1, 2))
    return Dataset(np.arange(row_count), images, tags, data.class_names)


def load_sets(options):
    source = load_source(options.source, data_dir=options.data_dir, image_size=options.side)
    train, test = source.train, source.test
    order = np.random.default_rng(0).permutation(len(train))
    if test is None:
        order, test = order[len(train) // 5 :], train.take(order[: len(train) // 5])
    is_mosaic = options.table == "tags" and not train.multi_label
    sets = train.take(order if is_mosaic else order[: options.rows]), test
    return [replace(data, images=data.images[:]) for data in sets]


def main():
    tables = {"unlabelled": compare_unlabelled, "open": compare_open, "tags": compare_tags}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=tables)
    parser.add_argument("source")
    parser.add_argument("--data-dir")
    parser.add_argument("--side", type=int, default=16, help="of an image, or of a mosaic's tile")
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time for each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--noise")
    parser.add_argument("--method", action="append", help="for tags: METHOD:PRESET")
    parser.add_argument("--foreign", default="digits")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    train, test = load_sets(options)
    test = test.take(np.arange(min(len(test), TEST_ROW_COUNT)))
    for seed in options.seeds:
        for line in tables[options.table](train, test, options, seed):
            print(f"{options.source}, seed {seed}, {line}", flush=True)


if __name__ == "__main__":
    main()
