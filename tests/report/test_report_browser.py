from dataclasses import replace

import numpy as np
import pandas as pd
from click.testing import CliRunner
from keras_lnl_cli.main import main
from page_actions import (
    assert_fits_viewports,
    click_card_button,
    download_labels,
    press_keys,
    read_decisions,
)
from playwright.sync_api import expect
from sklearn.datasets import load_digits

import keras_lnl
from keras_lnl.data import Dataset, apply_labels


def test_review_three_suspects_and_train_from_the_download(write, visit, tmp_path):
    digits = load_digits()
    images, labels = (15 * digits.images[:500, ..., None]).astype("uint8"), digits.target[:500]
    labels[::10] = (labels[::10] + 1) % 10
    source, run = tmp_path / "digits.npz", tmp_path / "run"
    np.savez(source, x_train=images, y_train=labels)
    label_quality = keras_lnl.audit(digits.data[:500], labels).label_quality

    page = visit(write(label_quality, images))
    expect(page.locator(".card")).to_have_count(12)
    rows = [int(text) for text in page.locator(".card .id").all_text_contents()[:3]]
    accepted, rejected, changed = rows
    expected = labels.copy()
    expected[accepted], expected[changed] = (
        label_quality.suggested[accepted],
        (labels[changed] + 5) % 10,
    )
    click_card_button(page, 0, "Accept")
    press_keys(page, "ArrowRight", "r", "c", str(expected[changed]), "Enter")
    page.reload()
    expect(page.locator(".outcome:visible")).to_have_text([str(expected[row]) for row in rows])

    options = ["--labels", download_labels(page), "--method", "ce", "--epochs", 3, "--out", run]
    result = CliRunner().invoke(main, ["fit", str(source), *map(str, options)])
    assert result.exit_code == 0, result.output
    table = pd.read_csv(run / "labels.csv", index_col="id").sort_index()
    assert table["given"].tolist() == expected.tolist()
    assert table["clean_probability"][rows].tolist() == [1, 1, 1]
    assert not table["flagged"][rejected]
    expect(visit(run / "report.html").locator(".figures")).to_contain_text("confirmed earlier3")


def test_a_review_in_the_browser_leaves_the_other_wrong_labels_flagged(write, visit):
    digits = load_digits()
    rng, true_labels = np.random.default_rng(0), digits.target[:400]
    labels = (true_labels + rng.integers(1, 10, 400) * (rng.random(400) < 0.2)) % 10
    source = Dataset(np.arange(400), digits.data[:400], labels, tuple("0123456789"))
    first = keras_lnl.audit(source.images, labels).label_quality

    page = visit(write(first))
    expect(page.locator(".card")).to_have_count(12)
    # Of 40 decisions, 4 keep a wrong label.
    press_keys(page, "a", *["r", *"a" * 9] * 4)
    reviewed = apply_labels(source, download_labels(page))
    assert reviewed.confirmed.sum() == 40
    second = keras_lnl.audit(
        source.images,
        reviewed.labels,
        confirmed=reviewed.confirmed,
        original_labels=reviewed.original_labels,
    ).label_quality
    remaining = (labels != true_labels) & ~reviewed.confirmed
    assert second.flagged[remaining].sum() >= 0.9 * first.flagged[remaining].sum() > 25


def test_a_second_round_keeps_earlier_labels_and_awkward_names(make_label_quality, write, visit):
    names = ("=1+1", "NA", "007", "7", "猫", 'a "b", c', "'=x", "-1", "<script>")
    ids = np.array([f"{name}/two\nlines.png" for name in names], dtype=object)
    source = Dataset(ids, np.zeros((9, 8, 8, 1), "uint8"), np.zeros(9, int), names)
    # An earlier file changed all labels but the first, and confirmed the last.
    given, confirmed = np.arange(9), np.arange(9) == 8
    page = visit(write(make_label_quality(given, [0, 4, *given[2:]], names, ids, confirmed)))
    click_card_button(page, 0, "Accept")
    file = download_labels(page)
    result = apply_labels(source, file)
    assert result.labels.tolist() == [0, 4, 2, 3, 4, 5, 6, 7, 8]
    assert np.flatnonzero(result.confirmed).tolist() == [1, 8]
    assert '"\'=1+1",0,0' in file.read_text(encoding="utf-8")


def test_review_by_mouse(pets, visit):
    page = visit(pets)
    expect(page.locator("h1")).to_have_text("30 of the 40 labels look wrong.")
    for card, button in (0, "Accept"), (1, "Keep"), (2, "Accept"), (2, "Withdraw"), (3, "Change"):
        click_card_button(page, card, button)
    page.get_by_role("button", name="bobcat").click()
    click_card_button(page, 4, "Change")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Next", exact=True).click()
    click_card_button(page, 1, "Accept")
    assert read_decisions(page) == {0: "dog", 1: "cat", 3: "bobcat", 13: "dog"}


