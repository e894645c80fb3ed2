from dataclasses import replace

import numpy as np
import pytest

from keras_lnl import InputError
from keras_lnl.comparison import grid_builder
from keras_lnl.comparison.experiments import list_builtin_experiments, resolve_experiment
from keras_lnl.comparison.grid import METRICS, Request
from keras_lnl.comparison.grid_builder import build_grid
from keras_lnl.comparison.published import get_published_accuracies
from keras_lnl.comparison.results import Result, tabulate_runs
from keras_lnl.config import registry, resolution
from keras_lnl.config.files import read_builtin_config


@pytest.fixture
def skip_model_building(monkeypatch):
    """Building the networks is most of the time that `build_grid` takes."""
    monkeypatch.setattr(grid_builder, "build_pipeline", lambda config, data: None)


def build_trials(source="digits", **request):
    return {trial.row: trial for trial in build_grid(Request(str(source), **request)).trials}


def test_a_setting_goes_to_the_methods_that_have_it(skip_model_building):
    trials = build_trials(
        methods=["ce", "dividemix", "confidentmix"], settings={"tau": "0.5", "l2": "0"}
    )
    assert [t.config.component_config.get("tau") for t in trials.values()] == [None, None, 0.5]
    assert [t.config.l2 for t in trials.values()] == [0, 0, 0]


def test_a_selected_component_adds_its_settings(skip_model_building):
    trials = build_trials(
        methods=["ce", "dividemix"], settings={"tau": "0.5", "mixer": "confidentmix"}
    )
    assert trials["dividemix"].config.component_config["tau"] == 0.5


