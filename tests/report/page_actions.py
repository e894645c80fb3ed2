"""What a reviewer does on the page."""

import csv

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def get_card_button(page, card_index, name):
    return page.locator("#cards .card").nth(card_index).get_by_role("button", name=name)


def click_card_button(page, card_index, name):
    get_card_button(page, card_index, name).click()


def click_bulk_button(page, name):
    page.locator("#bulk-actions").get_by_role("button", name=name).click()


def open_section(page, name):
    page.get_by_role("radio", name=name).check()


def assert_listed_ids(page, ids):
    expect(page.locator("#cards .id")).to_have_text([str(id_) for id_ in ids])


def download_labels(page):
    with page.expect_download() as event:
        page.get_by_role("button", name="Download labels").click()
    return event.value.path()


def read_download(page):
    with download_labels(page).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_decisions(page):
    """The label of each confirmed row by row index, or None if the row is excluded."""
    return {
        index: None if row["exclude"] == "1" else row["label"]
        for index, row in enumerate(read_download(page))
        if row["confirmed"] == "1"
    }


def read_download_rows(page):
    return [tuple(row.values()) for row in read_download(page)]


def assert_fits_viewports(page):
    for width in 360, 768, 1280:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
