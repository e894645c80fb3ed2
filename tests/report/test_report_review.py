"""Sections, exclusion, bulk actions, copies, search and original files."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from page_actions import (
    assert_listed_ids,
    click_bulk_button,
    click_card_button,
    get_card_button,
    open_section,
    press_keys,
    read_decisions,
    read_download_rows,
)
from PIL import Image
from playwright.sync_api import expect


@pytest.fixture
def scraped(make_label_quality, write):
    """Row 0 has a wrong label, 1 is out of class, 2 and 4 are copies with different labels,
    5 to 8 have quality issues, 9 is a sharp copy of 6, and 3 has no issue."""
    given = [0, 0, 0, 0, 1, 0, 0, 0, 0, 0]
    label_quality = replace(
        make_label_quality(given, [1, 1, *given[2:]]),
        clean_probability=np.array([0, 0.05, 0.6, 0.7, 0.8, 1, 1, 1, 1, 1]),
        out_of_class_probability=0.9 * (np.arange(10) == 1),
        duplicate_groups=np.array([-1, -1, 0, -1, 0, -1, 1, -1, -1, 1]),
        quality_issues=np.array([""] * 5 + ["blank", "blurry", "dark", "overexposed", ""]),
    )
    return write(label_quality)


def test_each_kind_of_issue_has_a_section(scraped, visit):
    page = visit(scraped)
    for name, rows in {
        "Wrong label 1": [0],
        "Out of class 1": [1],
        "Conflicting copies 2": [2, 4],
        "Blank 1": [5],
        "Blurry 1": [6],
        "Dark 1": [7],
        "Overexposed 1": [8],
        "Least certain 2": [3, 9],
    }.items():
        open_section(page, name)
        assert_listed_ids(page, rows)
        expect(page.locator("#filters .note:visible")).to_have_count(1)


def test_accepting_a_page_applies_only_real_suggestions_as_one_undo_step(scraped, visit):
    page = visit(scraped)
    expect(page.locator(".card .evidence").nth(1)).to_have_text("90% chance of no class")
    expect(get_card_button(page, 6, "Accept")).to_be_disabled()
    click_card_button(page, 0, "Keep")
    click_bulk_button(page, "Accept")
    assert read_decisions(page) == {0: "cat", 1: None, 2: "dog", 4: "dog", 5: None}
    press_keys(page, "u")
    assert read_decisions(page) == {0: "cat"}


def test_a_selection_spans_pages(pets, visit):
    page = visit(pets)
    press_keys(page, "s", "s")
    page.get_by_role("button", name="Next", exact=True).click()
    page.get_by_role("checkbox", name="Select").nth(1).check()
    expect(page.locator("#scope")).to_have_text("2 selected")
    click_bulk_button(page, "Accept")
    page.get_by_role("checkbox", name="Select").nth(2).check()
    click_bulk_button(page, "Change")
    press_keys(page, *"bob", "Enter")
    assert read_decisions(page) == {0: "dog", 13: "dog", 14: "bobcat"}


def test_copies_are_decided_together_unless_unlinked_or_degraded(scraped, visit):
    page = visit(scraped)
    open_section(page, "Conflicting copies")
    press_keys(page, "r", "r")
    expect(page.locator(".pager .status")).to_contain_text("Done")
    assert read_decisions(page) == {2: "cat", 4: "cat"}
    page.get_by_label("Decide copies together").uncheck()
    click_card_button(page, 1, "Exclude")
    page.get_by_label("Decide copies together").check()
    open_section(page, "Blurry")
    press_keys(page, "x", "x")
    assert read_decisions(page) == {2: "cat", 4: None, 6: None}


def test_the_download_keeps_labels_of_excluded_rows_and_earlier_exclusions(
    make_label_quality, write, visit
):
    label_quality = make_label_quality([0, 2], [1, 1], ids=["a.png", "b.png"])
    page = visit(write(label_quality, excluded_ids={'=old "1".png': "dog"}))
    click_card_button(page, 0, "Exclude")
    assert read_download_rows(page) == [
        ("a.png", "cat", "1", "1"),
        ("b.png", "bobcat", "0", "0"),
        ('\'=old "1".png', "dog", "1", "1"),
    ]


def test_search_finds_and_corrects_an_unflagged_image(make_label_quality, write, visit):
    label_quality = replace(
        make_label_quality([0] * 1500, [1] * 30 + [0] * 1470),
        duplicate_groups=np.where(np.isin(np.arange(1500), [140, 900]), 0, -1),
    )
    page = visit(write(label_quality))
    press_keys(page, "/", *"140")
    assert_listed_ids(page, [140, 1140, *range(1400, 1410)])
    expect(page.locator(".card").first).to_contain_text("No preview")
    press_keys(page, "Enter", "c", *"dog", "Enter")
    assert read_decisions(page) == {140: "dog", 900: "dog"}
    expect(page.locator("#progress")).to_have_text("0 of 30 reviewed, and 2 more")


def test_matrix_cells_and_class_counts_open_their_images(pets, visit):
    page = visit(pets)
    page.get_by_title("of dog is labelled bobcat").get_by_role("link").click()
    assert_listed_ids(page, range(20, 30))
    page.get_by_title("of dog is labelled dog").get_by_role("link").click()
    assert_listed_ids(page, range(30, 40))
    expect(page.locator(".card img").first).to_be_in_viewport()
    page.locator("#class-figures a[data-state=flagged]", has_text="20").click()
    expect(page.locator("#range")).to_contain_text("12 of 20")


def test_originals_are_shown_where_reachable(make_label_quality, write, visit, tmp_path):
    ids = [f"猫/{row} #%.png" for row in range(1001)]
    photos = tmp_path / "photos"
    (photos / "猫").mkdir(parents=True)
    for row in 0, 1000:
        Image.new("RGB", (300, 200)).save(photos / ids[row])
    label_quality = make_label_quality([0] * 1001, [1] * 30 + [0] * 971, ids=ids)
    report = write(label_quality, original_paths=lambda row: photos / ids[row])
    assert tmp_path.name not in report.read_text(encoding="utf-8")

    page = visit(report, image_directory=photos)
    enlarged = page.locator("#viewer .enlarge img")
    click_card_button(page, 0, "Enlarge")
    expect(enlarged).to_have_js_property("naturalWidth", 300)
    press_keys(page, "a")
    expect(page.locator("#viewer .id")).to_have_text(ids[1])
    page.locator("#viewer").get_by_role("button", name="Exclude").click()
    press_keys(page, "Escape")
    expect(page.locator("#cards .card").nth(1)).to_be_focused()
    assert read_decisions(page) == {0: "dog", 1: None}
    page.get_by_role("searchbox").fill("1000")
    expect(page.locator("#cards img")).to_have_js_property("naturalWidth", 300)

    # As when the report is mailed.
    shutil.rmtree(photos)
    page = visit(report, image_directory=photos)
    with page.expect_event("requestfailed"):
        click_card_button(page, 0, "Enlarge")
    expect(page.locator("#viewer .enlarge img")).to_have_js_property("naturalWidth", 8)
    press_keys(page, "e", "/", *"1000")
    expect(page.locator("#cards .placeholder")).to_have_count(1)
