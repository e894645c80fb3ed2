"""The whole workflow, for classes, votes and tags: audit, review, download, clean, and train."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from keras_lnl_cli.main import main
from page_actions import (
    assert_listed_ids,
    click_bulk_button,
    click_card_button,
    download_labels,
    open_section,
    press_keys,
)
from PIL import Image, ImageFilter
from playwright.sync_api import expect

CLASS_NAMES = "cat", "dog", "fox"
IMAGES_PER_CLASS, FOREIGN_IMAGES_PER_CLASS = 50, 6
TEST_IMAGES_PER_CLASS, SUB_CLUSTER_SIZE = 10, 20


class PixelBackbone:
    """Replaces the pretrained network, which needs a download, by standardized 4 x 4 pooling."""

    def __init__(self, *args, **kwargs):
        pass

    def embed(self, images):
        pooled = images[:].reshape(-1, 8, 4, 8, 4, 3).mean(axis=(2, 4), dtype="float32")
        pooled = pooled.reshape(len(pooled), -1)
        return (pooled - pooled.mean(axis=1)[:, None]) / (pooled.std(axis=1)[:, None] + 1)

    def refine_predictions(self, images, probabilities, predict):
        return probabilities


@pytest.fixture(autouse=True)
def use_pixel_backbone(monkeypatch):
    monkeypatch.setattr("keras_lnl.runs.frozen.FrozenBackbone", PixelBackbone)
    monkeypatch.setattr("keras_lnl.config.resolution.get_default_image_size", lambda *_: 32)


def write_image(path, pattern, rng, contrast=1.0, gain=1.0, offset=0, blur_radius=0):
    """Writes a noisy 32 x 32 image of `pattern`, which has shape `(8, 8, 3)`."""
    blocks = 128 + contrast * (pattern - 128) + rng.normal(0, 25, (8, 8, 3))
    blocks = blocks.repeat(4, 0).repeat(4, 1)
    pixels = gain * (blocks + rng.normal(0, 10, blocks.shape)) + offset
    image = Image.fromarray(pixels.clip(0, 255).astype("uint8"))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.filter(ImageFilter.GaussianBlur(blur_radius)).save(path)


@pytest.fixture
def scraped_directory(tmp_path):
    """Each class is a noisy pattern. A file's name says which issue it has."""
    rng, root = np.random.default_rng(0), tmp_path / "scraped"
    names = [*CLASS_NAMES, "foreign", "toy"]
    patterns = dict(zip(names, rng.normal(128, 35, (5, 8, 8, 3)), strict=True))

    def write(path, pattern, count=None, **options):
        for suffix in [""] if count is None else range(count):
            write_image(root / f"{path}{suffix}.png", patterns[pattern], rng, **options)

    for name in CLASS_NAMES:
        write(f"train/{name}/{name}", name, IMAGES_PER_CLASS)
        write(f"train/{name}/foreign", "foreign", FOREIGN_IMAGES_PER_CLASS)
        write(f"train/unlabelled/new-{name}", name)
        # If all test images were equally easy, a temperature would explain the wrong labels.
        write(f"test/{name}/{name}", name, TEST_IMAGES_PER_CLASS, contrast=0.4)
    write("train/fox/toy", "toy", SUB_CLUSTER_SIZE)
    write("train/cat/mislabelled", "dog")
    write("train/dog/blank", "dog", gain=0, offset=255)
    write("train/dog/blurry", "dog", blur_radius=3)
    write("train/dog/dark", "dog", gain=0.1)
    write("train/dog/overexposed", "dog", gain=0.5, offset=180)
    write("test/fox/mislabelled", "cat", 3)
    shutil.copy(root / "train/fox/fox0.png", root / "train/cat/copy.png")
    shutil.copy(root / "train/cat/cat1.png", root / "test/cat/leak.png")
    shutil.copy(root / "train/dog/dog1.png", root / "test/dog/dismissed-leak.png")
    return root


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def list_images(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*.png")}


def train_from_scratch(source, run, *options):
    """Returns the run's labels.csv."""
    run_command(
        "fit", source, *options, "--backbone=small", "--method=ce", "--epochs=1", "--out", run
    )
    assert json.loads((run / "summary.json").read_text())["finished"]
    return pd.read_csv(run / "labels.csv", keep_default_na=False)


def test_review_every_kind_of_issue_then_clean_and_train(scraped_directory, visit, tmp_path):
    run, cleaned = tmp_path / "run", tmp_path / "cleaned"
    run_command("audit", scraped_directory, "--out", run)
    source_images = list_images(scraped_directory)

    page = visit(run / "report.html", image_directory=scraped_directory)
    open_section(page, "Conflicting copies")
    assert_listed_ids(page, ["train/cat/copy.png", "train/fox/fox0.png"])
    click_card_button(page, 0, "Accept")
    for section, action in {
        "Blank": "Accept",
        "Blurry": "Exclude",
        "Dark": "Keep",
        "Overexposed": "Exclude",
    }.items():
        open_section(page, section)
        assert_listed_ids(page, [f"train/dog/{section.lower()}.png"])
        click_card_button(page, 0, action)
    open_section(page, "Sub-clusters")
    page.get_by_role("combobox", name="Cluster").select_option(label="fox: 20 images")
    page.get_by_role("button", name="Exclude all").click()
    for section in "Wrong label", "Unlabelled", "Test label", "Out of class":
        open_section(page, section)
        click_bulk_button(page, "Accept")
    page.get_by_role("button", name="Next", exact=True).click()
    click_bulk_button(page, "Accept")
    expect(page.locator(".pager .status")).to_contain_text("Done")
    open_section(page, "Leaks")
    assert_listed_ids(
        page,
        [
            *("test/cat/leak.png", "train/cat/cat1.png"),
            *("test/dog/dismissed-leak.png", "train/dog/dog1.png"),
        ],
    )
    click_card_button(page, 0, "Same image")
    click_card_button(page, 1, "Different images")
    press_keys(page, "/", *"cat49")
    assert_listed_ids(page, ["train/cat/cat49.png"])
    press_keys(page, "Enter", "e")
    original_url = "../scraped/train/cat/cat49.png"
    expect(page.locator("#viewer img")).to_have_attribute("src", original_url)
    press_keys(page, "c", *"fox", "Enter", "Escape")
    review = shutil.copy(download_labels(page), tmp_path / "reviewed-labels.csv")

    run_command("clean", run, "--labels", review, "--no-suggestions", "--out", cleaned)
    expected = {f"{n}/{n}{i}.png" for n in CLASS_NAMES for i in range(IMAGES_PER_CLASS)}
    expected -= {"cat/cat49.png", "cat/cat1.png"}
    expected |= {"fox/cat49.png", "dog/mislabelled.png", "dog/dark.png"}
    expected |= {f"{name}/new-{name}.png" for name in CLASS_NAMES}
    assert list_images(cleaned / "train") == expected
    changed_test_images = list_images(cleaned / "test") ^ list_images(scraped_directory / "test")
    assert changed_test_images == {
        f"{n}/mislabelled{i}.png" for n in ("fox", "cat") for i in range(3)
    }
    assert list_images(scraped_directory) == source_images

    table = train_from_scratch(cleaned, tmp_path / "second-run")
    assert set(table["id"]) == {f"train/{path}" for path in expected}


def test_review_votes_then_audit_with_the_download(visit, tmp_path):
    rng, root = np.random.default_rng(0), tmp_path / "crowd"
    patterns, votes = rng.normal(128, 35, (3, 8, 8, 3)), []
    for row in range(90):
        write_image(root / f"{row}.png", patterns[row % 3], rng)
        # "=careless" calls every fox a dog, and is the only annotator of row 2.
        votes.append((f"{row}.png", CLASS_NAMES[min(row % 3, 1)], "=careless"))
        votes += [(f"{row}.png", CLASS_NAMES[row % 3], name) for name in ("a", "b") if row != 2]
    source = root / "votes.csv"
    pd.DataFrame(votes, columns=["path", "label", "annotator"]).to_csv(source, index=False)
    run_command("audit", source, "--out", tmp_path / "run")

    page = visit(tmp_path / "run/report.html", image_directory=root)
    least_accurate = page.locator("#annotators tbody tr").first
    expect(least_accurate.locator(".name")).to_have_text("=careless")
    expect(least_accurate.locator(".confusions")).to_have_text("fox → dog 30")
    open_section(page, "Wrong label")
    assert_listed_ids(page, ["2.png"])
    click_card_button(page, 0, "Accept")
    review = shutil.copy(download_labels(page), tmp_path / "reviewed-labels.csv")

    second_run = tmp_path / "second-run"
    run_command("audit", source, "--labels", review, "--out", second_run)
    table = pd.read_csv(second_run / "labels.csv", index_col="id")
    assert table.loc["2.png", ["given", "clean_probability"]].tolist() == ["fox", 1]
    # The rows without a decision keep their votes.
    assert pd.read_csv(second_run / "annotators.csv")["label_count"].min() >= 89


def test_review_tags_then_train_from_the_download(visit, tmp_path):
    rng, root = np.random.default_rng(0), tmp_path / "scenes"
    patterns = rng.normal(0, 35, (3, 8, 8, 3))
    paths = pd.Index([f"{row}.png" for row in range(140)], name="path")
    # Each of the seven non-empty sets of tags in turn.
    bits = (np.arange(len(paths))[:, None] % 7 + 1) >> np.arange(3) & 1
    expected = pd.DataFrame(bits, paths, ["sea", "sky", "tree"])
    for path, tags in zip(paths, bits, strict=True):
        write_image(root / path, 128 + patterns[tags == 1].sum(axis=0), rng)
    given, source = expected.copy(), root / "tags.csv"
    missing_paths = paths[expected["sky"] == 1][:8]
    given.loc[missing_paths, "sky"], given.loc["0.png", "tree"] = 0, 1
    given.to_csv(source)
    run_command("audit", source, "--multi-label", "--out", tmp_path / "run")

    page = visit(tmp_path / "run/report.html", image_directory=root)
    open_section(page, f"Missing tag {len(missing_paths)}")
    click_bulk_button(page, "Accept")
    open_section(page, "Spurious tag")
    assert_listed_ids(page, ["0.png"])
    page.get_by_role("checkbox", name="tree").uncheck()
    press_keys(page, "/", *"133.png")
    assert_listed_ids(page, ["133.png"])
    press_keys(page, "Enter", "c", *"tree", "Enter", "/", *"134.png")
    assert_listed_ids(page, ["134.png"])
    click_card_button(page, 0, "Exclude")
    review = shutil.copy(download_labels(page), tmp_path / "reviewed-labels.csv")

    expected.loc["133.png", "tree"] = 1
    expected = expected.drop("134.png")
    options = "--multi-label", "--labels", review
    table = train_from_scratch(source, tmp_path / "second-run", *options)
    trained_on = table.pivot_table("given", "id", "tag")
    assert trained_on.to_dict("index") == expected.to_dict("index")
    second_page = visit(tmp_path / "second-run/report.html", image_directory=root)
    expect(second_page.locator(".figures")).to_contain_text("excluded earlier1")
    cleaned = root / "cleaned.csv"
    run_command("clean", tmp_path / "run", "--labels", review, "--no-suggestions", "--out", cleaned)
    assert pd.read_csv(cleaned, index_col="path").equals(expected)
