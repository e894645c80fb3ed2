import base64
import io
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from PIL import Image

from keras_lnl.data.dataset import UNLABELLED
from keras_lnl.report.charts import draw_chart
from keras_lnl.report.class_statistics import (
    ClassStatistics,
    Mistake,
    compute_class_statistics,
    find_common_mistakes,
    select_matrix_classes,
)
from keras_lnl.report.class_task import MAX_IMAGES_PER_CLUSTER, ClassTask
from keras_lnl.report.original_files import OriginalFiles
from keras_lnl.report.sections import MAX_SUSPECTS, choose_rows
from keras_lnl.report.task import MAX_COPIES_PER_GROUP
from keras_lnl.report.thumbnails import make_thumbnails
from keras_lnl.report.training_charts import draw_curves
from keras_lnl.utils.formatting import format_duration, format_percent


def decode(url):
    return base64.b64decode(url.partition(",")[2])


def choose_suspects(label_quality, **options):
    task = ClassTask(label_quality)
    return choose_rows(task.sections, task.ranking, **options).tolist()


def test_a_frequent_issue_does_not_use_up_the_limit(make_label_quality):
    label_quality = replace(
        make_label_quality([0] * 100, [1] * 90 + [0] * 10),
        quality_issues=np.array([""] * 98 + ["dark", "blank"]),
    )
    assert choose_suspects(label_quality, limit=5) == [0, 1, 2, 98, 99]


def test_a_large_group_is_truncated_and_still_shows_its_conflict(make_label_quality):
    labels = [0] * 30 + [0] * 99 + [1] + [2, 2]
    label_quality = replace(
        make_label_quality(labels, [1] * 30 + labels[30:]),
        duplicate_groups=np.array([-1] * 30 + [0] * 100 + [1, 1]),
    )
    copies = choose_suspects(label_quality)[30:]
    assert len(copies) == MAX_COPIES_PER_GROUP
    assert max(copies) == 129


def test_the_least_probable_suggestions_have_priority_among_unlabelled_rows(make_label_quality):
    label_quality = replace(
        make_label_quality([0] + [UNLABELLED] * 5, [0, 1, 1, 1, 2, 2]),
        suggested_probability=np.array([1, 0.9, 0.5, 0.6, 0.99, 0.98]),
    )
    assert choose_suspects(label_quality, limit=2) == [2, 5]


def test_a_large_cluster_is_sampled(make_label_quality):
    label_quality = replace(
        make_label_quality([0] * 503, [0] * 503), sub_clusters=np.repeat([0, 1], [500, 3])
    )
    sample = ClassTask(label_quality).sections["sub_cluster"].candidates
    assert len(sample) == MAX_IMAGES_PER_CLUSTER + 3
    assert np.ptp(sample[sample < 500]) > 250


def test_unlabelled_rows_count_in_no_class_until_corrected(make_label_quality):
    label_quality = make_label_quality([0, 1, UNLABELLED], [0, 1, 1], names="ab")
    assert compute_class_statistics(label_quality) == [
        ClassStatistics(index=0, images=1, flagged=0, arriving=0, wrong_fraction=0),
        ClassStatistics(index=1, images=1, flagged=0, arriving=1, wrong_fraction=0),
    ]


def test_confirmed_rows_have_no_issue(make_label_quality):
    label_quality = replace(
        make_label_quality([0, 1], [0, 1], confirmed=np.array([True, True])),
        duplicate_groups=np.array([0, 0]),
        quality_issues=np.array(["dark", ""]),
    )
    assert choose_suspects(label_quality) == []


def test_an_out_of_class_image_is_no_mistake_between_classes(make_label_quality):
    label_quality = replace(
        make_label_quality([0, 0], [1, 1]), out_of_class_probability=np.array([0.9, 0])
    )
    assert find_common_mistakes(label_quality) == [Mistake(0, 1, images=1)]
    assert sum(each.arriving for each in compute_class_statistics(label_quality)) == 1


def test_original_urls_are_relative_and_never_spell_an_absolute_path(tmp_path):
    ids = np.array(["cat/a #1.png", "b", "caf\udce9.png", "d.png", "e"], dtype=object)
    photos = tmp_path / "photos"
    paths = [photos / ids[0], photos / "b.jpg", photos / ids[2], "/other-root/d.png", None]
    files = OriginalFiles(paths.__getitem__, ids, tmp_path / "run")
    assert [files.get_url(row) for row in range(5)] == [
        "../photos/cat/a%20%231.png",
        "../photos/b.jpg",
        "../photos/caf%E9.png",
        None,
        None,
    ]
    table = files.build_table()
    assert table["directories"] == ["../photos/", None, None]
    assert table["directoryIndices"] == [0, 0, 0, 1, 2]
    assert table["names"] == {1: "b.jpg", 2: "caf%E9.png"}


def test_a_noisy_class_does_not_crowd_out_the_others(make_label_quality):
    label_quality = make_label_quality([0, 0, 0, 0, 1, 1, 1, 2], [1, 1, 1, 1, 0, 1, 0, 0])
    assert choose_suspects(label_quality, limit=4) == [0, 1, 4, 7]
    assert choose_suspects(label_quality) == [0, 1, 2, 3, 4, 6, 7, 5]


def test_few_flags_are_followed_by_the_least_certain_unconfirmed_rows(make_label_quality):
    label_quality = replace(
        make_label_quality([0] * 200, [0] * 200, confirmed=np.arange(200) == 1),
        clean_probability=np.linspace(0.99, 1, 200),
        noise_rate_interval=(0, 0.02),
    )
    assert choose_suspects(label_quality) == [0, *range(2, 25)]
    assert len(choose_suspects(replace(label_quality, noise_rate_interval=(0, 0.4)))) == 120


