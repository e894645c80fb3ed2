"""`clean` on hand-written runs, whose findings are known."""

import csv
import json
import os

import numpy as np
import pandas as pd
import pytest
import tomli_w
from click.testing import CliRunner
from export_layouts import LAYOUTS
from image_files import get_label_names, get_shades, write_image, write_images
from keras_lnl_cli.main import main
from random_samples import generate_samples

from keras_lnl import InputError
from keras_lnl.data import load_source, write_table
from keras_lnl.runs.clean import clean
from keras_lnl.runs.run_directory import RunDirectory

NAMES = ["cat/1.png", "cat/2.png", "cat/3.png", "dog/1.png", "dog/2.png", "dog/3.png"]


def write_run(source, conclusive=True, **findings):
    """Each of `findings` maps training rows to their value in that column of labels.csv."""
    run, train = RunDirectory(source.parent / "run"), load_source(source).train
    given, count = get_label_names(train), len(train)
    columns = {"id": train.ids, "given": given, "suggested": given, "exclude": [0] * count}
    for name, values in findings.items():
        defaults = columns.get(name, [None] * count)
        columns[name] = [values.get(row, defaults[row]) for row in range(count)]
    run.write_summary({"class_names": train.class_names, "audit_conclusive": conclusive})
    run.config.write_text(tomli_w.dumps({"source": str(source), "unlabelled": "auto"}))
    write_table(run.labels, columns)
    return run


def read_labels_by_shade(source, split="train", **options):
    data = getattr(load_source(source, **options), split)
    return dict(zip(get_shades(data), get_label_names(data), strict=True))


def read_files(directory):
    files = filter(os.path.isfile, directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


@pytest.fixture
def source(tmp_path):
    return write_images(tmp_path / "photos", NAMES)


def test_the_review_overrides_the_suggestions(source, tmp_path):
    issues = {4: "out_of_class", 5: "out_of_class"}
    run = write_run(source, suggested={0: "dog", 1: "dog"}, exclude={4: 1, 5: 1}, issue=issues)
    review, out, before = tmp_path / "review.csv", tmp_path / "clean", read_files(source)
    rows = ["cat,0,0", "cat,1,0", "cat,1,1", "cat,1,0", "dog,1,0", "dog,0,0"]
    lines = [f"{name},{row}\n" for name, row in zip(NAMES, rows, strict=True)]
    review.write_text("id,label,confirmed,exclude\n" + "".join(lines))
    arguments = ["clean", str(run.path), "--out", str(out), "--labels", str(review)]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert "Relabelled: 2 (suggestion 1, review 1)" in result.stdout
    assert read_labels_by_shade(out) == {0: "dog", 1: "cat", 3: "cat", 4: "dog"}
    assert read_files(source) == before
    with (tmp_path / "clean-changes.csv").open() as file:
        assert [row[:6] for row in csv.reader(file)][1:] == [
            ["cat/1.png", "relabelled", "suggestion", "cat", "dog", "dog/1.png"],
            ["cat/3.png", "removed", "review", "cat", "", ""],
            ["dog/1.png", "relabelled", "review", "dog", "cat", "cat/1.png"],
            ["dog/3.png", "removed", "out_of_class", "dog", "", ""],
        ]


def test_the_layout_is_kept_and_leaks_and_exact_copies_are_removed(tmp_path):
    names = [f"set_train/{name}" for name in NAMES] + ["set_test/cat/1.png", "set_test/dog/1.png"]
    source = write_images(tmp_path / "photos", names)
    write_image(source / "set_train/dog/4.png", shade=2)
    groups, probabilities = {1: 0, 2: 0, 6: 0, 4: 1, 5: 1}, {2: 0.2, 6: 0.9}
    run = write_run(
        source, suggested={0: "dog"}, duplicate_group=groups, clean_probability=probabilities
    )
    write_table(run.held_out_labels, {"id": names[-1:], "duplicate_of": [names[4]]})
    changes = clean(run.path, tmp_path / "out").changes
    kept = ["cat/2.png", "dog/1-2.png", "dog/1.png", "dog/4.png"]
    assert sorted(read_files(tmp_path / "out")) == names[-2:] + [f"set_train/{n}" for n in kept]
    assert list(changes.reason) == ["suggestion", "exact_copy", "leak", "leak"]
    assert list(changes.duplicate_of) == ["", "set_train/dog/4.png", names[-1], names[-1]]


def test_changes_to_the_source_since_the_run_are_respected(source, tmp_path):
    run = write_run(source, suggested={0: "dog"})
    (source / "cat/1.png").unlink()
    (source / "cat/corrupt.png").write_text("not an image")
    write_image(source / os.fsdecode(b"dog/caf\xe9.png"), shade=9)
    write_image(source / "dog/excluded.png", shade=10)
    write_table(run.excluded, {"id": ["dog/excluded.png"], "label": ["dog"]})
    assert list(clean(run.path, tmp_path / "out").changes.reason) == ["unreadable", "review"]
    assert sorted(read_labels_by_shade(tmp_path / "out")) == [1, 2, 3, 4, 5, 9]


def test_the_suggestions_of_an_inconclusive_audit_come_with_a_warning(source, tmp_path):
    run = write_run(source, conclusive=False, suggested={0: "dog"}, exclude={1: 1})
    with pytest.warns(UserWarning, match="inconclusive, and 1 of its suggestions"):
        clean(run.path, tmp_path / "all")
    assert clean(run.path, tmp_path / "none", suggestions=False).changes.empty
    assert read_files(tmp_path / "none") == read_files(source)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("run", "already exists"),
        ("taken", "taken-changes.csv already exists"),
        ("photos/clean", "inside the source"),
        ("link/clean", "inside the source"),
        ("table.csv", "not a single table"),
    ],
)
def test_a_refused_output_changes_nothing(source, tmp_path, out, message):
    run = write_run(source)
    (tmp_path / "taken-changes.csv").touch()
    (tmp_path / "link").symlink_to(source)
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=message):
        clean(run.path, tmp_path / out)
    assert read_files(tmp_path) == before


