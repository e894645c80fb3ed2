"""The typed configuration of a method, split, mixer or augmentation, from its constructor."""

import inspect
from collections.abc import Container
from typing import Any

import msgspec
from msgspec import inspect as type_info

from keras_lnl.config.run_config import Settings
from keras_lnl.config.values import convert_value
from keras_lnl.errors import InputError
from keras_lnl.utils.constructor_config import get_constructor_parameters

# The run's `seed` covers every component, a source's pixels always range to 255, and its labels
# decide `multi_label`.
_EXCLUDED_PARAMETERS = ("seed", "white", "multi_label")


class Component:
    """A class whose keyword-only arguments are settings, as far as TOML can hold their types.

    A setting's key is the argument's name or, if that is in `reserved_keys`, `SLOT_NAME`: a
    method's `momentum` is `method_momentum`, because `momentum` is the optimizer's.

    Attributes:
        config_type: A `msgspec.Struct` with a field for each setting.
        fields: Those fields, by key.
    """

    def __init__(self, slot: str, constructor: type, reserved_keys: Container[str]) -> None:
        self.constructor = constructor
        fields = [
            (name, annotation, _make_field(parameter))
            for name, parameter in get_constructor_parameters(constructor).items()
            if name not in _EXCLUDED_PARAMETERS
            and _is_toml_type(type_info.type_info(annotation := _get_annotation(parameter)))
        ]
        self.config_type = msgspec.defstruct(
            f"{constructor.__name__}Config",
            fields,
            kw_only=True,
            rename=lambda name: f"{slot}_{name}" if name in reserved_keys else name,
        )
        self.fields = {each.encode_name: each for each in msgspec.structs.fields(self.config_type)}

    def parse_config(self, settings: Settings) -> msgspec.Struct:
        """Validates this component's keys of `settings`, and fills in the defaults."""
        arguments = {}
        for key, field in self.fields.items():
            if key in settings:
                arguments[field.name] = convert_value(key, settings[key], field.type)
            elif field.required:
                raise InputError(
                    f"{self.constructor.__name__} needs a value for `{key}`. Give it with --set."
                )
        return self.config_type(**arguments)

    def build(self, settings: Settings, **arguments: Any) -> Any:
        return self.constructor(**msgspec.structs.asdict(self.parse_config(settings)), **arguments)


def _get_annotation(parameter: inspect.Parameter) -> Any:
    """The annotation or, if there is none to evaluate, the type of the default."""
    if parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return type(parameter.default)
    return parameter.annotation if parameter.default is not None else parameter.annotation | None


def _make_field(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return msgspec.field()
    return msgspec.field(default_factory=lambda: parameter.default)


def _is_toml_type(info: type_info.Type) -> bool:
    match info:
        case type_info.UnionType(types=types):
            return all(_is_toml_type(each) for each in types if each != type_info.NoneType())
        case type_info.ListType(item_type=item) | type_info.VarTupleType(item_type=item):
            return _is_toml_type(item)
    scalars = type_info.BoolType, type_info.IntType, type_info.FloatType, type_info.StrType
    return isinstance(info, (*scalars, type_info.LiteralType))
