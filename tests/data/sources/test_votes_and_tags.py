"""Sources with several labels for an image: annotators' votes, or tags."""

from dataclasses import replace

import numpy as np
import pytest
from export_layouts import write_file
from image_files import get_label_names, write_images
from label_forms import (
    TAG_FORMS,
    VOTE_FORMS,
    generate_tags,
    generate_votes,
    get_tags,
    get_votes,
    write_form,
)

from keras_lnl import InputError
from keras_lnl.data import apply_labels, load_evaluation_set, load_source


def load_rows(root, text, **options):
    """In `text`, "/" ends a line, and the images are a, b, c and d."""
    write_images(root, [f"{name}.png" for name in "abcd"])
    write_file(root / "t.csv", text.replace("/", "\n"))
    return load_source(root / "t.csv", **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", VOTE_FORMS)
def test_votes_round_trip(tmp_path, form, seed):
    votes, writer = generate_votes(seed), VOTE_FORMS[form]
    expected = {
        row: sorted(("" if writer.is_anonymous else who, label) for who, label in each.items())
        for row, each in enumerate(votes)
    }
    table = write_form(writer, tmp_path, votes)
    for source in table, tmp_path:
        train = load_source(source, **writer.options).train
        assert get_votes(train) == expected
    for label, each in zip(get_label_names(train), votes, strict=True):
        labels = list(each.values())
        assert labels.count(label) == max(map(labels.count, labels), default=0)
    assert np.flatnonzero(~train.labelled).tolist() == [5]
    unvoted = replace(train, votes=None)
    assert get_votes(apply_labels(unvoted, table, **writer.options)) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", TAG_FORMS)
def test_tags_round_trip(tmp_path, form, seed):
    tags, writer = generate_tags(seed), TAG_FORMS[form]
    table, expected = write_form(writer, tmp_path, tags), dict(enumerate(tags))
    for path in table, tmp_path:
        source = load_source(path, test=table, **writer.options)
        assert get_tags(source.train) == get_tags(source.test) == expected
    train = source.train
    names = train.class_names[::-1]
    scored = load_evaluation_set(table, class_names=names, size=(2, 2), multi_label=True)
    assert (get_tags(scored), scored.class_names) == (expected, names)
    assert get_tags(apply_labels(replace(train, labels=1 - train.labels), table)) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["rose", "daisy", "daisy;field"], ["daisy", "field"]),
        (["rose|field", "x", "daisy|field"], ["daisy", "field"]),
        (["rose", "daisy", "daisy rose"], ["daisy", "rose"]),
        (["1", "2", "1 3"], ["1", "3"]),
        (["rose", "daisy", "['a; b', 'rose']"], ["a; b", "rose"]),
    ],
)
def test_list_delimiters(tmp_path, cells, expected):
    rows = "/".join(f'{name}.png,"{cell}"' for name, cell in zip("abc", cells, strict=True))
    assert get_tags(load_rows(tmp_path, f"path,labels/{rows}").train)[2] == expected


def test_real_tag_tables_agree(real_data):
    columns, lists, both = (
        load_source(real_data / "scenes" / name, image_size=1).train
        for name in ("tag-columns.csv", "tag-lists.csv", "")
    )
    assert np.array_equal(columns.labels, lists.labels) and np.array_equal(
        lists.labels, both.labels
    )
    assert (both.labels.shape, np.sum(both.labels.sum(axis=1) > 1)) == ((2000, 5), 457)