def test_other_rows_of_a_csv_file_stay_byte_for_byte(source, tmp_path):
    rows = [
        "\ufeffpath;;note;label",
        'photos/cat/1.png;;"two\nlines";cat',
        'photos/cat/2.png;;"three\n\nlines";cat',
        'photos/cat/3.png;;"=007";cat',
        "photos/dog/1.png;;1.50;dog",
        "photos/dog/2.png;;no label;",
        "photos/dog/3.png;;edited since the run;dog",
    ]
    table = tmp_path / "table.csv"
    table.write_bytes("\r\n".join(rows).encode())
    run = write_run(table, suggested={0: "dog"}, exclude={1: 1}, given={5: "cat"})
    clean(run.path, tmp_path / "out.csv")
    rows[1:3] = ['photos/cat/1.png;;"two\nlines";dog']
    assert (tmp_path / "out.csv").read_bytes() == "\r\n".join(rows).encode()


TABLE_FORMATS = {
    ".tsv": (lambda t, path: t.to_csv(path, sep="\t", index=False), pd.read_table),
    ".json": (lambda t, path: t.to_json(path, orient="records"), pd.read_json),
    ".jsonl": (
        lambda t, path: t.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    ".parquet": (lambda t, path: t.to_parquet(path, row_group_size=4), pd.read_parquet),
    ".xlsx": (lambda t, path: t.to_excel(path, index=False), pd.read_csv),
}


@pytest.mark.parametrize("suffix", TABLE_FORMATS)
@pytest.mark.parametrize("encoding", ["names", "one-hot"])
def test_a_table_keeps_its_columns_and_label_encoding(source, tmp_path, suffix, encoding):
    def make_table(labels):
        columns = {"label": labels} if encoding == "names" else pd.get_dummies(labels, dtype=int)
        return pd.DataFrame({"path": [f"photos/{n}" for n in NAMES], **columns, "width": range(6)})

    (write, read), table = TABLE_FORMATS[suffix], tmp_path / f"table{suffix}"
    write(make_table(["cat"] * 3 + ["dog"] * 3), table)
    run = write_run(table, suggested={0: "dog", 5: "cat"}, exclude={4: 1})
    out = tmp_path / f"out{suffix}"
    if suffix == ".xlsx":
        with pytest.raises(InputError, match=r"a directory, or a \.csv file"):
            clean(run.path, out)
        out = out.with_suffix(".csv")
    clean(run.path, out)
    expected = make_table(["dog", "cat", "cat", "dog", "dog", "cat"]).drop(4)
    pd.testing.assert_frame_equal(read(out), expected.reset_index(drop=True))


def test_an_export_is_copied_with_its_tables_and_class_list(tmp_path):
    source = write_images(tmp_path / "export", [f"images/{index}.png" for index in range(5)])
    (source / "train.csv").write_text("image,label\n0.png,0\n1.png,0\n2.png,1\n3.png,1\n")
    (source / "test.csv").write_text("image,label\n4.png,1\n")
    (source / "classes.txt").write_text("cat\ndog\n")
    clean(write_run(source, suggested={0: "dog"}, exclude={3: 1}).path, out := tmp_path / "out")
    assert read_labels_by_shade(out) == {0: "dog", 1: "cat", 2: "dog"}
    assert read_files(source).keys() - read_files(out).keys() == {"images/3.png"}


def test_embedded_images_stay_in_their_parquet_shards(source, tmp_path):
    (shards := tmp_path / "shards").mkdir()
    for index, label in enumerate(["cat", "dog"]):
        images = [{"bytes": (source / n).read_bytes()} for n in NAMES if n.startswith(label)]
        table = pd.DataFrame({"image": images, "label": label})
        table.to_parquet(shards / f"train-0000{index}-of-00002.parquet")
    clean(write_run(shards, suggested={0: "dog"}, exclude={4: 1}).path, out := tmp_path / "out")
    assert read_files(out).keys() == read_files(shards).keys()
    assert read_labels_by_shade(out) == {0: "dog", 1: "cat", 2: "cat", 3: "dog", 5: "dog"}


def test_arrays_become_class_directories(tmp_path):
    images, source = np.arange(4, dtype="uint8").repeat(64).reshape(4, 8, 8), tmp_path / "a.npz"
    np.savez(source, x_train=images, y_train=[0, 0, 1, 1], x_test=images[:2], y_test=[1, 0])
    clean(write_run(source, suggested={0: "1"}, exclude={3: 1}).path, out := tmp_path / "out")
    assert read_labels_by_shade(out) == {0: "1", 1: "0", 2: "1"}
    assert read_labels_by_shade(out, "test") == {0: "1", 1: "0"}


def test_a_class_name_is_one_directory_below_the_output(source, tmp_path):
    records = [{"path": f"photos/{n}", "meta": {"label": f"../{n[:3]}"}} for n in NAMES]
    (table := tmp_path / "table.json").write_text(json.dumps(records))
    with pytest.warns(UserWarning, match="Writing class directories"):
        clean(write_run(table).path, tmp_path / "out")
    assert sorted(read_files(tmp_path / "out")) == [f"%2E.%2F{name}" for name in NAMES]


@pytest.mark.filterwarnings("ignore:Leaving out", "ignore:Writing class directories")
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "table_beside_classes"])
def test_every_export_layout_reads_back_corrected(tmp_path, layout):
    (root := tmp_path / "export").mkdir()
    samples = generate_samples(layout)
    LAYOUTS[layout](root, samples)
    expected = read_labels_by_shade(root)
    shades, names = list(expected), list(expected.values())
    first = next(row for row, name in enumerate(names) if name)
    other = next(row for row, name in enumerate(names) if name != names[first])
    clean(
        write_run(root, suggested={other: names[first]}, exclude={first: 1}).path, tmp_path / "out"
    )
    expected[shades[other]] = expected.pop(shades[first])
    assert read_labels_by_shade(tmp_path / "out") == expected
    for split in {sample.split for sample in samples} - {"train"}:
        assert read_labels_by_shade(tmp_path / "out", split) == read_labels_by_shade(root, split)


def test_a_table_beside_class_directories_is_corrected_with_a_warning(source, tmp_path):
    rows = [f"{name},{name[:3]},{'test' if '3' in name else 'train'}\n" for name in NAMES]
    (source / "index.csv").write_text("path,label,split\n" + "".join(rows))
    with pytest.warns(UserWarning, match="Read the output with --layout table"):
        clean(write_run(source, suggested={0: "dog"}).path, out := tmp_path / "out")
    assert read_labels_by_shade(out, layout="table") == {0: "dog", 1: "cat", 3: "dog", 4: "dog"}
