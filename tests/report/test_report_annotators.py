"""The votes on the cards, and the section on annotators."""

from dataclasses import replace

import numpy as np
import pytest
from page_actions import (
    assert_fits_viewports,
    assert_listed_ids,
    open_section,
    press_keys,
    read_decisions,
)
from playwright.sync_api import expect
from scipy.sparse import csr_array

from keras_lnl.auditing.annotator_quality import AnnotatorQuality
from keras_lnl.data.votes import ANONYMOUS, Votes

MARKUP = '</script><i>"' + "long" * 30
ANNOTATOR_COUNT = 5000


@pytest.fixture
def crowd(make_label_quality, write):
    """Annotator 0 calls rows 0 and 4999 cats. Row r also has annotator r's vote for dog."""
    names = (MARKUP, *(f"worker {index}" for index in range(1, ANNOTATOR_COUNT)))
    entries = [(0, 0, 0), (0, 0, 1), (0, 1, 2), *((r, 1, r) for r in range(1, 5000)), (4999, 0, 0)]
    rows, labels, annotators = np.array(entries).T
    votes = Votes(rows, labels, annotators, np.ones_like(rows), names)
    confusions = csr_array(([1.9, 0.2], ([0, 0], [3, 5])), shape=(ANNOTATOR_COUNT, 9))
    accuracy = np.r_[0.05, np.linspace(0.5, 1, ANNOTATOR_COUNT - 1)]
    label_quality = replace(
        make_label_quality([0] + [1] * 4999, [1] * 5000),
        votes=votes,
        annotator_quality=AnnotatorQuality(names, np.bincount(annotators), accuracy, confusions),
        suggested_probability=np.full(5000, 0.8),
        vote_priority=np.bincount([70, 90, 90], minlength=5000) / 10,
    )
    return write(label_quality)


def test_cards_show_votes_and_consensus_and_which_images_need_a_vote(crowd, visit):
    page = visit(crowd)
    card = page.locator("#cards .card").first
    expect(card.locator(".votes li")).to_have_text(["cat (2)", "dog (1)"], use_inner_text=True)
    expect(card.locator(".evidence")).to_have_text("80% chance of dog")
    press_keys(page, "e", "e")
    expect(page.locator("#viewer .voters")).to_have_text([f"{MARKUP}, worker 1", "worker 2"])
    press_keys(page, "Escape")
    open_section(page, "Needs a vote")
    assert_listed_ids(page, [90, 70])


def test_five_thousand_annotators_are_ranked_and_searchable(crowd, visit):
    page = visit(crowd)
    rows = page.locator("#annotators tbody tr")
    expect(rows).to_have_count(15)
    expect(rows.first.locator("td")).to_have_text([MARKUP, "2", "5.0%", "2", "dog → cat 2"])
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#annotator-range")).to_have_text("60 of 5,000")
    # Row 4999 is in no section, so its votes come from the packed table.
    rows.first.get_by_role("link").click()
    assert_listed_ids(page, [0, 4999])
    expect(page.locator("#cards .badges")).to_have_text(["voted cat"] * 2)
    expect(page.locator("i")).to_have_count(0)
    assert_fits_viewports(page)
    # The name has review keys in it.
    page.get_by_label("Find an annotator").press_sequentially("worker 499")
    names = [f"worker {index}" for index in (499, *range(4990, 5000))]
    expect(rows.locator(".name")).to_have_text(names)
    assert read_decisions(page) == {}


def test_vote_counts_are_shown_without_a_section_on_annotators(make_label_quality, write, visit):
    votes = Votes(np.array([0, 0]), np.array([0, 2]), np.full(2, ANONYMOUS), np.array([3, 1200]))
    page = visit(write(replace(make_label_quality([2], [2]), votes=votes)))
    expect(page.locator(".votes li")).to_have_text(["bobcat (1,200)", "cat (3)"])
    expect(page.locator("#annotators")).to_have_count(0)
