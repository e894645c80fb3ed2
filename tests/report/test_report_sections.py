"""The sections for held-out labels, leaks, unlabelled images and sub-clusters."""

from dataclasses import replace

import numpy as np
import pytest
from page_actions import (
    assert_fits_viewports,
    assert_listed_ids,
    click_bulk_button,
    click_card_button,
    download_labels,
    get_card_button,
    open_section,
    press_keys,
    read_decisions,
    read_download,
    read_download_rows,
)
from playwright.sync_api import expect

from keras_lnl.data import apply_labels
from keras_lnl.data.dataset import UNLABELLED, Dataset
from keras_lnl.report import HeldOutAudit


@pytest.fixture
def make_audit(make_label_quality):
    def make(given, suggested, training_copies, ids=None):
        quality = make_label_quality(given, suggested, ids=ids)
        images = np.zeros((len(given), 4, 4, 1), "uint8")
        data = Dataset(quality.ids, images, quality.given, quality.class_names)
        return HeldOutAudit(data, quality, np.array(training_copies))

    return make


def test_held_out_decisions_never_change_the_training_row_of_the_same_number(
    make_label_quality, make_audit, write, visit
):
    held_out = {
        "val": make_audit([0, 0], [0, 2], [-1, -1]),
        "test": make_audit([0, 0, 0, 0], [1, 1, 1, 0], [-1] * 4),
    }
    page = visit(write(make_label_quality([0, 1], [1, 1]), held_out=held_out))
    assert list(read_download(page)[0]) == ["id", "label", "confirmed", "exclude"]
    expect(page.locator("#cards .badges")).to_have_text(["", "", "validation", *["test"] * 3])
    open_section(page, "Validation label 1")
    click_card_button(page, 0, "Keep")
    open_section(page, "Test label 3")
    press_keys(page, "a", "a", "x")
    expect(page.locator("#progress")).to_have_text("2 of 3 reviewed, and 1 more")
    page.reload()
    assert list(read_download(page)[0])[4:] == ["split", "false_leak"]
    assert read_download_rows(page) == [
        ("0", "cat", "0", "0", "train", "0"),
        ("1", "dog", "0", "0", "train", "0"),
        ("1", "cat", "1", "0", "val", "0"),
        ("0", "dog", "1", "0", "test", "0"),
        ("1", "cat", "1", "1", "test", "0"),
    ]
    source = Dataset(np.arange(2), np.zeros((2, 1)), np.array([0, 1]), ("cat", "dog", "bobcat"))
    reviewed = apply_labels(source, download_labels(page))
    assert reviewed.labels.tolist() == [0, 1]
    assert reviewed.confirmed is None


def test_a_leak_is_shown_beside_its_training_copy_and_can_be_dismissed(
    make_label_quality, make_audit, write, visit
):
    # Beyond 1,000 rows, only the rows that are shown have a thumbnail.
    training = make_label_quality([0] * 1001, [0] * 1001)
    ids = ["same.png", "=<i>" + "long" * 30, "no leak.png"]
    page = visit(
        write(training, held_out={"test": make_audit([0, 1, 0], [0, 2, 0], [7, 1000, -1], ids)})
    )
    open_section(page, "Leaks 2")
    assert_listed_ids(page, [ids[1], 1000, ids[0], 7])
    first_card = page.locator("#cards .card").first
    expect(first_card.locator("dl")).to_have_text(["testdog", "trainingcat"])
    images = first_card.locator("img")
    assert images.evaluate_all("all => all.map(each => each.naturalWidth)") == [4, 8]
    left, right = (image.bounding_box() for image in images.all())
    assert left["y"] == right["y"]
    press_keys(page, "x", "x")
    expect(page.locator(".pager .status")).to_have_text("For a leak, choose Accept or Keep.")
    press_keys(page, "e", "r", "Escape")
    click_bulk_button(page, "Accept")
    expect(page.locator(".pager .status")).to_contain_text("Done")
    assert read_download_rows(page)[1000:] == [
        ("1000", "cat", "0", "0", "train", "0"),
        (f"'{ids[1]}", "dog", "0", "0", "test", "1"),
    ]
    assert_fits_viewports(page)
    # The label of the same image is a separate decision.
    open_section(page, "Test label 1")
    click_card_button(page, 0, "Accept")
    assert read_download_rows(page)[-1] == (f"'{ids[1]}", "bobcat", "1", "0", "test", "1")


def test_unlabelled_images_take_their_suggestion_or_keep_an_empty_label(
    make_label_quality, write, visit
):
    label_quality = replace(
        make_label_quality([0, 1] + [UNLABELLED] * 16, [0, 1] + [2, 0] * 8),
        suggested_probability=np.linspace(0.5, 0.84, 18),
        out_of_class_probability=0.9 * (np.arange(18) == 17),
    )
    page = visit(write(label_quality))
    expect(page.locator("h1")).to_have_text("None of the 2 labels looks wrong.")
    assert_listed_ids(page, [17, 0, 1])
    click_card_button(page, 0, "Accept")
    open_section(page, "Unlabelled 15")
    rows = [*range(15, 2, -2), *range(16, 7, -2)]
    assert_listed_ids(page, rows)
    expect(page.locator(".card .evidence").first).to_have_text("80% chance of cat")
    expect(get_card_button(page, 0, "Keep")).to_be_disabled()
    click_bulk_button(page, "Keep")
    press_keys(page, "c", "c", *"dog", "Enter")
    click_bulk_button(page, "Accept")
    expected = {row: "cat" if row % 2 else "bobcat" for row in rows} | {15: "dog", 17: None}
    assert read_decisions(page) == expected
    download = read_download_rows(page)
    assert [download[2], download[17]] == [("2", "", "0", "0"), ("17", "", "1", "1")]
    source = Dataset(
        np.arange(18), np.zeros((18, 1)), label_quality.given, ("cat", "dog", "bobcat")
    )
    reviewed = apply_labels(source, download_labels(page))
    assert (reviewed.ids[~reviewed.labelled].tolist(), len(reviewed)) == ([2, 4, 6], 17)
    open_section(page, "All images")
    page.get_by_role("combobox", name="Labelled").select_option(label="no label (16)")
    page.get_by_label("Show").select_option("open")
    assert_listed_ids(page, [2, 4, 6])


def test_a_whole_sub_cluster_is_kept_or_excluded_at_once(make_label_quality, write, visit):
    given = np.repeat([0, 2, 1], [100, 5, 30])
    label_quality = replace(
        make_label_quality(given, np.where(np.arange(135) == 100, 1, given)),
        sub_clusters=np.repeat([3, 8, -1], [100, 5, 30]),
    )
    page = visit(write(label_quality))
    open_section(page, "Sub-clusters 2")
    menu = page.get_by_role("combobox", name="Cluster")
    expect(menu.locator("option")).to_have_text(["cat: 100 images", "bobcat: 5 images"])
    click_card_button(page, 0, "Keep")
    page.get_by_role("button", name="Exclude all").dblclick()
    expect(page.locator("#cards .outcome")).to_have_text(["cat"] + ["excluded"] * 11)
    menu.select_option("8")
    assert_listed_ids(page, range(100, 105))
    page.get_by_role("button", name="Keep all").click()
    # Row 100 is flagged, and so needs its own decision.
    expected = dict.fromkeys(range(100)) | {0: "cat"} | dict.fromkeys(range(101, 105), "bobcat")
    assert read_decisions(page) == expected
    press_keys(page, "u", "u")
    assert read_decisions(page) == {0: "cat"}
