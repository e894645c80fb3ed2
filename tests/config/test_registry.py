"""Methods, splits and mixers from outside the package."""

import sys
from typing import Literal

import keras
import pytest

import keras_lnl as lnl
from keras_lnl.config import registry, resolution
from keras_lnl.config.files import read_settings


class QuantileSplit(lnl.callbacks.GMMSplit):
    def __init__(self, *, quantile: float = 0.5, **kwargs):
        super().__init__(**kwargs)
        self.quantile = quantile


class Teacher(lnl.models.FINE):
    default_split = QuantileSplit

    def __init__(
        self,
        network,
        *,
        momentum=0.99,
        threshold=0.1,
        mode: Literal["soft", "hard"] = "soft",
        milestones: tuple[int, ...] = (1, 2),
        cap: float | None = None,
        **kwargs,
    ):
        super().__init__(network, **kwargs)
        self.momentum, self.threshold, self.mode = momentum, threshold, mode
        self.milestones, self.cap = milestones, cap


@pytest.fixture(autouse=True)
def register_teacher():
    tables = registry.METHODS, registry.SPLITS, registry.MIXERS
    originals = [dict(table) for table in tables]
    lnl.runs.register_method("teacher", Teacher)
    yield
    for table, original in zip(tables, originals, strict=True):
        table.clear()
        table.update(original)


def build_components(**overrides):
    config = resolution.resolve_config({"source": "digits", "method": "teacher"} | overrides)
    network = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model = registry.build_method(config.method, [network], config.component_config, seed=0)
    return config, model, registry.build_splits(config.method, config.component_config)[0]


def test_arguments_whose_names_are_taken_get_keys_of_their_own():
    config, model, split = build_components()
    assert (config.momentum, model.momentum) == (0.9, 0.99)
    assert (model.threshold, split.threshold) == (0.1, 0.5)
    config, model, split = build_components(method_momentum=".5", split_threshold="0.7")
    assert (config.momentum, model.momentum) == (0.9, 0.5)
    assert (model.threshold, split.threshold) == (0.1, 0.7)


def test_a_method_with_its_own_split_and_momentum_trains_and_resumes(tmp_path):
    settings = {"epochs": 2, "max_rows": 64, "momentum": 0.5, "quantile": 0.2, "ship": False}
    with pytest.warns(UserWarning, match="`method_momentum`"):
        run = lnl.runs.fit("digits", method="teacher", out=tmp_path, **settings)
    saved = read_settings(run.config)
    assert (saved["split"], saved["quantile"]) == ("QuantileSplit", 0.2)
    assert (saved["momentum"], saved["method_momentum"]) == (0.5, 0.99)
    assert lnl.runs.fit(out=tmp_path, resume=True, ship=False).read_summary()["epochs"] == 2


def test_values_follow_the_annotations():
    _, model, _ = build_components(mode="hard", milestones="[3, 4]", cap="2")
    assert (model.mode, model.milestones, model.cap) == ("hard", (3, 4), 2.0)
    for key, value in {"mode": "firm", "milestones": "[0.5]", "cap": "high"}.items():
        with pytest.raises(lnl.InputError, match=f"`{key}` cannot be"):
            build_components(**{key: value})


def test_registered_splits_and_mixers_are_chosen_by_name():
    class Mixer(lnl.layers.MixUp):
        pass

    lnl.runs.register_split("quantile", QuantileSplit)
    lnl.runs.register_mixer("own", Mixer)
    _, model, split = build_components(method="dividemix", split="quantile", mixer="own", alpha=2)
    assert (type(split), type(model.mixer), model.mixer.alpha) == (QuantileSplit, Mixer, 2)
    with pytest.raises(lnl.InputError, match="subclass of SplitCallback"):
        lnl.runs.register_split("wrong", Mixer)


def test_a_method_is_imported_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "ideas").mkdir()
    (tmp_path / "ideas/new.py").write_text(
        "from keras_lnl.models import DivideMix\nclass Idea(DivideMix): pass\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    assert type(build_components(method="ideas.new:Idea")[1]).__name__ == "Idea"
    for name, message in {
        "ideas.old:Idea": "No module named 'ideas.old'",
        "ideas.new:Other": "no attribute 'Other'",
        "pathlib:Path": "subclass of NoisyLabelModel",
    }.items():
        with pytest.raises(lnl.InputError, match=message):
            build_components(method=name)


def test_kernel_em_has_no_settings_and_needs_a_frozen_backbone():
    assert registry.resolve_component_settings("kernel-em", {"tau": 0.5}) == {}
    with pytest.raises(lnl.InputError, match="needs a frozen backbone"):
        build_components(method="kernel-em", backbone="small")
    with pytest.raises(lnl.InputError, match="Did you mean 'kernel-em'"):
        build_components(method="kernel_em")


@pytest.mark.parametrize(
    ("method", "settings"), [("coteaching", {}), ("dividemix", {"split": "fine"})]
)
def test_a_method_without_multi_label_support_lists_those_with_it(method, settings):
    choices = "confidentmix, dividemix, ce, kernel-teacher, kernel-em"
    with pytest.raises(
        lnl.InputError, match=f"{method} does not.*--method {choices}.*gmm or kernel"
    ):
        registry.check_multi_label_support(method, settings)
    registry.check_multi_label_support("dividemix", {"split": "kernel"})
