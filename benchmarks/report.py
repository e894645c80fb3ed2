"""Time and size of report.html as the rows grow: python benchmarks/report.py PHOTO_DIRECTORY"""

import re
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright
from scipy.sparse import random_array

from keras_lnl.auditing.annotator_quality import AnnotatorQuality
from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.data.votes import Votes
from keras_lnl.report import write_report

QUIET_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


class Repeated:
    def __init__(self, images, rows):
        self.images, self.shape = images, (rows, *images.shape[1:])

    def __getitem__(self, rows):
        return self.images[rows % len(self.images)]


def make_paths(rng, row_count):
    return np.array(
        [f"class{s % 100}/{s // 100}.jpg" for s in rng.integers(10**12, size=row_count)]
    )


def make_label_quality(rng, ids):
    given, clean = rng.integers(100, size=len(ids)), rng.random(len(ids))
    names, suggested = tuple(f"class{c}" for c in range(100)), (given + 1) % 100
    return LabelQuality(
        ids, names, given, suggested, clean, -np.log(clean), np.eye(100), (0.5, 0.5)
    )


def make_vote_quality(rng, ids, annotator_count=5000):
    """Five votes for each image, a fifth of them random."""
    quality, rows = make_label_quality(rng, ids), np.arange(len(ids)).repeat(5)
    random_labels, annotators = rng.integers([[100], [annotator_count]], size=(2, len(rows)))
    labels = np.where(rng.random(len(rows)) < 0.2, random_labels, quality.given[rows])
    names = tuple(f"annotator{index}" for index in range(annotator_count))
    confusions = 5 * random_array((annotator_count, 100**2), density=0.004, format="csr", rng=rng)
    accuracy = rng.random(annotator_count)
    return replace(
        quality,
        votes=Votes(rows, labels, annotators, np.ones_like(rows), names),
        annotator_quality=AnnotatorQuality(names, np.bincount(annotators), accuracy, confusions),
        vote_priority=rng.random(len(ids)),
    )


def make_tag_quality(rng, ids, tag_count=500):
    """About five tags for each image, and one more that is missing."""
    values = rng.random((len(ids), tag_count), "float32")
    probability = np.where(values < 6 / tag_count, 1 - values, values / 100)
    names, rates = tuple(f"tag{index}" for index in range(tag_count)), rng.random(tag_count)
    given = (values < 5 / tag_count).astype("uint8")
    return TagQuality(ids, names, given, probability, rates, rates / 100, (0, 0))


def iterate_cases(rng):
    yield "4,000 paths", make_label_quality(rng, make_paths(rng, 4000))
    yield "1,000,000 row numbers", make_label_quality(rng, np.arange(1_000_000))
    yield "1,000,000 paths", make_label_quality(rng, make_paths(rng, 1_000_000))
    yield "200,000 paths, 1,000,000 votes", make_vote_quality(rng, make_paths(rng, 200_000))
    yield "100,000 paths, 500 tags", make_tag_quality(rng, make_paths(rng, 100_000))


def main():
    files = sorted(Path(sys.argv[1]).glob("*/*.jpg"))[::10]
    photos = np.stack([ImageOps.fit(Image.open(f).convert("RGB"), (224, 224)) for f in files])
    history = [
        {"epoch": e, "loss": 1 / e, "accuracy": 0.6, "trusted_share": 0.6} for e in range(1, 301)
    ]
    summary = {"method": "ce", "source": "benchmark", "seconds": 1}
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        path = Path(directory, "report.html")
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_FLAGS
        )
        for name, label_quality in iterate_cases(np.random.default_rng(0)):
            ids, page, times = label_quality.ids, browser.new_page(), [time.perf_counter()]
            write_report(
                path,
                label_quality=label_quality,
                images=Repeated(photos, len(ids)),
                history=history,
                summary=summary,
                original_paths=(lambda row, ids=ids: f"{directory}/photos/{ids[row]}")
                if ids.dtype.kind == "U"
                else None,
            )
            times.append(time.perf_counter())
            page.goto(path.as_uri())
            page.locator(".card").first.wait_for()
            times.append(time.perf_counter())
            with page.expect_download() as download:
                page.click("#download")
            download.value.path()
            times.append(time.perf_counter())
            page.get_by_label("Search all images").fill(str(ids[-1]))
            page.locator("#range", has_text=re.compile("of 1$")).wait_for()
            write, load, save, search = np.diff([*times, time.perf_counter()])
            print(
                f"{name}: {path.stat().st_size / 1e6:.1f} MB, write {write:.1f} s,"
                f" open {load:.1f} s, download {save:.1f} s, first search {search:.1f} s"
            )
            page.close()


if __name__ == "__main__":
    main()
