import numpy as np
import pytest

from keras_lnl.auditing.tags.tag_quality import TagQuality


def make_quality(given, present_probability, **fields):
    given = np.array(given, np.uint8)
    rates = np.zeros(given.shape[1])
    return TagQuality(
        np.array([f"{row}.jpg" for row in range(len(given))], object),
        tuple(f"tag{index}" for index in range(given.shape[1])),
        given,
        np.array(present_probability, np.float32),
        rates,
        rates,
        (0.0, 1.0),
        **fields,
    )


def test_table_lists_each_entry_most_suspect_first():
    quality = make_quality(
        [[1, 0], [1, 0]],
        [[0.9, 0.75], [0.125, 0.0]],
        duplicate_groups=np.array([-1, 3]),
        quality_issues=np.array(["blank", ""]),
    )
    table = quality.label_issues()
    assert table[["id", "tag", "given", "suggested", "issue", "exclude"]].to_numpy().tolist() == [
        ["1.jpg", "tag0", 1, 0, "spurious_tag", False],
        ["0.jpg", "tag1", 0, 1, "missing_tag", True],
        ["0.jpg", "tag0", 1, 1, "", True],
        ["1.jpg", "tag1", 0, 0, "", False],
    ]
    assert table["duplicate_group"].isna().tolist() == [False, True, True, False]
    assert quality.suggested.tolist() == [[1, 1], [0, 0]]
    assert quality.ranking.tolist() == [1, 0]
    assert quality.estimated_noise_rate == pytest.approx((0.1 + 0.75 + 0.875) / 4)


def test_table_of_many_tags_omits_certain_absences_but_no_image():
    given, probability = np.zeros((2, 50)), np.zeros((2, 50))
    given[0, 3], probability[0, [3, 7]], probability[1, 9] = 1, [1, 0.2], 0.001
    confirmed = np.zeros((2, 50), bool)
    confirmed[0, 11] = True
    rows, tags = make_quality(given, probability, confirmed=confirmed).list_entries()
    assert set(zip(rows, tags, strict=True)) == {(0, 3), (0, 7), (0, 11), (1, 9)}
