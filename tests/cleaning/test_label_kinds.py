"""`clean` on unlabelled images, votes, tags and held-out decisions, with hand-written runs."""

import numpy as np
import pandas as pd
import pytest
import tomli_w
from export_layouts import write_file
from image_files import get_label_names, get_shades, write_images
from label_forms import (
    CLASSES,
    PATHS,
    TAG_FORMS,
    VOTE_FORMS,
    generate_tags,
    generate_votes,
    get_tags,
    get_votes,
    write_form,
)

from keras_lnl.data import load_source, write_table
from keras_lnl.runs.clean import clean
from keras_lnl.runs.run_directory import RunDirectory

pytestmark = pytest.mark.filterwarnings("ignore:Writing")


def write_run(directory, source, suggestions, **options):
    """`suggestions` maps an image's shade to its label or tags."""
    run, train = RunDirectory(directory / "run"), load_source(source, **options).train
    run.write_summary({"class_names": train.class_names})
    run.config.write_text(tomli_w.dumps({"source": str(source), "unlabelled": "auto", **options}))
    given = get_tags(train) if train.multi_label else get_labels(train)
    images = zip(train.ids, given.values(), (given | suggestions).values(), strict=True)
    rows, columns = list(images), ["id", "given", "suggested"]
    if train.multi_label:  # As with many tags, the pairs that are absent are omitted.
        rows = [(i, t in a, t in b, t) for i, a, b in rows for t in {*a, *b} or train.class_names]
        columns.append("tag")
    write_table(run.labels, dict(zip(columns, zip(*rows, strict=True), strict=True)))
    return run


def get_labels(dataset):
    return dict(zip(get_shades(dataset), get_label_names(dataset), strict=True))


@pytest.mark.parametrize("form", VOTE_FORMS)
def test_votes_become_their_consensus(tmp_path, form):
    writer = VOTE_FORMS[form]
    table = write_form(writer, tmp_path / "source", generate_votes(0))
    consensus = {row: CLASSES[(row + (row > 20)) % 4] for row in range(len(PATHS))}
    run = write_run(tmp_path, table, consensus, **writer.options)
    review = f"id,label,confirmed,exclude\n{PATHS[0]},NA,1,0\n{PATHS[1]},,1,1\n"
    write_file(tmp_path / "review.csv", review)
    expected = {row: label for row, label in (consensus | {0: "NA"}).items() if row != 1}
    options = {"annotator_column": writer.options.get("annotator_column")}
    for out in tmp_path / "out", tmp_path / "source/table.csv":
        changes = clean(run.path, out, labels=tmp_path / "review.csv").changes
        cleaned = load_source(out, **options).train
        assert (get_labels(cleaned), cleaned.votes) == (expected, None)
        assert changes[changes.id == PATHS[5]].action.tolist() == ["labelled"]


def test_without_suggestions_unreviewed_votes_stay(tmp_path):
    table = write_form(VOTE_FORMS["long"], tmp_path / "source", generate_votes(0))
    write_file(tmp_path / "review.csv", f"id,label,confirmed\n{PATHS[5]},NA,1\n")
    run = write_run(tmp_path, table, {0: "NA"})
    clean(run.path, tmp_path / "out", labels=tmp_path / "review.csv", suggestions=False)
    expected = get_votes(load_source(table).train) | {5: [("", "NA")]}
    assert get_votes(load_source(tmp_path / "out").train) == expected


@pytest.mark.parametrize("form", TAG_FORMS)
def test_tags_are_corrected_in_their_own_form(tmp_path, form):
    writer, tags = TAG_FORMS[form], generate_tags(0)
    table = write_form(writer, tmp_path / "source", tags)
    suggestions = {0: CLASSES[1:], 1: [], 5: CLASSES[:2], 23: CLASSES}
    run = write_run(tmp_path, table, suggestions, **writer.options)
    rows = [
        f"{PATHS[0]},=1+1,1,1,0",
        f"{PATHS[0]},NA,0,0,0",
        f"{PATHS[2]},猫,1,1,0",
        f"{PATHS[3]},,,1,1",
    ]
    write_file(tmp_path / "review.csv", "\n".join(["id,tag,label,confirmed,exclude", *rows]))
    expected = dict(enumerate(tags)) | suggestions | {0: CLASSES, 2: CLASSES[2:]}
    del expected[3]
    for out in tmp_path / "out", tmp_path / "source/table.csv":
        changes = clean(run.path, out, labels=tmp_path / "review.csv").changes
        assert get_tags(load_source(out, **writer.options).train) == expected
    assert (tmp_path / "out" / table.name).exists() == (form != "label_studio_tags")
    listed = changes[changes.id.isin(PATHS[1:4])][["action", "reason", "old_label", "new_label"]]
    assert listed.to_numpy().tolist() == [
        ["relabelled", "suggestion", "NA", ""],
        ["relabelled", "review", "", "猫"],
        ["removed", "review", "猫", ""],
    ]