def test_review_by_keyboard_runs_across_pages(pets, visit):
    page = visit(pets)
    press_keys(page, "a")
    expect(page.locator(".card").first).to_be_focused()
    expect(page.locator("#progress")).to_have_text("0 of 30 reviewed")
    press_keys(page, "r", "a", "u", "Control+a", "ArrowDown", *["ArrowRight"] * 4, "a", "A")
    expect(page.locator("#range")).to_contain_text("24 of 30")
    press_keys(page, "c", "x", "Enter", "Backspace", *"cat", "ArrowDown", "ArrowDown", "Enter")
    press_keys(page, "c", "Escape", "r")
    assert read_decisions(page) == {0: "cat", 11: "dog", 12: "dog", 13: "bobcat", 14: "cat"}


def test_a_typed_name_beats_longer_names_that_hold_it(make_label_quality, write, visit):
    page = visit(write(make_label_quality([0], [1], names=["bobcat", "cattle", "Cat", "cat"])))
    press_keys(page, "c", "c", *"cat", "Enter")
    assert read_decisions(page) == {0: "cat"}


def test_filters(pets, visit):
    page = visit(pets)
    ids = page.locator(".card .id")
    page.get_by_label("Labelled").select_option(label="bobcat (10)")
    expect(ids).to_have_text([str(row) for row in range(20, 30)])
    click_card_button(page, 1, "Accept")
    page.get_by_label("Show").select_option("reviewed")
    expect(ids).to_have_text(["21"])
    page.get_by_label("Show").select_option("")
    page.get_by_label("Labelled").select_option(label="cat (20)")
    page.get_by_label("Show").select_option("reviewed")
    expect(page.locator("#range")).to_have_text("No image matches these filters.")
    page.locator("#mistakes").get_by_role("link", name="20").click()
    expect(ids).to_have_text([str(row) for row in range(12)])


def test_two_tabs_share_decisions(pets, visit):
    first, second = visit(pets), visit(pets)
    click_card_button(first, 0, "Accept")
    expect(second.locator("#progress")).to_have_text("1 of 30 reviewed")
    click_card_button(second, 1, "Keep")
    assert read_decisions(second) == {0: "dog", 1: "cat"}


def test_another_run_at_the_same_path_starts_afresh(make_label_quality, write, visit):
    label_quality = make_label_quality([0, 0], [1, 1])
    page = visit(write(label_quality))
    click_card_button(page, 0, "Accept")
    write(label_quality, images=np.zeros((2, 8, 8, 1), "uint8"))
    page.reload()
    expect(page.locator("#progress")).to_have_text("0 of 2 reviewed")


def test_a_browser_that_cannot_save_says_so_and_still_downloads(pets, visit):
    page = visit(pets)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    click_card_button(page, 0, "Accept")
    expect(page.get_by_role("alert")).to_contain_text("will not keep your decisions")
    assert read_decisions(page) == {0: "dog"}


def test_markup_in_names_stays_text(make_label_quality, write, visit):
    names = ["<script>", '</script><script>alert(1)</script>"><i>']
    ids = ["<script>/<!--<img src=x onerror=alert(2)>.png", "b.png"]
    page = visit(write(make_label_quality([0, 1], [1, 1], names, ids), source="</title><i>"))
    click_card_button(page, 0, "Change")
    expect(page.locator(".choices button")).to_have_text(names)
    press_keys(page, "ArrowDown", "Enter")
    expect(page.locator(".card").first.locator("dd")).to_have_text(names)
    expect(page.locator(".card .id")).to_have_text(ids)
    expect(page.locator("#mistakes .name")).to_have_text(names)
    expect(page).to_have_title("Labels of </title><i> · keras-lnl")
    expect(page.locator("i")).to_have_count(0)


def test_the_gallery_shows_the_least_certain_labels_when_none_is_flagged(
    make_label_quality, write, visit
):
    page = visit(write(make_label_quality([0, 1], [0, 1], names=["a", "b"]), test_accuracy=0.875))
    expect(page.locator("h1")).to_have_text("None of the 2 labels looks wrong.")
    expect(page.locator(".figures")).to_contain_text("87.5%")
    expect(page.locator(".card .relation")).to_have_text(["or perhaps"] * 2)
    click_card_button(page, 0, "Accept")
    assert read_decisions(page) == {0: "b"}


def test_an_inconclusive_audit_says_so_in_the_headline(make_label_quality, write, visit):
    label_quality = replace(make_label_quality([0, 1], [0, 1]), noise_rate_interval=(0, 0.35))
    page = visit(write(label_quality, warnings=[*label_quality.warnings, "<i>Another."]))
    expect(page.locator("h1")).to_have_text("Inconclusive: 0% to 35% of the 2 labels may be wrong.")
    expect(page.locator("header .warning")).to_have_text([*label_quality.warnings, "<i>Another."])


def test_a_thousand_long_names_fit_a_phone_and_a_laptop(make_label_quality, write, visit):
    names = [f"{c}_{'long' * 20}" for c in range(1000)]
    label_quality = make_label_quality(np.arange(1000), np.arange(1000)[::-1], names, ids=names)
    history = [{"epoch": epoch, "loss": 1 / epoch} for epoch in range(1, 301)]
    page = visit(write(label_quality, history=history, source=names[0]))
    assert_fits_viewports(page)
    drawn = page.locator(".chart img").evaluate_all("all => all.map(img => img.naturalWidth > 0)")
    assert drawn == [True, True]