@pytest.mark.parametrize(
    ("text", "votes"),
    [
        ("id,label/a,1/a,0/b,1/c,0", [("", "0"), ("", "1")]),
        ("id,0,1/a,1,1/b,1,1/c,0,0/d,0,0", [("0", "1"), ("1", "1")]),
    ],
)
def test_a_table_of_either_kind_needs_an_option(tmp_path, text, votes):
    with pytest.raises(InputError, match=r"--multi-label.*--no-multi-label"):
        load_rows(tmp_path, text)
    assert get_tags(load_rows(tmp_path, text, multi_label=True).train)[0] == ["0", "1"]
    assert get_votes(load_rows(tmp_path, text, multi_label=False).train)[0] == votes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,rater 1,rater 2/a,0,1/b,1,1/c,0,0", [("rater 1", "0"), ("rater 2", "1")]),
        ("id,x,y,z/a,2,2,1/b,1,1,1/c,0,0,0/d,2,2,", [("x", "2"), ("y", "2"), ("z", "1")]),
        ("id,x,y,z/a,2,0,1/b,0,3,0/c,3,0,0/d,0,0,2", [("", "x"), ("", "x"), ("", "z")]),
        ("id,worker,label/a,1,x/b,2,y/c,2,x", [("1", "x")]),
        ("id,ann1,ann2/a,x,-1/b,y,y/c,,x", [("ann1", "x")]),
    ],
)
def test_integer_columns_are_annotators_or_counts(tmp_path, text, expected):
    assert get_votes(load_rows(tmp_path, text).train)[0] == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,age,grade/a,30,1/b,50,2/c,30,2/d,50,1", {}, "could be in any of the columns"),
        ("id,label/a,x/b,y", {"annotator_column": "who"}, "no column 'who' for --annotator"),
        ("id,x,y/a,1,0/b,1,1", {"label_column": ["x", "z"]}, "no column 'z' for --label"),
        ("id,label/" + "a,x/b,y/" * 60 + "c,x;y", {}, "line 122.*1 of 121.*--multi-label"),
        ("id,x,y,z/" + "a,1,1,0/b,0,1,1/" * 3 + "c,1,0,?", {}, "line 8: the 0/1 column 'z'"),
    ],
)
def test_invalid_tables_name_the_cause(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        load_rows(tmp_path, text, **options)


def test_an_annotator_who_votes_twice_counts_once(tmp_path):
    with pytest.warns(UserWarning, match="by 'ann' for 'a.png'. Only the last"):
        source = load_rows(tmp_path, "id,annotator,label/a,ann,x/a,bob,y/a,ann,y/b,bob,x")
    assert get_votes(source.train)[0] == [("ann", "y"), ("bob", "y")]


def test_annotators_are_matched_like_names_but_ids_stay_text(tmp_path):
    rows = "a,ann,x/b,ann,y/c,ANN ,x/a,007,x/a,7,x/a,aB,y/a,Ab,y"
    train = load_rows(tmp_path, f"id,annotator,label/{rows}").train
    assert train.votes.annotator_names == ("007", "7", "Ab", "aB", "ann")


def test_a_column_of_remarks_is_no_annotator_class_or_tag(tmp_path):
    def load_with_remarks(header, *rows):
        lines = [f"{name},{row},checked" for name, row in zip("abcd", rows, strict=True)]
        return load_rows(tmp_path, "/".join([f"id,{header},remarks", *lines])).train

    train = load_with_remarks("p,q,r", "x,x,y", "y,y,y", "x,x,x", "y,y,")
    assert train.votes.annotator_names == ("p", "q", "r")
    assert load_with_remarks("x,y", "3,0", "0,3", "2,1", "0,3").class_names == ("x", "y")
    assert load_with_remarks("x,y", "1,1", "0,1", "1,0", "0,1").multi_label


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,who,label/a,p,x/a,q,x/b,p,y", {"annotator_column": "who"}),
        ("id,p,q/a,x,x/b,y,", {"label_column": ["p", "q"]}),
    ],
)
def test_other_tables_need_not_have_the_columns_of_the_votes(tmp_path, text, options):
    write_file(plain := tmp_path / "test.csv", "id,label\nc,x\nd,y\n")
    for source in (
        load_rows(tmp_path, text, test=plain, **options),
        load_source(tmp_path, **options),
    ):
        assert source.train.votes.annotator_names == ("p", "q")
        assert get_label_names(source.test) == ["x", "y"]
    write_file(tmp_path / "new.csv", "id,label\na,y\nb,x\n")
    assert apply_labels(source.train, tmp_path / "new.csv", **options).labels.tolist() == [1, 0]


def test_held_out_votes_give_their_majority(tmp_path):
    text = "id,label,split/a,x,train/b,y,train/c,x,test/c,y,test/c,y,test/d,,test"
    source = load_rows(tmp_path, text)
    assert (source.train.votes, source.test.votes) == (None, None)
    assert get_label_names(source.test) == ["y"]


def test_rare_tags_and_held_out_splits(tmp_path):
    text = "id,labels,split/a,x;y,train/b,x,train/c,y;z,val/d,,test"
    with pytest.warns(UserWarning) as caught:
        source = load_rows(tmp_path, text)
    assert (get_tags(source.val), source.test) == ({2: ["y"]}, None)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "has tags that training does not: 'z'" in messages
    assert "Only one training image has the tag 'y'" in messages


def test_classes_can_score_tags_but_not_the_reverse(tmp_path):
    classes = write_images(tmp_path / "classes", ["x/1.png", "y/2.png"])
    source = load_rows(tmp_path / "tags", "id,labels/a,x;y/b,x", test=classes)
    assert get_tags(source.test) == {0: ["x"], 1: ["y"]}
    with pytest.raises(InputError, match=r"The test set has several tags.*--multi-label"):
        load_source(classes, test=tmp_path / "tags")


def test_tables_of_tags_must_agree(tmp_path):
    load_rows(tmp_path, "id,labels/a,x;y/b,x")
    write_file(tmp_path / "u.csv", "id,x,y\na,1,1\nb,0,1\n")
    with pytest.raises(InputError, match=r"'b.png' is listed as 'y', but as 'x'.*Pass the one"):
        load_source(tmp_path)


def test_npz_matrices(tmp_path):
    path, images = tmp_path / "a.npz", np.arange(3, dtype="uint8").reshape(3, 1, 1)
    np.savez(
        path, x_train=images, y_train=[[1, 1], [0, 0], [0, 1]], x_val=images[:2], y_val=np.eye(2)
    )
    source = load_source(path)
    assert get_tags(source.train) == {0: ["0", "1"], 1: [], 2: ["1"]}
    assert get_tags(source.val) == {0: ["0"], 1: ["1"]}
    np.savez(path, x_train=images, y_train=[[2, 1], [0, 0], [0, 1]])
    train = load_source(path).train
    assert (train.labels.tolist(), train.votes.counts.tolist()) == ([0, -1, 1], [2, 1, 1])
