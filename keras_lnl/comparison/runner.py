"""Checks a grid, executes the missing runs, and writes the tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from keras_lnl.comparison.formatters import format_latex, format_markdown
from keras_lnl.comparison.grid import Grid, Request, Trial
from keras_lnl.comparison.page import write_comparison_page
from keras_lnl.comparison.process_pool import Call, Failure, WorkerPool
from keras_lnl.comparison.results import Result, aggregate_cells, tabulate_runs
from keras_lnl.comparison.tables import build_document, describe_protocol
from keras_lnl.config.run_config import Settings
from keras_lnl.data import write_table
from keras_lnl.errors import InputError, check_range
from keras_lnl.runs.run_directory import check_writable
from keras_lnl.utils.atomic_write import atomic_write
from keras_lnl.utils.console import log_message
from keras_lnl.utils.formatting import format_duration, format_percent

_SUFFIXES = (".csv", "-runs.csv", ".md", ".tex", ".html")
_RUN_TRIAL = "keras_lnl.comparison.trial_worker:run_trial"
_RUNS_HEADER = b"source,metric,noise,row,"


@dataclass(frozen=True, eq=False)
class Comparison:
    """The results of `compare`. Accuracies range from 0 to 1.

    Attributes:
        table: A row for each source, metric, noise and row, over the seeds.
        runs: A row for each run and metric.
        page: The HTML file. The other files are in the same directory.
    """

    table: pd.DataFrame
    runs: pd.DataFrame
    markdown: str
    page: Path

    @property
    def num_failed(self) -> int:
        return self.runs.query("status == 'failed'")["folder"].nunique()


def compare(
    source: str | Path | None = None,
    *,
    out: str | Path,
    methods: Sequence[str] = (),
    noises: Sequence[str] = (),
    seeds: Sequence[int] = (),
    experiment: str | Path | None = None,
    config: str | Path | None = None,
    settings: Settings | None = None,
    jobs: int = 1,
) -> Comparison:
    """Does what `keras-lnl compare` does. A failed run is reported in the result, not raised.

    The runs execute in new processes, which import the calling script: call this from under
    `if __name__ == "__main__":`.

    Args:
        methods: Names, or `["all"]`. With an experiment, they choose among its rows.
        experiment: A built-in experiment or a TOML file. The other arguments override it.
        config: A TOML file of settings, as for `fit`.
        settings: Any keys of `config.toml`. Each applies to the methods that have it.
        jobs: The number of concurrent runs.
    """
    if isinstance(methods, str) or isinstance(noises, str):
        raise InputError("`methods` and `noises` are lists, as in methods=['ce', 'dividemix'].")
    request = Request(
        source=str(source or ""),
        methods=list(methods),
        noises=list(noises),
        seeds=list(seeds),
        experiment=str(experiment or ""),
        config=str(config or ""),
        settings=settings or {},
    )
    out, name = Path(out), Path(experiment or "comparison").stem
    files = {suffix: out / (name + suffix) for suffix in _SUFFIXES}
    _check_output_directory(out, files)
    with WorkerPool(check_range("jobs", jobs, 1)) as pool:
        grid = _build_grid_in_worker(pool, request)
        # Ordered by seed, so that every cell has a result early.
        trials = {t.name: t for t in sorted(grid.trials, key=lambda trial: trial.config.seed)}
        results, calls = {}, {}
        for name, trial in trials.items():
            if trial.get_directory(out).summary.exists():
                results[name] = Result.read(trial.get_directory(out))
            else:
                calls[name] = Call(_RUN_TRIAL, (trial, out), trial.get_log_path(out))
        for subdirectory in "runs", "logs":
            (out / subdirectory).mkdir(parents=True, exist_ok=True)
        log_message(f"Runs: {len(results)} finished, {len(calls)} pending. Logs: {out / 'logs'}")
        for name, outcome in pool.run_calls(calls):
            if isinstance(outcome, Failure):
                results[name] = Result(failure=outcome.reason)
            else:
                results[name] = Result.read(trials[name].get_directory(out))
            status = _format_trial_status(trials[name], results[name], out)
            log_message(f"[{len(results)}/{len(trials)}] {status}")
            if len(results) < len(trials):
                _write_outputs(files, grid, results, page=False)
    return _write_outputs(files, grid, results, page=True)


def _check_output_directory(out: Path, files: dict[str, Path]) -> None:
    """Checks that only an earlier comparison's tables can be overwritten. Creates nothing."""
    check_writable(out)
    runs = files["-runs.csv"]
    is_comparison = runs.is_file() and runs.read_bytes().startswith(_RUNS_HEADER)
    if not is_comparison and (existing := [file for file in files.values() if file.exists()]):
        raise InputError(f"{existing[0]} is not from a comparison. Give --out a new directory.")


def _build_grid_in_worker(pool: WorkerPool, request: Request) -> Grid:
    """In a worker, since a process that builds a model retains GPU memory."""
    log_message("Checking the settings, the data and the methods.")
    for call in (
        Call("keras_lnl.utils.output_redirection:load_keras", ()),
        Call("keras_lnl.comparison.grid_builder:build_grid", (request,)),
    ):
        [(_, outcome)] = pool.run_calls({"check": call})
        if isinstance(outcome, Failure):
            raise InputError(outcome.reason)
    log_message(describe_protocol(outcome))
    if any(trial.config.preset == "paper" for trial in outcome.trials):
        log_message(
            "The paper's settings need a GPU and know the noise rate; `--preset default` does not."
        )
    return outcome


def _format_trial_status(trial: Trial, result: Result, out: Path) -> str:
    if result.failure:
        return f"{trial}: FAILED. {result.failure} See {trial.get_log_path(out)}"
    scores = result.compute_scores(trial.resolve_metric("test_accuracy"))
    elapsed = format_duration(result.summary["seconds"])
    best, last = format_percent(scores["best"]), format_percent(scores["last"])
    return f"{trial}: best {best}, last {last}, {elapsed}"


def _write_outputs(
    files: dict[str, Path], grid: Grid, results: dict[str, Result], *, page: bool
) -> Comparison:
    runs = tabulate_runs(grid, results)
    cells = aggregate_cells(runs)
    document = build_document(grid, cells, results)
    # The list of runs goes first: `_check_output_directory` identifies a comparison by it.
    for suffix, table in ("-runs.csv", runs), (".csv", cells):
        with atomic_write(files[suffix]) as partial_path:
            write_table(partial_path, table.round(6))
    contents = {".md": format_markdown(document), ".tex": format_latex(document)}
    for suffix, text in contents.items():
        with atomic_write(files[suffix]) as partial_path:
            partial_path.write_text(text, "utf-8", errors="replace")
    if page:
        with atomic_write(files[".html"]) as partial_path:
            write_comparison_page(partial_path, grid, document, results)
    return Comparison(cells, runs, contents[".md"], files[".html"])
