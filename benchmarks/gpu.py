"""The GPU figures, on a machine that may have no network and a limit on each command's time.

\b
    python benchmarks/gpu.py pack DIR    where pip works: wheels, and the CIFAR-10 in DIR as JPEG
    python benchmarks/gpu.py check       the contract test of every method, and digits
    python benchmarks/gpu.py run paper   accuracy, seconds per epoch, compile time, memory and
                                         utilization; repeat it until the run has finished

`pack` fills .carry/ with under 64 MiB, to be copied along with the checkout. The GPU machine
needs JAX, NumPy, SciPy, scikit-learn, pandas, click, Pillow, matplotlib, Jinja2, rich, h5py,
absl-py, ml-dtypes, safetensors and pytest. The packed images are JPEG at quality 96: say so beside
any accuracy, or pass --data-dir. `--rehearse` runs the same steps on a CPU, with a small network
and few rows.
"""

import csv
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import click
import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
PACK_DIRECTORY = ROOT / ".carry"
WHEELS = [
    *("keras", "optree", "namex", "filelock", "lazy-loader", "msgspec", "pi-heif"),
    *("platformdirs", "tomli-w", "wrapt"),
]
BATCH_NAMES = [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]
RUNS = {
    "paper": "--noise sym:0.9 --time-limit 9m",
    "fast-2m": "--noise sym:0.9 --preset fast --time-limit 2m",
    "fast-10m": "--noise sym:0.9 --preset fast --time-limit 10m",
    "dividemix": "--noise sym:0.9 --method dividemix --time-limit 9m",
    "human": "--noise human:worst --preset fast --time-limit 2m",
}
REHEARSAL = "--backbone small --epochs 4 --set max_rows=128 --set image_size=8"


@click.group(help=__doc__)
@click.option("--rehearse", is_flag=True)
@click.option("--data-dir", type=Path, help="CIFAR-10. By default, the packed copy.")
@click.option(
    "--work", type=Path, default=PACK_DIRECTORY / "work", help="Keeps runs between commands."
)
@click.pass_context
def main(context, rehearse, data_dir, work):
    context.obj = Launcher(rehearse, data_dir, work)


class Launcher:
    """Runs keras-lnl on JAX, from the packed wheels if there are any."""

    def __init__(self, rehearse, data_dir, work_directory):
        self.rehearse, self.data_dir = rehearse, data_dir
        self.work_directory = work_directory.resolve()

    def run_python(self, *arguments):
        wheels = sorted(PACK_DIRECTORY.glob("wheels/*.whl"))
        with tempfile.TemporaryDirectory() as site:
            for wheel in wheels:
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(site)
            environment = os.environ | {
                "KERAS_BACKEND": "jax",
                # By default JAX reserves most of the GPU's memory, which would hide the peak.
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            }
            if wheels:
                environment["PYTHONPATH"] = site
            # -P keeps the checkout from shadowing the wheel.
            command = [sys.executable, "-P", *map(str, arguments)]
            subprocess.run(command, env=environment, check=True)

    def run_fit(self, output_directory, *arguments):
        """Returns the run's summary and history."""
        program = "from keras_lnl_cli.main import main; main()"
        self.run_python("-c", program, "fit", *arguments, "--out", output_directory)
        summary = json.loads((output_directory / "summary.json").read_text())
        with (output_directory / "history.csv").open() as file:
            return summary, list(csv.DictReader(file))


@main.command()
@click.argument("data_dir", type=Path)
@click.option("--python-version", default="3.12", help="Of the GPU machine.")
def pack(data_dir, python_version):
    from keras_lnl.data import load_source

    pip, wheels = [sys.executable, "-m", "pip", "-q"], PACK_DIRECTORY / "wheels"
    shutil.rmtree(wheels, ignore_errors=True)
    subprocess.run([*pip, "wheel", "--no-deps", "-w", wheels, ROOT], check=True)
    target = ["--python-version", python_version, "--only-binary", ":all:"]
    subprocess.run([*pip, "download", "--no-deps", *target, "-d", wheels, *WHEELS], check=True)

    source = load_source("cifar10", data_dir=data_dir)
    images = np.concatenate([source.train.images, source.test.images])
    labels = np.concatenate([source.train.labels, source.test.labels])
    np.save(PACK_DIRECTORY / "labels.npy", labels)
    for name, batch in zip(BATCH_NAMES, np.split(images, 6), strict=True):
        mosaic = batch.reshape(100, 100, 32, 32, 3).swapaxes(1, 2).reshape(3200, 3200, 3)
        path = PACK_DIRECTORY / f"{name}.jpg"
        Image.fromarray(mosaic).save(path, quality=96, subsampling=0, optimize=True)
    (PACK_DIRECTORY / "batches.meta.txt").write_text("\n".join(source.train.class_names))
    for path in [*data_dir.glob("CIFAR-10_human.pt"), ROOT / "tests/models/test_contract.py"]:
        shutil.copyfile(path, PACK_DIRECTORY / path.name)
    files = [*PACK_DIRECTORY.glob("*.*"), *wheels.iterdir()]
    print(f"Packed {sum(file.stat().st_size for file in files) / 2**20:.0f} MiB.")


