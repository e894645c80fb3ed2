"""Every setting of a run, with its type, range and default."""

import os
import sys
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import quote

import tomli_w
from msgspec import Meta

from keras_lnl.data.source_options import OPTION_KEYS
from keras_lnl.trainers import defaults

type Settings = dict[str, Any]
type Count = Annotated[int, Meta(ge=0)]
type NonNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max)]

PATH_SETTINGS = ("source", "labels", "val", "test", "data_dir", "open_source", "backbone")
#: TOML is Unicode, so a path with other bytes is stored percent-encoded, after this prefix.
FILE_URI_PREFIX = "file://"


@dataclass(frozen=True)
class RunConfig:
    """What to train and how. TOML has no null, so "" and 0 stand for "none" or "automatic".

    Attributes:
        component_config: The settings of the method, its split, its mixer and its augmentation, by
            the keys that `components.py` assigns. In config.toml they are beside the other keys.
    """

    source: str
    method: str
    preset: str

    # The data
    noise: str = ""
    open_source: str = ""
    labels: str = ""
    val: str = ""
    test: str = ""
    data_dir: str = ""
    layout: str = ""
    path_column: str = ""
    label_column: str | list[str] = ""
    annotator_column: str = ""
    multi_label: bool | None = None
    unlabelled: str = "auto"
    skip_unreadable: bool = False
    check_images: bool = True
    max_rows: Count = 0
    image_size: Count = 0

    # The network
    backbone: str = "small"
    frozen: bool = False
    embedding_size: Count = 0
    finetune_epochs: Count = 0
    crop_size: Count = 0
    mean: list[float] = field(default_factory=lambda: [0.5])
    std: list[Annotated[float, Meta(ge=1e-6)]] = field(default_factory=lambda: [0.25])
    precision: str = "auto"
    devices: Annotated[int, Meta(ge=1)] = 1

    # The schedule
    seed: Count = 0
    pretrain_epochs: Count = 0
    scan_epochs: Count = 0
    epochs: Count = 0
    time_limit: NonNegative = 0.0
    fit_to_time: bool = True
    batch_size: Count = 0
    optimizer: str = "sgd"
    learning_rate: NonNegative = defaults.LEARNING_RATES["sgd"]
    momentum: Annotated[float, Meta(ge=0, le=1)] = defaults.MOMENTUM
    l2: NonNegative = defaults.L2
    schedule: str = defaults.SCHEDULE
    keep_best: bool = False

    component_config: Settings = field(default_factory=dict)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """The inverse of `settings`."""
        component_config = {
            key: value for key, value in settings.items() if key not in RUN_SETTING_TYPES
        }
        return cls(
            **{key: settings[key] for key in settings.keys() - component_config.keys()},
            component_config=component_config,
        )

    def settings(self) -> Settings:
        """The flat form, as in config.toml and `--set`."""
        settings = asdict(self)
        component_config = settings.pop("component_config")
        return settings | component_config

    def get_source_options(self) -> Settings:
        """The arguments for `keras_lnl.data.source_options.make_options`."""
        return {key: getattr(self, key) for key in OPTION_KEYS}

    def save(self, path: Path) -> None:
        """Writes TOML. A setting of None is omitted, and so gets its default again."""
        settings = {key: value for key, value in self.settings().items() if value is not None}
        for key in PATH_SETTINGS:
            if not settings[key].isprintable():
                settings[key] = FILE_URI_PREFIX + quote(os.fsencode(settings[key]))
        path.write_text(tomli_w.dumps(settings), "utf-8")


#: The settings that every method has.
RUN_SETTING_TYPES = {
    each.name: each.type for each in fields(RunConfig) if each.name != "component_config"
}
