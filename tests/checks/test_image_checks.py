import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.datasets import load_digits

from keras_lnl.checks.classes import find_indistinct_pairs
from keras_lnl.checks.held_out_labels import audit_held_out_labels
from keras_lnl.checks.image_issues import check_images
from keras_lnl.data import Dataset

pytestmark = pytest.mark.filterwarnings("error")


def make_textures(count, seed=0):
    """Distinct 48 x 48 images with detail at every scale, as photographs have."""
    noise = np.random.default_rng(seed).normal(size=(3, count, 48, 48, 3))
    values = sum(s * gaussian_filter(noise[i], s, axes=(1, 2)) for i, s in enumerate([0.6, 2, 5]))
    return np.clip(110 + 45 * values / values.std(), 0, 255).astype(np.uint8)


def make_dataset(images, labels=None):
    labels = np.arange(len(images)) % 2 if labels is None else np.array(labels)
    return Dataset(np.arange(len(images)), images, labels, tuple("abcde"[: labels.max() + 1]))


def test_edited_copies_are_grouped_and_conflicts_and_leaks_are_found():
    train, test = make_textures(60), make_textures(10, seed=1)
    train[50] = train[0]
    train[52] = ImageOps.mirror(Image.fromarray(train[2])).rotate(6, Image.Resampling.BILINEAR)
    train[55] = Image.fromarray(train[4]).resize((48, 48), box=(2, 1, 46, 47))
    test[3], test[4] = 0.8 * train[7], train[0]
    with pytest.warns(UserWarning, match="2 of 10 test images have a duplicate"):
        issues = check_images({"train": make_dataset(train), "test": make_dataset(test)}, None)
    groups = {row: g for row, g in enumerate(issues["train"].duplicate_groups) if g >= 0}
    assert groups == {0: 0, 50: 0, 2: 1, 52: 1, 4: 2, 55: 2}
    assert np.flatnonzero(issues["train"].conflicts).tolist() == [4, 55]
    assert issues["test"].training_copies.tolist() == [-1, -1, -1, 7, 0, -1, -1, -1, -1, -1]
    assert issues["test"].duplicate_groups[4] == 0


def test_near_copies_need_close_embeddings_too():
    images, embeddings = make_textures(60), np.random.default_rng(0).normal(size=(60, 8))
    images[2], images[3] = images[0] + 1.0 * (images[0] < 99), 0.9 * images[1]
    embeddings[2], embeddings[3] = embeddings[0] + 0.01, -embeddings[1]
    issues = check_images({"train": make_dataset(images, np.arange(60) % 5)}, embeddings)
    assert np.flatnonzero(issues["train"].duplicate_groups >= 0).tolist() == [0, 2]


def test_many_near_copies_of_one_image_are_one_group():
    images = make_textures(80)
    noise = np.random.default_rng(0).integers(-3, 4, images[:25].shape)
    images[:25] = np.clip(images[0] + noise, 0, 255)
    groups = check_images({"train": make_dataset(images)}, None)["train"].duplicate_groups
    assert groups.tolist() == [0] * 25 + [-1] * 55


def test_digits_have_no_issues():
    digits = (15 * load_digits().images[..., None]).astype(np.uint8)
    issues = check_images({"train": make_dataset(digits)}, None)["train"]
    assert (issues.duplicate_groups == -1).all()
    assert not issues.quality_issues.any()


def test_quality_issues_are_named_unless_they_are_typical_of_a_class():
    images, labels = make_textures(40), [0] * 32 + [1] * 8
    images[0], images[1] = (200, 30, 30), 0.15 * images[1]
    images[2] = ImageEnhance.Brightness(Image.fromarray(images[2])).enhance(3)
    images[3] = Image.fromarray(images[3]).filter(ImageFilter.GaussianBlur(2))
    images[4, :32] = 255  # A white background.
    images[32:] = 0.15 * images[32:]
    issues = check_images({"train": make_dataset(images, labels)}, None)["train"].quality_issues
    assert issues.tolist() == ["blank", "dark", "overexposed", "blurry"] + [""] * 36


def test_a_small_class_is_named():
    data = make_dataset(make_textures(108), [0] * 50 + [1] * 50 + [2] * 8)
    with pytest.warns(UserWarning, match="far fewer distinct images.*'c'"):
        check_images({"train": data}, None)


def test_two_names_of_one_class_are_found_and_label_noise_is_not():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 5, 500)
    embeddings = 3 * rng.normal(size=(4, 16))[np.minimum(labels, 3)] + rng.normal(size=(500, 16))
    assert find_indistinct_pairs(embeddings, labels) == [(3, 4)]
    assert find_indistinct_pairs(embeddings, rng.permutation(labels)) == []


@pytest.mark.parametrize(("separation", "wrong_count"), [(6, 60), (6, 0), (1, 0), (0, 0)])
def test_held_out_labels_are_flagged_only_on_evidence(separation, wrong_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 5, 300)
    overconfident = softmax(3 * (separation * np.eye(5)[labels] + rng.normal(size=(300, 5))), 1)
    given = (labels + (np.arange(300) < wrong_count) * rng.integers(1, 5, 300)) % 5
    quality = audit_held_out_labels(make_dataset(labels, given), overconfident)
    assert (quality.flagged != (given != labels)).sum() <= 3
    assert (quality.suggested != labels).sum() <= 3


@pytest.mark.parametrize("multi_label", [False, True])
def test_copies_conflict_only_if_both_have_labels_that_differ(multi_label):
    images, labels = make_textures(60), np.arange(60) % 2
    images[[50, 53, 54]] = images[[0, 2, 4]]
    if multi_label:
        labels = np.eye(2, dtype=np.uint8)[labels]
    else:
        labels[50] = -1
    data = Dataset(np.arange(60), images, labels, ("a", "b"))
    issues = check_images({"train": data}, None)["train"]
    assert np.flatnonzero(issues.duplicate_groups >= 0).tolist() == [0, 2, 4, 50, 53, 54]
    assert np.flatnonzero(issues.conflicts).tolist() == [2, 53]