def test_suspects_are_ranked_by_probability_then_by_loss(make_label_quality):
    label_quality = replace(
        make_label_quality([0, 0, 0], [1, 1, 1]),
        clean_probability=np.array([0.2, 0, 0]),
        losses=np.array([9.0, 1, 2]),
    )
    assert choose_suspects(label_quality) == [2, 1, 0]


def test_figures_by_class(make_label_quality):
    label_quality = replace(
        make_label_quality([0, 0, 0, 0, 1, 1], [1, 1, 0, 0, 2, 1]),
        clean_probability=np.array([0, 0, 1, 1, 0, 0.5]),
    )
    assert compute_class_statistics(label_quality) == [
        ClassStatistics(index=1, images=2, flagged=1, arriving=2, wrong_fraction=0.75),
        ClassStatistics(index=0, images=4, flagged=2, arriving=0, wrong_fraction=0.5),
        ClassStatistics(index=2, images=0, flagged=0, arriving=1, wrong_fraction=0),
    ]
    assert find_common_mistakes(label_quality) == [Mistake(0, 1, images=2), Mistake(1, 2, images=1)]


def test_a_cut_down_matrix_keeps_both_sides_of_a_mistake(make_label_quality):
    label_quality = make_label_quality([700, 3], [999, 3], names=[str(c) for c in range(1000)])
    shown = select_matrix_classes(
        compute_class_statistics(label_quality), find_common_mistakes(label_quality)
    )
    assert len(shown) == 10
    assert {700, 999} <= set(shown)


@pytest.mark.parametrize("channels", [1, 3])
def test_tiny_images_are_shown_exactly_and_for_the_right_row(channels):
    images = np.random.default_rng(0).integers(256, size=(250, 8, 8, channels), dtype="uint8")
    urls = make_thumbnails(images, np.arange(249, 0, -2))
    assert len(urls) == 125
    for row, url in urls.items():
        assert (np.asarray(Image.open(io.BytesIO(decode(url)))) == images[row]).all()


def test_photos_shrink_and_keep_their_shape():
    urls = make_thumbnails(np.zeros((1, 128, 256, 3), "uint8"), np.array([0]))
    assert Image.open(io.BytesIO(decode(urls[0]))).size == (160, 80)


def test_curves_show_only_what_was_recorded():
    history = [
        {"epoch": 1, "phase": "warmup", "loss": np.inf, "split_auc": np.nan, "val_accuracy": None},
        {"epoch": 2, "phase": "train", "loss": 1.0, "prior_loss": 0.1, "test_accuracy": 0.5},
    ]
    legends = {chart.title: [label for label, _ in chart.legend] for chart in draw_curves(history)}
    assert legends == {
        "Accuracy": ["test", "change of phase"],
        "Loss": ["loss", "prior loss", "change of phase"],
    }
    assert [chart.title for chart in draw_curves(history[1:])] == list(legends)
    assert draw_curves([]) == []
    [chart] = draw_curves([{"epoch": 1, "val_mean_average_precision": 0.9}])
    assert chart.title == "Mean average precision"


@pytest.mark.filterwarnings("error")
def test_chart_text_stays_text_whatever_the_users_settings():
    with matplotlib.rc_context({"text.usetex": True}):
        chart = draw_chart("Prices", lambda axes: axes.set_xlabel(r"$5 \or $6 <b> 猫"))
        assert matplotlib.rcParams["text.usetex"]
    assert r">$5 \or $6 &lt;b&gt; 猫</text>" in decode(chart.url).decode()


def test_figures_read_naturally():
    assert [format_percent(x) for x in (0, 0.0001, 0.4567)] == ["0.0%", "<0.1%", "45.7%"]
    assert [format_duration(x) for x in (3.21, 75, 200, 7199)] == [
        "3.2 s",
        "75 s",
        "3 min",
        "2 h 0 min",
    ]


def test_a_million_rows_make_a_small_page_from_few_images(make_label_quality, write):
    class CountingImages:
        shape, rows_read = (1_000_000, 8, 8, 1), 0

        def __getitem__(self, rows):
            self.rows_read += len(rows)
            return np.zeros((len(rows), 8, 8, 1), "uint8")

    given = np.random.default_rng(0).integers(3, size=1_000_000)
    suggested = np.where(np.arange(len(given)) < 400_000, (given + 1) % 3, given)
    images = CountingImages()
    page = write(make_label_quality(given, suggested), images).read_text(encoding="utf-8")
    assert images.rows_read == MAX_SUSPECTS
    assert len(page) < 1_000_000
    assert "Another 399,000 flagged images" in page


def test_the_report_does_not_import_keras():
    code = "import sys, keras_lnl.report; sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_page_warns_of_an_unfinished_run(make_label_quality, write):
    label_quality = make_label_quality([0, 1], [0, 1])
    assert "provisional" in write(label_quality, finished=False).read_text(encoding="utf-8")
    assert "provisional" not in write(label_quality, finished=True).read_text(encoding="utf-8")


def test_the_page_names_the_source_without_its_full_path(make_label_quality, write, tmp_path):
    path = write(make_label_quality([0], [0]), source=str(tmp_path / "photos"))
    assert "<title>Labels of photos ·" in path.read_text(encoding="utf-8")
