"""Measures the checks for copies and image quality, beside cleanvision and cleanlab."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from audit_data import VERSIONED_ROWS, augment_images, load_embeddings, load_task, make_parser
from cleanlab import Datalab
from cleanvision import Imagelab
from PIL import Image, ImageEnhance, ImageFilter

from keras_lnl import audit
from keras_lnl.checks.classes import find_indistinct_pairs
from keras_lnl.checks.copies import find_copies
from keras_lnl.checks.held_out_labels import audit_held_out_labels
from keras_lnl.checks.image_quality import find_quality_issues
from keras_lnl.checks.measurements import measure_images
from keras_lnl.data import load_source

CLEANVISION_NAMES = {
    "blank": "low_information",
    "dark": "dark",
    "overexposed": "light",
    "blurry": "blurry",
}
FAULTS_PER_ISSUE, PHOTO_COUNT = 50, 1000


def run_cleanvision(images, issue_types):
    with tempfile.TemporaryDirectory() as directory:
        paths = [f"{directory}/{row}.bmp" for row in range(len(images))]
        for path, pixels in zip(paths, images, strict=True):
            Image.fromarray(pixels).save(path)
        lab = Imagelab(filepaths=paths, verbose=False)
        lab.find_issues({name: {} for name in issue_types}, n_jobs=1, verbose=False)
    return lab, paths


def plant_fault(pixels, issue, rng):
    image = Image.fromarray(pixels)
    if issue == "blank":
        return np.broadcast_to(rng.integers(0, 256, 3), pixels.shape)
    if issue == "blurry":
        return image.filter(ImageFilter.GaussianBlur(rng.uniform(1.5, 5)))
    factor = rng.uniform(0.05, 0.25) if issue == "dark" else rng.uniform(3, 6)
    return ImageEnhance.Brightness(image).enhance(factor)


def find_issues(images):
    return find_quality_issues(measure_images([images]).quality, np.zeros(len(images), int))


def report_quality(name, images):
    rng, images = np.random.default_rng(0), images[:PHOTO_COUNT].copy()
    planted = np.repeat(list(CLEANVISION_NAMES), FAULTS_PER_ISSUE)
    for row, issue in enumerate(planted):
        images[row] = plant_fault(images[row], issue, rng)
    lab, paths = run_cleanvision(images, CLEANVISION_NAMES.values())
    columns = [f"is_{each}_issue" for each in CLEANVISION_NAMES.values()]
    peer = lab.issues.loc[paths, columns].any(axis=1).to_numpy()
    for tool, found in ("keras-lnl", find_issues(images) != ""), ("cleanvision", peer):
        counts = {str(i): int(found[: len(planted)][planted == i].sum()) for i in CLEANVISION_NAMES}
        print(name, tool, "planted faults found", counts, "others", found[len(planted) :].sum())


def join_sets(sets, row_count):
    groups = np.arange(row_count)
    for rows in sets:
        groups[np.isin(groups, groups[rows])] = groups[rows[0]]
    return groups


def report_planted_copies(name, images, task):
    copies = augment_images(images[:VERSIONED_ROWS])[:VERSIONED_ROWS]
    embeddings = np.r_[task.train.images, task.versions[0]]
    images = np.r_[images, copies]
    measurements, is_held_out = measure_images([images]), np.zeros(len(images), bool)
    lab, _ = run_cleanvision(images, ["exact_duplicates", "near_duplicates"])
    sets = lab.info["exact_duplicates"]["sets"] + lab.info["near_duplicates"]["sets"]
    peer_sets = [[int(Path(path).stem) for path in paths] for paths in sets]
    datalab = Datalab({"row": np.arange(len(images))}, verbosity=0)
    datalab.find_issues(features=embeddings, issue_types={"near_duplicate": {}})
    near_rows = datalab.get_issues("near_duplicate").near_duplicate_sets
    datalab_sets = [[row, *rows] for row, rows in enumerate(near_rows) if len(rows)]
    for tool, groups in {
        "keras-lnl": find_copies(measurements, embeddings, is_held_out),
        "keras-lnl, pixels only": find_copies(measurements, None, is_held_out),
        "cleanvision": join_sets(peer_sets, len(images)),
        "cleanlab": join_sets(datalab_sets, len(images)),
    }.items():
        found = (groups[:VERSIONED_ROWS] == groups[-VERSIONED_ROWS:]).sum()
        others = len(groups) - len(set(groups)) - found
        print(name, tool, f"planted copies found {found} of {VERSIONED_ROWS}, other links {others}")


def report_leaks(name, train, test, embeddings=None, known_pairs=None):
    started = time.process_time()
    is_test = np.arange(len(train) + len(test)) >= len(train)
    groups = find_copies(measure_images([train, test]), embeddings, is_test)
    leaked = np.isin(groups[is_test], groups[~is_test])
    print(name, f"{leaked.sum()} of {len(test)} leaked, {time.process_time() - started:.1f} CPU s")
    if known_pairs is not None:
        pairs = known_pairs[(known_pairs.train_id < len(train)) & (known_pairs.test_id < len(test))]
        found = pd.Series(groups[pairs.train_id] == groups[is_test][pairs.test_id])
        print("  ciFAIR", found.groupby(pairs.kind.to_numpy()).agg(["sum", "size"]).T.to_dict())
        print("  not in ciFAIR", np.delete(leaked, pairs.test_id).sum())


def report_held_out_labels(name, task, verified_errors=None):
    rng, test = np.random.default_rng(0), task.test
    result = audit(task.train.images, task.train.labels)
    probabilities = result.predict(test.images)
    quality = audit_held_out_labels(test, probabilities)
    print(name, f"test labels as published: {quality.flagged.sum()} of {len(test)} flagged")
    print("  indistinct pairs", find_indistinct_pairs(task.train.images, task.train.labels))
    if verified_errors is not None:
        rows, top = verified_errors.query("votes_given < 3").id, quality.ranking[:275]
        print(f"  {rows.isin(top).sum()} of {len(rows)} verified errors in the first {len(top)}")
    is_wrong = rng.random(len(test)) < 0.2
    shifts = is_wrong * rng.integers(1, test.num_classes, len(test))
    noisy = replace(test, labels=(test.labels + shifts) % test.num_classes)
    flagged = audit_held_out_labels(noisy, probabilities).flagged
    precision, recall = is_wrong[flagged].mean(), flagged[is_wrong].mean()
    print(f"  with 20% wrong: precision {precision:.2f}, recall {recall:.2f}")


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--cifair", type=Path, required=True, help="test_id, train_id and kind")
    parser.add_argument("--verified-errors", type=Path, required=True, help="id and votes_given")
    options = parser.parse_args()
    test = load_source("cifar10", data_dir=options.cifar10).test
    path = options.embeddings / "cifar10-test-all.npy"
    test = replace(test, images=load_embeddings(path, lambda: test.images, 112))
    task = replace(load_task("cifar10", options), test=test)
    report_held_out_labels("cifar10", task, pd.read_csv(options.verified_errors))
    for name in "flowers", "birds":
        task, data = load_task(name, options), load_source(getattr(options, name), image_size=140)
        report_held_out_labels(name, task)
        images = data.train.images[pd.Index(data.train.ids).get_indexer(task.train.ids)]
        print(name, len(images), pd.Series(find_issues(images)).value_counts().to_dict())
        report_quality(name, images[np.random.default_rng(0).permutation(len(images))])
        report_planted_copies(name, images, task)
    for name in "cifar10", "fashion_mnist", "digits":
        source = load_source(name, data_dir=getattr(options, name, None))
        train, test = source.train.images, source.test.images
        print(name, len(train), pd.Series(find_issues(train)).value_counts().to_dict())
        pairs = pd.read_csv(options.cifair) if name == "cifar10" else None
        report_leaks(name, train, test, known_pairs=pairs)
        if name == "cifar10":
            task = load_task(name, options)
            train, test = train[: len(task.train)], test[: len(task.test)]
            embeddings = np.r_[task.train.images, task.test.images]
            report_leaks("cifar10, embedded rows", train, test, embeddings, pairs)


if __name__ == "__main__":
    main()
