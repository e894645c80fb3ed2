import json
import os
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from keras_lnl_cli.evaluate import evaluate as command
from keras_lnl_cli.evaluation_text import format_evaluation
from sklearn import metrics

from keras_lnl.runs.evaluate import Evaluation, TagEvaluation, evaluate
from keras_lnl.runs.run_directory import RunDirectory


def make_random_evaluation(classes, images):
    rng = np.random.default_rng(0)
    scores = rng.random((images, classes))
    names = tuple(f"class {index}" for index in range(classes))
    return Evaluation(names, rng.integers(0, classes, images), np.argsort(-scores)[:, :5]), scores


def test_metrics_match_scikit_learn_on_the_probabilities():
    evaluation, scores = make_random_evaluation(8, 300)
    pair = evaluation.labels, scores.argmax(axis=1)
    scores_by_class = evaluation.per_class().drop(columns="class").to_numpy().T
    np.testing.assert_allclose(
        scores_by_class, metrics.precision_recall_fscore_support(*pair, average=None)
    )
    np.testing.assert_array_equal(evaluation.confusion_matrix(), metrics.confusion_matrix(*pair))
    assert evaluation.accuracy == metrics.accuracy_score(*pair)
    assert evaluation.top5_accuracy == metrics.top_k_accuracy_score(pair[0], scores, k=5)


def test_text_for_a_few_classes():
    evaluation = Evaluation(("daisy", "猫", "a\tb"), np.array([0, 0, 1]), np.array([[0], [1], [1]]))
    assert format_evaluation(evaluation).splitlines() == [
        "Accuracy 66.67% on 3 images",
        "",
        "Per class",
        "class  precision  recall     f1  count",
        "daisy      1.000   0.500  0.667      2",
        "猫         0.500   1.000  0.667      1",
        "a\\tb           -       -      -      0",
        "",
        "Confusion matrix (rows: label, columns: prediction)",
        "         A  B  C",
        "A daisy  1  1  0",
        "B 猫     0  1  0",
        "C a\\tb   0  0  0",
    ]


def test_text_for_a_thousand_classes_fits_a_terminal():
    lines = format_evaluation(make_random_evaluation(1000, 2000)[0]).splitlines()
    assert len(lines) < 50
    assert max(map(len, lines)) <= 80


def test_the_command_matches_a_tables_classes_by_name(run, photos):
    table = photos.parent / "table.csv"
    table.write_text("where,what\n猫/0.png,猫\n猫/1.png,NA\nNA/2.png,NA\nNA/3.png,NA\n", "utf-8")
    options = ["--data-dir", str(photos), "--path-column", "where", "--label-column", "what"]
    arguments = [str(run.path), str(table), *options, "--json"]
    result = json.loads(CliRunner().invoke(command, arguments, catch_exceptions=False).stdout)
    assert result["accuracy"] == 0.75
    assert result["confusion_matrix"] == [[0, 0, 0], [0, 2, 1], [0, 0, 1]]
    assert result["per_class"][0]["recall"] is None


def test_arrays_of_another_size_are_scored_on_their_test_split(run, tmp_path):
    images = np.eye(3, dtype=np.uint8)[:, None, None] * np.full((30, 40, 1), 255, np.uint8)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=[1, 2, 0], x_test=images, y_test=[0, 1, 2])
    assert evaluate(run.path, tmp_path / "a.npz").accuracy == 1


def test_a_class_directory_whose_name_is_not_utf8(run, photos, class_names):
    name = os.fsdecode(b"ros\xe9")
    (photos / "NA").rename(photos / name)
    copy = RunDirectory(shutil.copytree(run.path, photos.parent / "copy"))
    copy.write_summary({"class_names": [class_names[0], name, class_names[2]]})
    text, document = (
        CliRunner().invoke(command, [str(copy.path), str(photos), *flags], catch_exceptions=False)
        for flags in ([], ["--json"])
    )
    assert "ros\\udce9" in text.stdout
    row = json.loads(document.stdout)["per_class"][1]
    assert (row["class"], row["recall"]) == (name, 1)


def test_tag_metrics_match_worked_values():
    labels = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0]], np.uint8)
    probabilities = np.array([[0.9, 0.1, 0.0], [0.6, 0.8, 0.0], [0.4, 0.7, 0.0]])
    evaluation = TagEvaluation(("sea", "sky", "unseen"), labels, probabilities)
    # The hits of "sea" are at ranks 1 and 3. A tag that no image has is not in the mean.
    assert evaluation.mean_average_precision == pytest.approx((5 / 6 + 1) / 2)
    assert [row["f1"] for row in evaluation.to_dict()["per_class"]] == [0.5, 1.0, None]
    assert "Mean average precision 91.67% on 3 images" in format_evaluation(evaluation)