def unpack_cifar10(directory):
    """Writes the packed images in CIFAR-10's binary layout."""
    if not (directory / "batches.meta.txt").exists():
        directory.mkdir(parents=True, exist_ok=True)
        labels = np.split(np.load(PACK_DIRECTORY / "labels.npy").astype("uint8"), 6)
        for name, batch_labels in zip(BATCH_NAMES, labels, strict=True):
            mosaic = np.asarray(Image.open(PACK_DIRECTORY / f"{name}.jpg"))
            rows = mosaic.reshape(100, 32, 100, 32, 3).transpose(0, 2, 4, 1, 3).reshape(10_000, -1)
            np.column_stack([batch_labels, rows]).tofile(directory / f"{name}.bin")
        for path in [*PACK_DIRECTORY.glob("*.pt"), PACK_DIRECTORY / "batches.meta.txt"]:
            shutil.copy(path, directory)
    return directory


@main.command()
@click.pass_obj
def check(launcher):
    # OT-Filter needs POT, whose wheel is too large to pack.
    options = ["-k", "mentornet" if launcher.rehearse else "not ot-filter", "-c", os.devnull]
    options += ["-n", 8] if find_spec("xdist") else []
    test_file = PACK_DIRECTORY / "test_contract.py"
    launcher.run_python("-m", "pytest", "-p", "no:cacheprovider", "-q", test_file, *options)
    with tempfile.TemporaryDirectory() as directory:
        options = REHEARSAL.split() if launcher.rehearse else []
        launcher.run_fit(Path(directory), "digits", "--noise", "sym:0.6", *options)


@main.command()
@click.argument("name", type=click.Choice(list(RUNS)))
@click.argument("options", nargs=-1)
@click.pass_obj
def run(launcher, name, options):
    """OPTIONS, after `--`, go to `keras-lnl fit`."""
    data_dir = launcher.data_dir or unpack_cifar10(launcher.work_directory / "cifar10")
    arguments = ["cifar10", "--data-dir", data_dir, "--resume", *RUNS[name].split(), *options]
    arguments += REHEARSAL.split() if launcher.rehearse else []
    with monitor_gpu():
        summary, history = launcher.run_fit(launcher.work_directory / name, *arguments)
    for phase, rows in groupby(history, lambda row: row["phase"]):
        first, *later = [float(row["seconds"]) for row in rows]
        median = statistics.median(later or [first])
        print(f"{phase}: {median:.2f} s an epoch; the first took {first - median:.1f} s more")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"Peak host memory: {peak / 2**20:.1f} GiB")
    best = max(float(row["test_accuracy"]) for row in history)
    print(
        f"{name}: {'finished' if summary['finished'] else 'NOT finished'} after {len(history)} "
        f"epochs and {summary['seconds'] / 60:.1f} min; last {summary['test_accuracy']:.2%}, "
        f"best {best:.2%}; {float(history[-1]['trusted_share']):.0%} of the labels trusted"
    )


@contextmanager
def monitor_gpu():
    """Prints the GPU's peak memory, and its utilization in the second half of the run."""
    if not shutil.which("nvidia-smi"):
        yield
        return
    query = ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits"]
    with tempfile.TemporaryFile("w+") as log:
        monitor = subprocess.Popen(["nvidia-smi", *query, "-lms", "200"], stdout=log)
        try:
            yield
        finally:
            monitor.terminate()
            monitor.wait()
        log.seek(0)
        samples = [line.split(",") for line in log if line.endswith("\n")]
    utilization, memory = np.array(samples, float).T
    active = np.flatnonzero(utilization)
    second_half = utilization[(active[0] + active[-1]) // 2 : active[-1] + 1]
    print(f"Peak GPU memory: {memory.max() / 1024:.1f} GiB; utilization {second_half.mean():.0f}%")


if __name__ == "__main__":
    main()
