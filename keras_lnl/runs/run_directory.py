"""The run directory: the path of each file, and how to write and read it safely."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from keras_lnl import saving
from keras_lnl.errors import InputError
from keras_lnl.utils.atomic_write import PARTIAL_PREFIX, atomic_write

if TYPE_CHECKING:
    import keras

#: See `migrations.py` for what each version changed.
FORMAT_VERSION = 3
_LOCK_NAME = ".lock"


def check_writable(path: Path) -> None:
    """Raises `InputError` unless files can be created in `path`, which need not exist yet."""
    try:
        nearest = next(each for each in (path, *path.parents) if each.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file. Give --out a new directory.")
        # `os.access` is wrong about network file systems and access control lists.
        tempfile.TemporaryFile(dir=nearest, prefix=PARTIAL_PREFIX).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Give --out a writable directory."
        ) from error


class RunDirectory:
    """The files of one run. It is finished once summary.json, written last, exists."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.toml"
        self.history = self.path / "history.csv"
        self.summary = self.path / "summary.json"
        self.labels = self.path / "labels.csv"
        self.held_out_labels = self.path / "held_out_labels.csv"
        self.excluded = self.path / "excluded.csv"
        self.noise_matrix = self.path / "noise_matrix.csv"
        self.tag_rates = self.path / "tag_rates.csv"
        self.annotators = self.path / "annotators.csv"
        self.model = self.path / "model.keras"
        self.report = self.path / "report.html"
        self.checkpoint = self.path / "checkpoint"
        self.state = self.checkpoint / "state.npz"
        self.fingerprint = self.checkpoint / "data.json"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """A finished run, in a format that this version reads."""
        run = cls(path)
        if not run.path.exists():
            raise InputError(f"There is no run at {run.path}. Give the --out directory of a run.")
        if run.summary.is_file():
            run.read_summary()
        elif run.config.is_file():
            raise InputError(
                f"The run in {run.path} has not finished. Repeat its command with --resume."
            )
        else:
            raise InputError(
                f"{run.path} is not a run directory: it holds no {run.summary.name}. "
                "Give the --out directory of a run."
            )
        return run

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other runs. Directories that this creates are removed if they stay empty."""
        import filelock  # Its import would slow down the commands that only read a run.

        check_writable(self.path)
        created = list(takewhile(lambda path: not path.exists(), (self.path, *self.path.parents)))
        lock_path = self.path / _LOCK_NAME
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(lock_path).acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, or use another --out."
            ) from error
        with lock:
            try:
                yield
            finally:
                # filelock retries if the file that it locked has been unlinked.
                with suppress(OSError):
                    lock_path.unlink()
                    for path in created:
                        path.rmdir()

    def check_available(self, resume: bool) -> None:
        """Raises `InputError` if a new or resumed run would overwrite other files."""
        if resume:
            if not self.config.is_file():
                raise InputError(
                    f"There is no run to resume in {self.path}: it holds no {self.config.name}. "
                    "Check --out, or omit --resume to start one."
                )
            if self.summary.is_file():
                self.read_summary()
        elif self.config.exists() or self.summary.exists():
            raise InputError(
                f"{self.path} already holds a run. "
                "Give --out a new directory, or add --resume to continue that run."
            )
        elif any(
            not file.name.startswith((PARTIAL_PREFIX, _LOCK_NAME)) for file in self.path.glob("*")
        ):
            raise InputError(f"{self.path} already holds other files. Give --out a new directory.")

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Writes summary.json with the format version, which marks the run as finished."""
        write_json(self.summary, {"format_version": FORMAT_VERSION, **summary})

    def read_summary(self) -> dict[str, Any]:
        """The content of summary.json, with its version and class names checked."""
        try:
            summary = json.loads(self.summary.read_bytes())
        except ValueError as error:
            raise self._make_corrupt_summary_error(str(error)) from error
        match summary:
            case {"format_version": int(version)} if version > FORMAT_VERSION:
                raise InputError(
                    f"The run in {self.path} has format_version {version}, and this keras-lnl "
                    f"reads up to {FORMAT_VERSION}. Upgrade keras-lnl."
                )
            case {"format_version": int(), "class_names": [*names]} if all(
                isinstance(name, str) for name in names
            ):
                return summary
        raise self._make_corrupt_summary_error(
            "it needs a format_version and a list of class_names"
        )

    def write_model(
        self, model: "keras.Model", class_names: Sequence[str], *, multi_label: bool = False
    ) -> None:
        """Writes model.keras, with the class names and `multi_label` in its metadata."""
        with atomic_write(self.model) as partial:
            saving.save_model(model, partial, saving.describe_outputs(class_names, multi_label))

    def load_model(self) -> "keras.Model":
        """The inference model. Loading it runs no code from the directory."""
        if not self.model.is_file():
            raise InputError(
                f"{self.path} holds no {self.model.name}. "
                "Give the directory of a `keras-lnl fit` run."
            )
        model = saving.load_model(self.model)
        name_count, output_count = len(self.read_summary()["class_names"]), model.output_shape[-1]
        if name_count != output_count:
            raise self._make_corrupt_summary_error(
                f"it names {name_count} classes, and the model has {output_count}"
            )
        return model

    def _make_corrupt_summary_error(self, reason: str) -> InputError:
        return InputError(f"{self.summary} is corrupt ({reason}). Copy the run again or retrain.")


def write_json(path: Path, content: object) -> None:
    """Writes atomically. An undecodable byte of a file name becomes a JSON escape."""
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    with atomic_write(path) as partial:
        partial.write_text(text, "utf-8", errors="backslashreplace")
