"""Tables as sources: their columns, labels, splits and paths."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from export_layouts import Sample, write_file, write_parquet_embedded
from image_files import get_label_names, get_shades, write_images
from PIL import Image

from keras_lnl import InputError
from keras_lnl.data import load_source
from keras_lnl.data.images import storage

FILES = ["images/a 1.png", "images/b.png", "images/c.png", "images/d.png"]


def load_text(root, text, name="labels.csv", **options):
    write_file(write_images(root, FILES) / name, text)
    return load_source(root / name, **options)


def load_labels(root, labels, header="label", **options):
    names = [f"{row}.png" for row in range(len(labels))]
    rows = "".join(f'{name},"{label}"\n' for name, label in zip(names, labels, strict=True))
    write_images(root, names)
    return get_label_names(load_text(root, f"path,{header}\n{rows}", **options).train)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\na 1,cat\nb,dog\nc,cat\n",
        "a 1,cat\nb,dog\nc,cat\n",
        "task,url,kind\n7,https://host/a%201.png?token=1,cat\n8,s3://x/b.png,dog\n9,c.png,cat\n",
        "7,a 1.png,cat\n8,b.png,dog\n9,c.png,cat\n",
        ",name,kind\n0,A 1.PNG,cat\n1,b.png,dog\n2,c.png,cat\n",
        "file,cat,dog\na 1.png,1,0\nb.png,0,1\nc.png,1,0\nd.png,0,0\n",
        "file,width,label_cat,label_dog\na 1.png,9,True,False\nb.png,9,0,1\nc.png,8,1,0\n",
        "file,labels\na 1.png,['cat']\nb.png,['dog']\nc.png,['cat']\nd.png,[]\n",
        "path,label\n/mnt/old/a 1.png,cat\n/mnt/old/b.png,dog\nC:\\new\\c.png,cat\nd.png,-1\n",
        "path,label,annotator\na 1.png,cat,1\nb.png,dog,1\nb.png,dog,2\nc.png,cat,2\n",
        "images/a 1.png cat\nimages/b.png  dog\n\nimages/c.png cat\n",
        "path label\na 1.png cat\nb.png dog\nc.png cat\n",
        "cat a 1.png\ndog b.png\ncat c.png\n",
        "a 1 cat\nb dog\nc cat\n",
        "a 1.png cat train\nb.png dog train\nc.png cat train\nd.png cat test\n",
        "file,label,set\na 1.png,cat,train\nb.png,dog,Train\nc.png,cat,training\nd.png,cat,test\n",
        "file,label,stage\na 1.png,cat,train\nb.png,dog,train\nc.png,cat,train\nd.png,cat,val\n",
        "file,label,is_valid\na 1.png,cat,False\nb.png,dog,False\nc.png,cat,0\nd.png,cat,True\n",
        "file,label,set\na 1.png,cat,A\nb.png,dog,B\nc.png,cat,B\n",
    ],
)
def test_text_table_forms(tmp_path, text):
    train = load_text(tmp_path, text, unlabelled="none").train
    assert (train.ids.tolist(), get_label_names(train)) == (FILES[:3], ["cat", "dog", "cat"])


@pytest.mark.parametrize("orient", ["records", "columns", "index", "values", "split", "table"])
def test_json_written_by_pandas(tmp_path, orient):
    frame = pd.DataFrame({"path": FILES, "label": [3, 5, None, 3]})
    train = load_text(tmp_path, frame.to_json(orient=orient), "labels.json").train
    assert (get_shades(train), get_label_names(train)) == ([0, 1, 2, 3], ["3", "5", None, "3"])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "1.0", "01", "2"], ["1", "1", "1", "2"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["Rose", "rose", "ROSE", "rose", "iris"], ["rose"] * 4 + ["iris"]),
        (["Co", "CO", "no", "No"], ["Co", "CO", "no", "no"]),
        (["0", "-1", "1", "NaN", ""], ["0", None, "1", None, None]),
        (["-1", "1"], ["-1", "1"]),
        (["-2", "-1", "0"], ["-2", "-1", "0"]),
        (["NA", "None", "EU", "[red]", "_unlabeled"], ["NA", "None", "EU", "[red]", None]),
        (["maillot", "maillot, tank suit"], ["maillot", "maillot, tank suit"]),
        (["bird;gull", "bird;tern", "fish;cod"], ["bird;gull", "bird;tern", "fish;cod"]),
    ],
)
def test_labels_become_classes(tmp_path, labels, expected):
    assert load_labels(tmp_path, labels) == expected


def test_label_column_option_selects_the_whole_one_hot_group(tmp_path):
    text = "file,cat,dog,fox\nb.png,1,0,0\nc.png,0,1,0\nd.png,0,0,1\n"
    assert get_label_names(load_text(tmp_path, text, label_column="cat").train) == [
        "cat",
        "dog",
        "fox",
    ]
    attributes = "file,smiling,young\nb.png,1,1\nc.png,0,1\n"
    assert get_label_names(load_text(tmp_path, attributes, label_column="smiling").train) == [
        "1",
        "0",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "file,ann,bob\nb.png,cat,cat\nc.png,dog,cat\nd.png,dog,dog\n",
            "'ann', 'bob'.*--label-column",
        ),
        ("left,right,label\nb.png,c.png,cat\nc.png,d.png,dog\n", "'left', 'right'.*--path-column"),
        ("file,label,set\nb.png,cat,train\nc.png,dog,later\n", "line 3: set is 'later'"),
        ("file,label,set\nb.png,,\nc.png,dog,train\nd.png,cat,\n", "line 4: set is ''"),
        ("file,label,set\nb.png,cat,train\nb.png,cat,test\n", "as 'test', but as 'train'"),
        ("file,label\nx.png,cat\ny.png,dog\n", r"'x.png', and none is in .*--data-dir"),
        (
            "file,a,b,c\n" + "b.png,1,0,0\nc.png,0,1,0\nd.png,0,0,1\n" * 2 + "b.png,?,0,0\n",
            "line 8",
        ),
        ("file,label\nb.png,\nc.png,\n", "None of the 2 images"),
    ],
)
def test_ambiguous_or_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_text(tmp_path, text)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".json", ".jsonl", ".xml"])
def test_corrupt_files_are_named(tmp_path, suffix):
    with pytest.raises(InputError, match=f"labels{suffix}"):
        load_text(tmp_path, "{ truncated", f"labels{suffix}")


def test_data_dir_remaps_server_paths(tmp_path):
    write_images(tmp_path / "copy", ["cat/1.png", "dog/1.png", "dog/2.png"])
    text = "path,label\n/srv/dog/1.png,dog\n/srv/cat/1.png,cat\n/srv/cat/2.png,cat\n"
    write_file(tmp_path / "table/labels.csv", text)
    options = {"data_dir": tmp_path / "copy", "skip_unreadable": True}
    train = load_source(tmp_path / "table/labels.csv", **options).train
    assert (train.ids.tolist(), train.skipped) == (["dog/1.png", "cat/1.png"], ("/srv/cat/2.png",))


def encode_png(shade):
    content = io.BytesIO()
    Image.new("L", (4, 4), shade).save(content, "PNG")
    return content.getvalue()


@pytest.mark.parametrize("disk_fraction", [0.5, 0], ids=["temporary file", "no disk space"])
def test_embedded_images_stream_in_order(tmp_path, monkeypatch, disk_fraction):
    monkeypatch.setattr(storage, "MEMORY_LIMIT", 1000)
    monkeypatch.setattr(storage, "DISK_FRACTION", disk_fraction)
    samples = [Sample("", "ab"[k % 2], "train", encode_png(k)) for k in range(130)]
    samples[70] = samples[70]._replace(content=b"corrupt")
    write_parquet_embedded(tmp_path, samples, store_names=False)
    with pytest.raises(InputError, match=r"train-00001-of-00002.parquet, row 70: not an image"):
        load_source(tmp_path)
    train = load_source(tmp_path, skip_unreadable=True).train
    assert isinstance(train.images, storage.LazyImages)
    assert get_shades(train) == train.ids.tolist() == [k for k in range(130) if k != 70]
    assert train.images[np.array([100, 0, 45, 0])][:, 0, 0, 0].tolist() == [101, 0, 45, 0]


def test_parquet_with_a_plain_binary_column_or_paths_in_the_struct(tmp_path):
    write_images(tmp_path, FILES)
    structs = [{"bytes": None, "path": name} for name in FILES[:2]]
    image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    for images in (pa.array([encode_png(0), encode_png(1)]), pa.array(structs, image_type)):
        pq.write_table(pa.table({"img": images, "label": ["b", "a"]}), tmp_path / "t.parquet")
        train = load_source(tmp_path / "t.parquet").train
        assert (get_shades(train), get_label_names(train)) == ([0, 1], ["b", "a"])