def test_a_list_of_indices_stays_one(tmp_path):
    source = write_images(tmp_path / "source", ["a.png", "b.png", "c.png"])
    write_file(source / "classes.txt", "sky\nsea\nsand\n")
    write_file(source / "train.csv", "id,labels\na,0 1\nb,2\nc,1\n")
    clean(write_run(tmp_path, source, {1: ["sand", "sky"]}).path, tmp_path / "out")
    assert (tmp_path / "out/train.csv").read_text() == "id,labels\na,0 1\nb,2 0\nc,1\n"


def test_tags_of_arrays_become_a_table(tmp_path):
    images = np.arange(2, dtype="uint8").reshape(2, 1, 1)
    np.savez(source := tmp_path / "a.npz", x_train=images, y_train=[[1, 1], [0, 1]])
    clean(write_run(tmp_path, source, {1: ["0"]}).path, tmp_path / "out")
    assert get_tags(load_source(tmp_path / "out").train) == {0: ["0", "1"], 1: ["0"]}


def test_unlabelled_images_move_to_their_suggested_class(tmp_path):
    names = ["train/cat/1.png", "train/dog/1.png", "train/1.png", "unlabelled/2.png"]
    source = write_images(tmp_path / "source", names)
    run = write_run(tmp_path, source, {2: "cat", 3: "dog"})
    changes = clean(run.path, tmp_path / "out").changes
    assert sorted(changes.new_path) == ["train/cat/1-2.png", "train/dog/2.png"]
    assert {*changes.action, *changes.old_label} == {"labelled", ""}
    assert clean(run.path, tmp_path / "same", suggestions=False).changes.empty
    assert all((tmp_path / "same" / name).is_file() for name in names)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_unlabelled_images_get_a_row_of_the_table(tmp_path, suffix):
    names = [*PATHS[:4], "unlabelled/9.png"]
    source = write_images(tmp_path / "source", names)
    labels, splits = ["cat", "cat", "dog", None], ["test", "train", "train", "train"]
    frame, table = (
        pd.DataFrame({"path": names[:4], "label": labels, "split": splits}),
        source / f"t{suffix}",
    )
    if suffix == ".parquet":
        frame.to_parquet(table)
    else:
        text = frame.to_csv() if suffix == ".csv" else frame.to_json(orient="records", lines=True)
        table.write_text(text.strip())
    clean(write_run(tmp_path, source, {3: "dog", 4: "cat"}).path, tmp_path / "out")
    assert get_labels(load_source(tmp_path / "out").train) == {
        1: "cat",
        2: "dog",
        3: "dog",
        4: "cat",
    }


@pytest.mark.parametrize("has_table", [False, True])
def test_a_review_of_held_out_images(tmp_path, has_table):
    train = ["train/cat/1.png", "train/cat/2.png", "train/cat/3.png", "train/dog/4.png"]
    test = [f"test/cat/{index}.png" for index in range(4)]
    source = write_images(tmp_path / "source", train + test)
    if has_table:
        write_table(source / "t.csv", {"path": train + test, "label": [*"cccdcccc"]})
    options, (cat, dog) = (
        {"layout": "table"} if has_table else {},
        "cd" if has_table else ("cat", "dog"),
    )
    run = write_run(tmp_path, source, {}, **options)
    write_table(
        run.held_out_labels, {"id": test[:3], "split": ["test"] * 3, "duplicate_of": train[:3]}
    )
    rows = [
        "id,label,confirmed,exclude,split,false_leak",
        f"{train[0]},{cat},0,0,train,0",
        f"{test[0]},{cat},0,0,test,1",
        f"{test[1]},{cat},1,1,test,0",
        f"{test[3]},{dog},1,0,test,0",
    ]
    write_file(tmp_path / "review.csv", "\n".join(rows))
    changes = clean(run.path, tmp_path / "out", labels=tmp_path / "review.csv").changes
    cleaned = load_source(tmp_path / "out", **options)
    assert get_labels(cleaned.train) == {0: cat, 1: cat, 3: dog}
    assert get_labels(cleaned.test) == {4: cat, 6: cat, 7: dog}
    assert changes.split.tolist() == ["train", "test", "test"]
