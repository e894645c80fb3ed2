"""How indexing a table scales with its rows, and how a Parquet set of images streams.

python benchmarks/tables.py index       CPU time at 50,000 and 500,000 rows, for each file type
python benchmarks/tables.py stream      peak memory while one large row group is decoded
python benchmarks/tables.py labels      CPU time and peak memory for many votes and many tags
"""

import io
import json
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
from PIL import Image

from keras_lnl.data import get_native_size, load_source


@click.group(help=__doc__)
def main() -> None:
    pass


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def encode_noise(side: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side), dtype="uint8")).save(
        file, "PNG"
    )
    return file.getvalue()


def write_images(root: Path, row_count: int) -> list[str]:
    """Hard links in images/, whose stems it returns."""
    (root / "images").mkdir()
    stems = [f"img_{row}" for row in range(row_count)]
    for row, stem in enumerate(stems):
        path = root / f"images/{stem}.png"
        if row % 10_000:  # File systems limit the links to one file.
            os.link(root / f"images/img_{row - row % 10_000}.png", path)
        else:
            path.write_bytes(encode_noise(8))
    return stems


def write_tables(root: Path, row_count: int) -> None:
    """Only exact.csv has the images' paths; the other tables need a search."""
    import pandas as pd

    stems = write_images(root, row_count)
    frame = pd.DataFrame({"id": stems, "label": [f"c{row % 10}" for row in range(row_count)]})
    rows = frame.to_numpy().tolist()
    frame.assign(id="images/" + frame["id"] + ".png").to_csv(root / "exact.csv", index=False)
    frame.to_csv(root / "stems.csv", index=False)
    pd.get_dummies(frame, columns=["label"], dtype=int).to_csv(root / "one_hot.csv", index=False)
    frame.to_csv(root / "spaces.txt", sep=" ", index=False, header=False)
    frame.to_excel(root / "workbook.xlsx", index=False)
    frame.to_json(root / "lines.jsonl", orient="records", lines=True)
    frame.to_parquet(root / "paths.parquet")
    frame.assign(image=[encode_noise(8)] * row_count).to_parquet(root / "embedded.parquet")
    (root / "fiftyone.json").write_text(json.dumps({"classes": None, "labels": dict(rows)}))
    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{stem}.png"},
            "annotations": [{"result": [{"from_name": "choice", "value": {"choices": [label]}}]}],
        }
        for stem, label in rows
    ]
    (root / "label_studio.json").write_text(json.dumps(tasks))
    images = (f'<image name="{stem}.png"><tag label="{label}"/></image>' for stem, label in rows)
    (root / "cvat.xml").write_text(f"<annotations>{''.join(images)}</annotations>")


def measure_index(path: Path) -> float:
    start = time.process_time()
    get_native_size(path)  # It indexes every row and decodes no image.
    return time.process_time() - start


@main.command("index")
@click.option("--rows", default=50_000, help="The smaller count; the larger is ten times it.")
def benchmark_index(rows: int) -> None:
    seconds: dict[str, list[float]] = {}
    for row_count in (rows, 10 * rows):
        with tempfile.TemporaryDirectory() as root:
            run_in_new_process(write_tables, Path(root), row_count)
            for path in sorted(Path(root).glob("*.*")):
                seconds.setdefault(path.name, []).append(run_in_new_process(measure_index, path))
    print(f"{'CPU seconds':20}{rows:>10,}{10 * rows:>10,}{'ratio':>8}")
    for name, (small, large) in seconds.items():
        print(f"{name:20}{small:10.2f}{large:10.2f}{large / small:8.1f}")


def write_parquet(path: Path, row_count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    chunk = pa.array([{"bytes": encode_noise(256)}] * 100)
    columns = {
        "image": pa.chunked_array([chunk] * (row_count // 100)),
        "label": np.arange(row_count) % 2,
    }
    pq.write_table(pa.table(columns), path, use_dictionary=False, compression="none")


def measure_peak_memory(path: Path) -> float:
    load_source(path, image_size=16)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


@main.command("stream")
@click.option("--rows", default=4_000, help="The smaller count; the larger is ten times it.")
def benchmark_stream(rows: int) -> None:
    for row_count in (rows, 10 * rows):
        with tempfile.TemporaryDirectory() as root:
            path = Path(root) / "train.parquet"
            run_in_new_process(write_parquet, path, row_count)
            peak = run_in_new_process(measure_peak_memory, path)
            print(
                f"{path.stat().st_size / 1e6:,.0f} MB of Parquet: {peak:,.0f} MB resident at peak"
            )


def write_votes_and_tags(root: Path, image_count: int) -> None:
    """Ten votes for each image, by 5,000 annotators; and 500 tags, about five on each image."""
    import pandas as pd

    paths = np.array([f"images/{stem}.png" for stem in write_images(root, image_count)])
    rng, rows = np.random.default_rng(0), np.arange(image_count).repeat(10)
    annotators = (rows + np.arange(len(rows)) % 10 * 499) % 5000
    votes = {
        "path": paths[rows],
        "annotator": annotators,
        "label": rng.integers(10, size=len(rows)),
    }
    pd.DataFrame(votes).to_csv(root / "votes.csv", index=False)
    names = np.array([f"tag{index}" for index in range(500)])
    tags = rng.random((image_count, len(names)), np.float32) < 0.01
    pd.DataFrame(tags.view("uint8"), paths, names).to_csv(
        root / "tag_columns.csv", index_label="path"
    )
    lists = [" ".join(names[row]) for row in tags]
    pd.DataFrame({"path": paths, "tags": lists}).to_csv(root / "tag_lists.csv", index=False)


def measure_index_and_memory(path: Path) -> tuple[float, float]:
    return measure_index(path), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


@main.command("labels")
@click.option("--images", default=10_000, help="The smaller count; the larger is ten times it.")
def benchmark_labels(images: int) -> None:
    for image_count in (images, 10 * images):
        with tempfile.TemporaryDirectory() as root:
            run_in_new_process(write_votes_and_tags, Path(root), image_count)
            for path in sorted(Path(root).glob("*.*")):
                seconds, peak = run_in_new_process(measure_index_and_memory, path)
                print(f"{image_count:>8,} images, {path.name:16}{seconds:6.1f} s{peak:7,.0f} MB")


if __name__ == "__main__":
    main()
