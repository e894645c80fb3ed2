"""Train a good image classifier from labels that are partly wrong, and find the wrong ones."""

import os
import platform
import sys
from typing import TYPE_CHECKING

import lazy_loader
from wrapt import register_post_import_hook

from keras_lnl.registration import register_placeholders

if TYPE_CHECKING:
    from keras_lnl import backbones, callbacks, comparison, data, layers, models, runs
    from keras_lnl.auditing.audit import audit
    from keras_lnl.errors import InputError

# On Linux, TensorFlow leaves oneDNN off unless the CPU has VNNI or the like, and then trains at
# half the speed. It reads this when it is imported.
if platform.machine() == "x86_64" and "tensorflow" not in sys.modules:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# ONNX Runtime would otherwise store a device identifier and upload usage events.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

register_post_import_hook(register_placeholders, "keras")

__all__ = [
    "InputError",
    "audit",
    "backbones",
    "callbacks",
    "comparison",
    "data",
    "layers",
    "models",
    "runs",
]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submodules=["backbones", "callbacks", "comparison", "data", "layers", "models", "runs"],
    submod_attrs={"auditing.audit": ["audit"], "errors": ["InputError"]},
)
