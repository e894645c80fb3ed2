"""The review of tags."""

from dataclasses import replace

import numpy as np
from page_actions import (
    assert_fits_viewports,
    assert_listed_ids,
    click_bulk_button,
    click_card_button,
    download_labels,
    open_section,
    press_keys,
    read_download,
    read_download_rows,
)
from playwright.sync_api import expect

from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.data import Dataset, apply_labels
from keras_lnl.report import HeldOutAudit


def make_tag_quality(given, present_probability, names=("sea", "sky", "tree")):
    given, rates = np.array(given, "uint8"), np.linspace(0.1, 0.3, len(names))
    probability = np.array(present_probability, "float32")
    return TagQuality(np.arange(len(given)), names, given, probability, rates, rates / 10, (0, 0))


# Row 0 lacks sky and should lose tree; row 1 lacks sea; rows 2 and 3 are not flagged.
SCENES = make_tag_quality(
    [[1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]],
    [[1, 0.95, 0.2], [0.9, 0, 0], [0.3, 1, 0], [0, 0, 0.1]],
)


def get_toggles(page, card_index):
    return page.locator("#cards .card").nth(card_index).locator(".toggles").get_by_role("checkbox")


def test_the_download_lists_the_pairs_that_are_present_or_reviewed(write, visit):
    page = visit(write(SCENES))
    expect(page.locator("h1")).to_contain_text("2 of the 4 images")
    expect(get_toggles(page, 0)).to_have_text(["tree remove 80%", "sky add 95%", "sea"])
    expect(get_toggles(page, 2)).to_have_text(["sea add? 30%", "sky"])
    assert list(read_download(page)[0]) == ["id", "tag", "label", "confirmed", "exclude"]
    click_card_button(page, 1, "Keep")
    click_card_button(page, 3, "Exclude")
    click_bulk_button(page, "Accept")
    assert read_download_rows(page) == [
        ("0", "sea", "1", "1", "0"),
        ("0", "sky", "1", "1", "0"),
        ("0", "tree", "0", "1", "0"),
        ("1", "sea", "0", "1", "0"),
        ("2", "sky", "1", "0", "0"),
        ("3", "", "", "0", "1"),
    ]


def test_one_tag_is_added_or_removed_by_mouse_key_or_picker(write, visit):
    page = visit(write(SCENES))
    outcomes = page.locator("#cards .outcome")
    get_toggles(page, 0).nth(1).dblclick()
    expect(get_toggles(page, 0).nth(1)).to_be_checked()
    expect(outcomes.first).to_have_text("sea, sky, tree")
    press_keys(page, "3", "ArrowRight", "c", *"tree", "Enter", "c", *"sky", "Enter")
    expect(outcomes).to_have_text(["sky, tree", "sky, tree", "", ""])
    press_keys(page, "c", *"tree", "Enter", "ArrowRight", "s", "ArrowRight", "s")
    click_bulk_button(page, "Change")
    press_keys(page, *"sky", "Enter")
    page.reload()
    expect(outcomes).to_have_text(["sky, tree", "sky", "sky", "sky"])
    press_keys(page, "u")
    expect(outcomes).to_have_text(["sky, tree", "sky", "", ""])


def test_accept_and_keep_preserve_edits_to_other_tags(write, visit):
    page = visit(write(SCENES))
    press_keys(page, "3", "3", "a", "1", "c", *"tree", "Enter", "r")
    expect(page.locator("#cards .outcome")).to_have_text(["sky", "tree", "", ""])


def test_sections_menus_and_rates_select_images_by_tag(write, visit):
    page = visit(write(SCENES))
    open_section(page, "Spurious tag 1")
    assert_listed_ids(page, [0])
    open_section(page, "Missing tag 2")
    menu = page.get_by_label("Suggestion")
    options = ["any tag", "add sea (1)", "add sky (1)", "remove tree (1)"]
    expect(menu.locator("option")).to_have_text(options)
    menu.select_option(label="add sea (1)")
    assert_listed_ids(page, [1])
    cells = page.locator("#tag-figures tr", has_text="tree").locator("td")
    expect(cells).to_have_text(["tree", "1", "0", "30.0%", "1", "3.0%"])
    cells.nth(4).get_by_role("link").click()
    assert_listed_ids(page, [0])
    page.locator("#tag-figures tr", has_text="sky").get_by_role("link").first.click()
    assert_listed_ids(page, [2])


def test_earlier_rounds_copies_and_leaks_reach_the_download(write, visit):
    quality = replace(
        SCENES,
        confirmed=np.arange(12).reshape(4, 3) == 9,
        duplicate_groups=np.array([-1, 0, 0, -1]),
    )
    images = np.zeros((1, 8, 8, 1), "uint8")
    test_set = Dataset(np.arange(1), images, np.zeros((1, 3), "uint8"), quality.class_names)
    held_out = {"test": HeldOutAudit(test_set, None, np.array([0]))}
    page = visit(write(quality, excluded_ids={"9": ""}, held_out=held_out))
    open_section(page, "Conflicting copies 2")
    click_card_button(page, 0, "Accept")
    open_section(page, "Leaks 1")
    expect(page.locator("#cards dd")).to_have_text(["no tags", "sea, tree"])
    click_card_button(page, 0, "Different images")
    assert [",".join(row) for row in read_download_rows(page)[2:]] == [
        "1,sea,0,1,0,train,0",
        "1,sky,1,1,0,train,0",
        "2,sky,1,1,0,train,0",
        "3,sea,0,1,0,train,0",
        "9,,,0,1,train,0",
        "0,,,0,0,test,1",
    ]
    given = np.pad(quality.given, [(0, 1), (0, 0)])
    source = Dataset(np.array([0, 1, 2, 3, 9]), np.zeros((5, 1)), given, quality.class_names)
    reviewed = apply_labels(source, download_labels(page))
    assert reviewed.labels.tolist() == [[1, 0, 1], [0, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert np.flatnonzero(reviewed.confirmed).tolist() == [3, 4, 7, 9]


def test_five_hundred_awkward_tags_stay_text_and_fit_the_page(write, visit):
    names = ("=1+1", '</script><i>"', *(f"{index},{'long' * 20}" for index in range(498)))
    given = np.zeros((1500, 500), "uint8")
    given[:, 0] = given[0, 2:] = 1
    probability = given.astype(float)
    probability[:1200, 1] = 0.9
    page = visit(write(make_tag_quality(given, probability, names)))
    expect(get_toggles(page, 1).locator("bdi")).to_have_text([names[1], names[0]])
    assert_fits_viewports(page)
    page.get_by_label("Search all images").fill("1199")
    expect(get_toggles(page, 0)).to_have_text([f"{names[1]} add", names[0]])
    click_card_button(page, 0, "Accept")
    expect(page.locator("i")).to_have_count(0)
    assert [row for row in read_download_rows(page) if row[3] == "1"] == [
        ("1199", "'=1+1", "1", "1", "0"),
        ("1199", names[1], "1", "1", "0"),
    ]
