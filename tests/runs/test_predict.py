import csv
import io
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from keras_lnl_cli.predict import predict as command
from PIL import Image

from keras_lnl.data import from_text, read_image
from keras_lnl.errors import InputError
from keras_lnl.export.serving_model import build_serving_model
from keras_lnl.runs import predict as predicting
from keras_lnl.runs.predict import predict, write_predictions
from keras_lnl.runs.run_directory import RunDirectory


def test_the_command_predicts_a_directory_in_batches(run, photos, class_names, monkeypatch):
    monkeypatch.setattr(predicting, "_MAX_BATCH_SIZE", 5)
    result = CliRunner().invoke(command, [str(run.path), str(photos)], catch_exceptions=False)
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert header == ["id", "label", "confidence"]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    expected = [(f"{name}/{index}.png", name) for name in class_names for index in range(4)]
    assert [(from_text(id), from_text(label)) for id, label, _ in rows] == expected


@pytest.mark.parametrize("size", [(16, 16), (12, 20)])
def test_top_k_ranks_the_whole_models_probabilities(classifier, class_names, photos, size):
    run = RunDirectory(photos.parent / "run")
    model = build_serving_model(classifier, image_size=size, class_names=class_names)
    run.write_model(model, class_names)
    run.write_summary({"class_names": class_names})
    file = photos / "NA" / "1.png"
    expected = model.predict_on_batch(read_image(file)[None])[0]
    table = predict(run.path, file, top_k=10)
    assert list(table.label) == [class_names[index] for index in np.argsort(-expected)]
    np.testing.assert_allclose(np.log(table.confidence), np.log(np.sort(expected)[::-1]), atol=0.05)


def test_bad_files_are_listed_together_after_the_good_ones(run, photos):
    (photos / "NA" / "0.png").write_bytes(b"")
    (photos / "猫" / "2.png").write_text("not a picture")
    out = io.StringIO()
    with pytest.raises(InputError, match=r"(?s)0\.png.*2\.png.*--skip-unreadable"):
        write_predictions(out, run.path, photos)
    assert len(out.getvalue().splitlines()) == 1 + 10

    table = predict(run.path, photos, skip_unreadable=True)
    assert list(table.label) == [id.partition("/")[0] for id in table.id]
    assert len(table) == 10
    with pytest.raises(InputError, match="no readable image"):
        predict(run.path, photos / "NA" / "0.png", skip_unreadable=True)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_control_characters_are_escaped_only_for_a_terminal(run, photos, is_terminal):
    path = shutil.copy(photos / "NA" / "0.png", photos / "\x1b[2J.png")
    out = io.StringIO()
    out.isatty = lambda: is_terminal
    write_predictions(out, run.path, path)
    assert ("\\x1b[2J.png" if is_terminal else "\x1b[2J.png") in out.getvalue()


def test_a_model_that_keras_lnl_did_not_write_is_rejected(run, classifier, photos):
    copy = RunDirectory(shutil.copytree(run.path, photos.parent / "copy"))
    classifier.save(copy.model)
    with pytest.raises(InputError, match="not written by keras-lnl"):
        predict(copy.path, photos)


def test_labels_below_min_confidence_are_empty(run, photos):
    table = predict(run.path, photos, top_k=2)
    arguments = [str(run.path), str(photos), "--top-k", "2", "--min-confidence", "0.5"]
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    labels = [from_text(row["label"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert labels[::2] == list(table.label[::2])
    assert labels[1::2] == [""] * 12
    with pytest.raises(InputError, match="min_confidence must be from 0 to 1"):
        predict(run.path, photos, min_confidence=70)


def test_a_multi_label_run_has_a_row_for_each_predicted_tag(tag_run, tmp_path):
    for name, colour in {"black": (0, 0, 90), "yellow": (200, 255, 0)}.items():
        Image.new("RGB", (20, 30), colour).save(tmp_path / f"{name}.png")

    def predict_rows(**options):
        return predict(tag_run.path, tmp_path, **options)[["id", "label"]].to_numpy().tolist()

    yellow = [["yellow.png", "NA"], ["yellow.png", "=1+1"]]
    assert predict_rows() == [["black.png", ""], *yellow]
    assert predict_rows(min_confidence=0.2) == [["black.png", "猫"], *yellow]
    assert predict_rows(min_confidence=0.95) == [["black.png", ""], yellow[0]]
    assert predict_rows(top_k=1) == [["black.png", "猫"], yellow[0]]
