"""A run's settings for unlabelled images, votes and noise, from the command to the data."""

import pytest
from click.testing import CliRunner
from export_layouts import write_file
from image_files import write_images
from keras_lnl_cli import fit as fit_command
from keras_lnl_cli.main import main

from keras_lnl import InputError
from keras_lnl.config.files import read_settings
from keras_lnl.config.resolution import resolve_config
from keras_lnl.runs.data_loading import load_data
from keras_lnl.runs.fingerprint import check_data_unchanged, compute_fingerprint
from keras_lnl.runs.migrations import migrate_settings
from keras_lnl.runs.run_directory import RunDirectory, write_json


@pytest.fixture
def table(tmp_path):
    write_images(tmp_path, ["a.png", "b.png", "c.png"])
    write_file(tmp_path / "t.csv", "id,p,q,r\na,x,x,x\nb,y,y,x\nc,,,\n")
    return tmp_path / "t.csv"


def test_repeated_label_columns_survive_config_toml(table, tmp_path, monkeypatch):
    settings = {}
    monkeypatch.setattr(fit_command, "_run_fit", settings.update)
    arguments = [
        "fit",
        str(table),
        "--label-column",
        "p",
        "--label-column",
        "q",
        "--no-multi-label",
    ]
    CliRunner().invoke(main, arguments, catch_exceptions=False)
    overrides = {key: settings[key] for key in ("source", "label_column", "multi_label")}
    (config := resolve_config(overrides)).save(tmp_path / "config.toml")
    assert resolve_config(read_settings(tmp_path / "config.toml")) == config
    assert load_data(config).train.votes.annotator_names == ("p", "q")


def test_a_run_that_left_unlabelled_images_out_resumes_without_them(table):
    saved = {"source": str(table), "label_column": "p"}
    assert len(load_data(resolve_config(saved)).train) == 3
    assert load_data(resolve_config(migrate_settings(saved))).train.skipped == ("c.png",)


def test_a_changed_vote_prevents_resuming(table, tmp_path):
    config = resolve_config({"source": str(table), "label_column": ["p", "q", "r"]})
    run = RunDirectory(tmp_path / "run")
    write_json(run.fingerprint, compute_fingerprint(load_data(config)))
    check_data_unchanged(run, load_data(config))
    table.write_text(table.read_text().replace("y,y,x", "y,x,y"))
    with pytest.raises(InputError, match="have changed since the run"):
        check_data_unchanged(run, load_data(config))


def test_open_noise_needs_its_source_before_any_image_is_read():
    with pytest.raises(InputError, match="open_source=SOURCE"):
        resolve_config({"source": "cifar10", "noise": "sym:0.2+open:0.1"})
    settings = {"source": "cifar10", "noise": "open:.1+SYM:.2", "open_source": "cifar100"}
    assert resolve_config(settings).noise == "sym:0.2+open:0.1"
