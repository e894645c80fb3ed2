import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.data.dataset import UNLABELLED
from keras_lnl.report import write_report

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def make_label_quality():
    """Rows are flagged where `suggested` differs, and an earlier one is more suspect."""

    def make(given, suggested, names=("cat", "dog", "bobcat"), ids=None, confirmed=None):
        given, suggested, rows = np.array(given), np.array(suggested), np.arange(len(given))
        clean = np.where(given == suggested, 1.0, 0.4 * rows / len(rows))
        clean[given == UNLABELLED] = np.nan
        ids = rows if ids is None else np.array(ids, dtype=object)
        losses, matrix = 5 * (1 - clean), np.eye(len(names))
        others = np.where(given == suggested, (given + 1) % len(names), suggested)
        interval = (1 - np.nanmean(clean),) * 2
        return LabelQuality(
            ids, tuple(names), given, others, clean, losses, matrix, interval, confirmed
        )

    return make


@pytest.fixture
def write(tmp_path):
    def write(
        label_quality,
        images=None,
        history=(),
        excluded_ids=None,
        original_paths=None,
        held_out=None,
        **summary,
    ):
        if images is None:
            images = np.broadcast_to(np.uint8(128), (len(label_quality.given), 8, 8, 1))
        path = tmp_path / "report.html"
        summary = {"method": "ce", "source": "pets", "backbone": "small", "seconds": 3} | summary
        write_report(
            path,
            label_quality=label_quality,
            images=images,
            history=list(history),
            summary=summary,
            excluded_ids=excluded_ids,
            original_paths=original_paths,
            held_out=held_out,
        )
        return path

    return write


@pytest.fixture
def pets(make_label_quality, write):
    """Rows 0 to 19 are labelled cat and 20 to 29 bobcat, and look like dogs; 30 to 39 are right."""
    return write(make_label_quality([0] * 20 + [2] * 10 + [1] * 10, [1] * 40))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium on PATH (Debian: apt-get install chromium)")
    # Chromium cannot start its sandbox as root.
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET_FLAGS, chromium_sandbox=not is_root
        )


@pytest.fixture
def visit(browser):
    """Opens a page in a new tab. Any error, alert or unexpected request fails the test."""
    context, faults = browser.new_context(has_touch=True), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))

    def visit(path, image_directory=None):
        def check_url(url, fault):
            is_image = image_directory and url.startswith(image_directory.as_uri() + "/")
            if not is_image:
                faults.append(fault)

        page = context.new_page()
        page.on("console", lambda message: check_url(message.location["url"], message.text))
        page.on("request", lambda each: each.url == path.as_uri() or check_url(each.url, each))
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert faults == []