def test_a_runs_config_does_not_turn_other_methods_into_its_own(skip_model_building, tmp_path):
    settings = {"tau": 0.4, "epochs": 7}
    config = build_trials(methods=["confidentmix"], settings=settings, seeds=[3])[
        "confidentmix"
    ].config
    config.save(tmp_path / "config.toml")
    trials = build_trials(
        "", methods=["dividemix", "confidentmix"], config=str(tmp_path / "config.toml")
    )
    assert trials["confidentmix"].config == config
    assert trials["dividemix"].config.component_config["mixer"] == "mixup"
    assert (trials["dividemix"].config.epochs, trials["dividemix"].config.seed) == (7, 3)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"methods": []}, "Name what to compare"),
        ({"source": ""}, "Name a SOURCE"),
        ({"methods": ["ce", "dividmix"]}, "Did you mean 'dividemix'"),
        ({"settings": {"tau": "0.5"}}, "Unknown setting for any of these methods: 'tau'"),
        ({"settings": {"seed": "1"}}, "Use --seed"),
        ({"settings": {"optimizer": "lion"}}, "Unknown optimizer"),
        ({"seeds": [0, -1]}, "`seed` must be from 0"),
        ({"noises": ["sym:0.5", "sym:5"]}, "rate from 0 to 1"),
        ({"noises": ["sym:0.5", "asym-blocks:0.4"]}, "which classes are similar"),
        ({"methods": ["ce", "confidentmix"], "settings": {"tau": "2"}}, "confidentmix. `tau` must"),
        ({"experiment": "ablaton"}, "Did you mean 'ablation'"),
        ({"experiment": "tau", "methods": [], "settings": {"tau": "0.2"}}, "its own `tau`"),
    ],
)
def test_an_invalid_request_is_rejected(request_, message):
    with pytest.raises(InputError, match=message):
        build_grid(Request(**{"source": "digits", "methods": ["ce"]} | request_))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1", "Did you mean 'seeds'"),
        ("seeds = []", r"length >= 1 - at `\$.seeds`"),
        ("rows = ['ce']", r"Expected `object`, got `array` - at `\$.rows`"),
        ("rows.a = { tau = 0.5 }", "the row 'a' needs a method"),
        ("rows.a = { method = 'ce', noise = 'sym:0.1' }", "cannot be given in the row 'a'"),
        ("rows.a = { method = 'ce', tau = 0.5 }", "Cannot run a. Unknown setting"),
        ("sources.digits = 'sym:0.5'", r"Expected `array`, got `str` - at `\$.sources"),
        ("metrics = ['loss']", "Unknown metric"),
    ],
)
def test_an_invalid_experiment_file_is_rejected(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        build_grid(Request("digits", experiment=str(tmp_path / "mine.toml")))


def test_trials_have_the_same_name_only_if_they_are_identical(skip_model_building):
    def get_names(**request):
        request = {"noises": ["sym:0.5"], "settings": {"preset": "default"}} | request
        return {row: trial.name for row, trial in build_trials(**request).items()}

    plain = get_names(methods=["confidentmix"], noises=["SYM:.50"], settings={})["confidentmix"]
    ablation = get_names(experiment="ablation")
    assert ablation["ConfidentMix"] == plain
    assert len(set(ablation.values())) == 4
    for change in {"seeds": [1]}, {"noises": ["sym:0.6"]}, {"settings": {"l2": 0.1}}:
        assert get_names(methods=["confidentmix"], **change)["confidentmix"] != plain


def test_changed_data_makes_new_runs_and_a_test_set_is_needed(skip_model_building, tmp_path):
    images, labels = np.zeros((8, 8, 8, 1), "uint8"), np.arange(8) % 2

    def get_name(x, y, **test):
        np.savez(tmp_path / "own.npz", x_train=x, y_train=y, **test)
        return build_trials(tmp_path / "own.npz", methods=["ce"])["ce"].name

    versions = (images, labels), (images, labels), (images, 1 - labels), (images + 9, labels)
    first, same, *changed = (get_name(x, y, x_test=images, y_test=labels) for x, y in versions)
    assert first == same and first not in changed
    with pytest.raises(InputError, match="no test set"):
        get_name(images, labels)


def test_tags_are_compared_by_mean_average_precision(skip_model_building):
    request = Request("digits", ["ce"], ["tags:0.3"], settings={"multi_label": True})
    grid = build_grid(request)
    result = Result({"finished": True, "test_mean_average_precision": 0.8})
    runs = tabulate_runs(grid, {grid.trials[0].name: result})
    assert (runs.metric[0], runs.best[0]) == ("test_mean_average_precision", 0.8)


def test_the_command_line_overrides_an_experiment(skip_model_building):
    settings = {"preset": "default", "epochs": 30, "max_rows": "100"}
    grid = build_grid(Request("digits", experiment="ablation", settings=settings, seeds=[4, 4]))
    assert [t.noise for t in grid.trials[::4]] == ["sym:0.9", "asym:0.4", "sym:0.5"]
    configs = {(r.backbone, r.epochs, r.max_rows, r.seed) for r in (t.config for t in grid.trials)}
    assert configs == {("small", 30, 100, 4)}
    chosen = resolve_experiment(Request("cifar10", ["dividemix", "ce"], experiment="ablation"))
    assert chosen.sources == {"cifar10": ["sym:0.9", "asym:0.4"]}
    assert list(chosen.rows) == ["DivideMix + RandAugment", "ce"]
    assert list(resolve_experiment(Request("digits", ["ce", "all"])).rows)[1:] == [
        name for name in registry.METHODS if name != "ce"
    ]


@pytest.mark.parametrize("name", list_builtin_experiments())
def test_every_row_of_a_builtin_experiment_has_a_published_accuracy(name, monkeypatch):
    monkeypatch.setattr(resolution, "get_native_size", lambda *_, **__: 32)
    monkeypatch.setattr(resolution, "get_input_size", lambda *_: 32)  # It would fetch a backbone.
    cells = grid_builder._resolve_cells(resolve_experiment(Request(experiment=name)))
    trials = {
        c.row
        for c in cells
        if get_published_accuracies(resolution.apply_size_defaults(c.config, 50_000), 50_000)
    }
    # Of the sweep, only the values that the paper went on to use are in its tables.
    assert trials == ({"tau 0.7", "tau 0.95"} if name == "tau" else {cell.row for cell in cells})


def test_published_accuracies_need_the_exact_config():
    def get_accuracy(**overrides):
        overrides = {"source": "cifar100", "noise": "sym:0.9", "method": "confidentmix"} | overrides
        config = replace(
            resolution.apply_size_defaults(resolution.resolve_config(overrides), 50_000), seed=5
        )
        return get_published_accuracies(config, 50_000).get("test_accuracy")

    assert get_accuracy() == get_accuracy(epochs=300, data_dir="copy") == pytest.approx(0.393)
    assert get_accuracy(lce=False) == pytest.approx(0.311)
    assert get_accuracy(method="dividemix") == pytest.approx(0.315)
    for change in {"epochs": 299}, {"tau": 0.5}, {"max_rows": 9}, {"time_limit": "1h"}:
        assert get_accuracy(**change) is None
    assert get_accuracy(preset="default") is get_accuracy(noise="sym:0.3", preset="paper") is None
    assert get_accuracy(lce=False, noise="sym:0.2") is None


def test_each_published_row_has_a_figure_for_each_noise():
    published = read_builtin_config("published")
    names = {*published.pop("variants"), *registry.METHODS}
    for table in published.values():
        for metric in METRICS.keys() & table.keys():
            assert table[metric].keys() == table["test_accuracy"].keys() <= names
            assert {len(row) for row in table[metric].values()} == {len(table["noises"])}


def test_a_run_keeps_the_name_that_a_stored_comparison_gave_it(skip_model_building):
    trials = build_trials(methods=["dividemix"], noises=["sym:0.5"])
    # As named by a release with format version 2.
    assert trials["dividemix"].name == "digits-dividemix-sym-0.5-seed0-863ed63a5500"
