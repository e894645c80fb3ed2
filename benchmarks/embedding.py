"""The speed and accuracy of embedding with the default backbone on a CPU.

python benchmarks/embedding.py speed FLOWERS             # against PyTorch and Keras in float32
python benchmarks/embedding.py fit FLOWERS CHECKOUT      # cold and repeated, against a checkout
python benchmarks/embedding.py accuracy SOURCE           # int8 against float32, paired
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import keras_lnl as lnl
from keras_lnl.backbones.pretrained import DEFAULT_BACKBONE, get_default_image_size
from keras_lnl.data import add_noise, load_source

SIZE, ROUND_COUNT, BATCH_SIZE = 140, 3, 32
NOISE_RATES = 0.2, 0.4, 0.6
PACKAGES = {"keras_lnl": "keras_lnl", "keras_lnl_cli": "cli", "keras_lnl_configs": "configs"}


def make_backbone(size: int = SIZE, **options):
    from keras_lnl.backbones.frozen_backbone import FrozenBackbone

    return FrozenBackbone(DEFAULT_BACKBONE, image_size=size, **options)


def make_torch_embedder():
    """DINOv2-small's shapes with random weights, on PyTorch's fused inference path."""
    import torch
    from torch import nn

    patches = nn.Conv2d(3, 384, 14, stride=14)
    block = nn.TransformerEncoderLayer(384, 6, 1536, 0, "gelu", batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(block, 12, nn.LayerNorm(384), enable_nested_tensor=False).eval()

    @torch.inference_mode()
    def embed(images):
        for batch in torch.from_numpy(images).split(BATCH_SIZE):
            tokens = patches(batch.permute(0, 3, 1, 2) / 255).flatten(2).mT
            encoder(torch.cat([tokens[:, :1], tokens], dim=1))

    return embed


def measure_speed(options: argparse.Namespace) -> None:
    images = load_source(options.source, image_size=SIZE).train.images
    with tempfile.TemporaryDirectory() as cache:
        embedders = {
            "PyTorch, float32": make_torch_embedder(),
            "Keras, float32": make_backbone(cache_dir=cache, exact=True).embed,
            "Default, int8": make_backbone(cache_dir=cache).embed,
        }
        seconds = {name: [] for name in embedders}
        # Each round has new images, which are not in the cache. The first one is a warm-up.
        for start in range(0, (ROUND_COUNT + 1) * options.images, options.images):
            batch = np.array(images[start : start + options.images])
            for name, embed in embedders.items():
                started = time.perf_counter()
                embed(batch)
                seconds[name].append(time.perf_counter() - started)
    rates = {name: options.images / np.median(each[1:]) for name, each in seconds.items()}
    print("| Engine | Images a second | Relative to PyTorch |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} | {rate / rates['PyTorch, float32']:.2f} |")


def time_fits(checkout: Path, source: Path) -> tuple[float, float]:
    """The seconds of a fit with an empty cache, and of a repeat with the suggested labels."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for package, path in PACKAGES.items():
            (directory / package).symlink_to(checkout.resolve() / path)
        environment = os.environ | {"PYTHONPATH": name, "KERAS_LNL_CACHE": f"{name}/cache"}
        command = [sys.executable, "-c", "from keras_lnl_cli.main import main; main()", "fit"]

        def time_fit(*arguments: str) -> float:
            started = time.perf_counter()
            subprocess.run(
                [*command, source.resolve(), *arguments],
                cwd=directory,
                env=environment,
                stdout=subprocess.DEVNULL,
                check=True,
            )
            return time.perf_counter() - started

        cold_seconds = time_fit("--out", "cold")
        with (directory / "cold/labels.csv").open() as file:
            rows = [(row["id"], row["suggested"]) for row in csv.DictReader(file)]
        with (directory / "corrected.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("id", "label"), *rows])
        return cold_seconds, time_fit("--out", "repeat", "--labels", "corrected.csv")


def measure_fits(options: argparse.Namespace) -> None:
    from keras_lnl.backbones.pretrained_metadata import load_metadata

    load_metadata(DEFAULT_BACKBONE)  # The download is not timed.
    checkouts = options.checkout, Path(__file__).parents[1]
    times = [time_fits(checkout, options.source) for checkout in checkouts]
    print("| Fit | Other checkout | This one | Speed-up |\n|---|---|---|---|")
    for name, other, own in zip(("Cold", "Repeated"), *times, strict=True):
        print(f"| {name} | {other:.1f} s | {own:.1f} s | {other / own:.2f} |")


def measure_accuracy(options: argparse.Namespace) -> None:
    size = None if options.source == "cifar10" else SIZE
    source = load_source(options.source, data_dir=options.data_dir, image_size=size)
    train, test = source.train, source.test
    if test is None:
        order = np.random.default_rng(0).permutation(len(train))
        train, test = map(train.take, np.split(order, [len(train) * 4 // 5]))
    train, test = (data.take(np.arange(min(len(data), options.max_rows))) for data in (train, test))
    size = get_default_image_size(DEFAULT_BACKBONE, train.images.shape[1])
    exact, approximate = make_backbone(size, exact=True), make_backbone(size)
    exact_train, exact_test = exact.embed(train.images), exact.embed(test.images)
    int8_train, int8_test = approximate.embed(train.images), approximate.embed(test.images)
    norms = np.linalg.norm(exact_test, axis=1) * np.linalg.norm(int8_test, axis=1)
    print(f"Mean cosine to float32: {np.mean((exact_test * int8_test).sum(axis=1) / norms):.4f}")
    warnings.simplefilter("ignore")
    rows = []
    for seed, rate in enumerate(NOISE_RATES * options.seeds):
        labels = add_noise(train, f"sym:{rate}", source=options.source, seed=seed).labels
        baseline = lnl.audit(exact_train, labels, seed=seed).predict(exact_test).argmax(axis=1)
        predict = lnl.audit(int8_train, labels, seed=seed).predict
        saved, int8 = predict(exact_test).argmax(axis=1), predict(int8_test)
        reported = approximate.refine_predictions(test.images, int8, predict).argmax(axis=1)
        accuracy = np.mean(baseline == test.labels)
        rows.append(
            {
                "Accuracy in float32": accuracy,
                "Change, saved model": np.mean(saved == test.labels) - accuracy,
                "Change, int8 test embeddings": np.mean(int8.argmax(1) == test.labels) - accuracy,
                "Agreement of int8 with the saved model": np.mean(int8.argmax(1) == saved),
                "Agreement of the run's predictions with it": np.mean(reported == saved),
            }
        )
    for name in rows[0]:
        values = 100 * np.array([row[name] for row in rows])
        print(f"{name}: {values.mean():.2f} ± {values.std(ddof=1) / len(values) ** 0.5:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    speed, fit, accuracy = map(commands.add_parser, ("speed", "fit", "accuracy"))
    speed.set_defaults(measure=measure_speed)
    speed.add_argument("source", type=Path)
    speed.add_argument("--images", type=int, default=128, help="Images in each round.")
    fit.set_defaults(measure=measure_fits)
    fit.add_argument("source", type=Path)
    fit.add_argument("checkout", type=Path)
    accuracy.set_defaults(measure=measure_accuracy)
    accuracy.add_argument("source", help="A directory of photos, or cifar10.")
    accuracy.add_argument("--data-dir", type=Path)
    accuracy.add_argument("--max-rows", type=int, default=3000, help="Of each split.")
    accuracy.add_argument("--seeds", type=int, default=4, help="For each noise rate.")
    options = parser.parse_args()
    options.measure(options)


if __name__ == "__main__":
    main()
