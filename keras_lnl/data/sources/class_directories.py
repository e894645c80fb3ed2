"""Reads labels and splits from the names of directories."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import filterfalse, pairwise

from keras_lnl.data.images.file_names import has_image_suffix
from keras_lnl.data.label_encoding import encode_labels, find_classes, format_first_values
from keras_lnl.data.label_normalization import is_unlabelled_name
from keras_lnl.data.sources.annotations import Annotation
from keras_lnl.data.sources.image_directory import Directory, scan_directory
from keras_lnl.data.split_names import (
    SPLIT_NAMES,
    are_generic_names,
    is_generic_name,
    parse_split,
    remove_split_words,
    split_words,
)

# Hidden directories that tools and file managers create. Any other one is a class, such as `.22`.
_TOOL_DIRECTORY = re.compile(
    r"\.(_.*|git.*|svn|hg|dvc|idea|vscode|v?env|tox|ipynb_checkpoints|.*cache.*|.*thumb.*|.*trash.*"
    r"|hidden.*|te?mp.*|.*backup.*|snapshot.*|apple.*|spotlight.*|fseventsd|sync.*|stfolder"
    r"|stversions|dropbox.*|picasaoriginals|comments|huggingface|keras|config|local)",
    re.IGNORECASE,
)
# Users move unlabelled images into one such directory because Keras's loaders need a class.
_PLACEHOLDER_CLASSES = ("unknown", "all", "all_classes")
_PREDICTION_WORDS = {"pred", "predict", "prediction", "predictions"}


@dataclass(eq=False)
class DirectoryLayout:
    """The images of a source, labelled by the directories that they are in.

    Attributes:
        annotations: One for each image of a split. Outside a class directory it has no label.
        class_directories: The directories whose names are labels.
        ignored: The directories beside the split directories that contain images.
        problem: Why this reading cannot be used unless a table labels the images.
    """

    annotations: list[Annotation] = field(default_factory=list)
    class_directories: list[Directory] = field(default_factory=list)
    ignored: list[Directory] = field(default_factory=list)
    empty: list[Directory] = field(default_factory=list)
    problem: str | None = None


def read_directory_layout(
    root: Directory, class_names: Collection[str], *, is_literal: bool, allow_flat_splits: bool
) -> DirectoryLayout:
    """Finds the split directories, if there are any, and the class directories in each.

    Args:
        class_names: The training classes, if `root` is a validation or test set.
        is_literal: Whether subdirectories of a class are never splits or classes themselves.
        allow_flat_splits: Whether `train/` and `test/` without subdirectories may be splits.
    """
    layout = DirectoryLayout()
    top = _skip_wrappers(root, class_names, layout, is_root=True)
    children = top.get_image_directories()
    splits = _find_split_directories(children, class_names, allow_flat_splits)
    if not splits:
        _read_classes(top, None, layout)
        if not is_literal:
            _read_inner_directories(layout)
        return layout

    others = [child for child in children if child not in splits]
    for other in others:
        if is_unlabelled_name(other.name) and "train" in splits.values():
            layout.annotations += [Annotation(image, (), "train") for image in other.images]
        else:
            layout.ignored.append(other)
    _check_links(top, layout)
    names = format_first_values(directory.name for directory in splits)
    classes = [child.name for child in others if not is_unlabelled_name(child.name)]
    classes = [name for name in classes if _PREDICTION_WORDS.isdisjoint(split_words(name))]
    exact = Counter(SPLIT_NAMES.get(directory.name.lower()) for directory in splits)
    if classes and len(splits) == 1:
        layout.problem = (
            f"In {top.path}, {names} could be a split or a class like "
            f"{format_first_values(classes)}. "
            f"If it is a split, pass {next(iter(splits)).path}; if it is a class, rename it."
        )
    elif twice := [split for split, count in exact.items() if split and count > 1]:
        layout.problem = f"{top.path} has two {twice[0]} directories among {names}. Keep one."
    for directory in sorted(splits, key=lambda directory: splits[directory] != "train"):
        known = {*class_names, *(directory.name for directory in layout.class_directories)}
        inner = _skip_wrappers(directory, known, layout, is_root=False)
        _read_classes(inner, splits[directory], layout)
    return layout


def _skip_wrappers(
    directory: Directory, class_names: Collection[str], layout: DirectoryLayout, *, is_root: bool
) -> Directory:
    """Descends through directories with one subdirectory, as in `seg_train/seg_train/`."""
    chain = [directory]
    while len(children := _get_labelled_directories(chain[-1])) == 1:
        if _is_known_class(children[0].name, class_names) or _find_hidden_classes(chain[-1]):
            break
        chain.append(children[0])
    if is_root:  # A single split keeps its name.
        splits = [i for i, inner in enumerate(chain) if i and parse_split(inner.name, strict=True)]
        chain = chain[: splits[0]] if splits else chain
    if not chain[-1].get_image_directories():
        # The chain ends in images, so its first specific name is a single class.
        specific = [
            index
            for index, inner in enumerate(chain)
            if index and not is_generic_name(inner.name)
            if inner.name.lower() not in _PLACEHOLDER_CLASSES
        ]
        chain = chain[: specific[0]] if specific else chain
    for wrapper, inner in pairwise(chain):
        _check_links(wrapper, layout)
        split = None if is_root else parse_split(directory.name)
        beside = [image for image in wrapper.images if not image.startswith(inner.prefix)]
        layout.annotations += [Annotation(image, (), split, is_unlisted=True) for image in beside]
    return chain[-1]


def _get_labelled_directories(parent: Directory) -> list[Directory]:
    """The subdirectories with images, without any `unlabelled/` beside the others."""
    children = parent.get_image_directories()
    return [child for child in children if not is_unlabelled_name(child.name)] or children


def _is_known_class(name: str, class_names: Collection[str]) -> bool:
    return bool(class_names) and find_classes([name], list(class_names))[0] >= 0


def _find_split_directories(
    directories: list[Directory], class_names: Collection[str], allow_flat_splits: bool
) -> dict[Directory, str]:
    named = {d: split for d in directories if (split := parse_split(d.name))}
    # `flowers_train` is a split beside `flowers_test`, but `bullet_train` alone is a class.
    stems = Counter(stem for stem, _ in {(remove_split_words(d.name), named[d]) for d in named})
    exact = {named[d] for d in named if d.name.lower() in SPLIT_NAMES}
    splits = {
        d: split
        for d, split in named.items()
        if parse_split(d.name, strict=True) or stems[remove_split_words(d.name)] > 1
        if d.name.lower() in SPLIT_NAMES or split not in exact or not d.get_image_directories()
    }
    if any(directory.get_image_directories() for directory in splits):
        return splits
    # Without class directories inside, a single `train/` or `valid/` among others is a class.
    is_alone = len(directories) == 1 and not _is_known_class(directories[0].name, class_names)
    return splits if allow_flat_splits and (is_alone or len(set(splits.values())) > 1) else {}


def _read_classes(parent: Directory, split: str | None, layout: DirectoryLayout) -> None:
    _check_links(parent, layout)
    directories = {d.name: d for d in parent.get_image_directories() + _find_hidden_classes(parent)}
    for name in encode_labels(directories)[1]:
        labels = () if is_unlabelled_name(name) else (name,)
        layout.annotations += [
            Annotation(image, labels, split) for image in directories[name].images
        ]
        layout.class_directories += [directories[name]] * len(labels)
    layout.annotations += [
        Annotation(image, (), split, is_unlisted=not directories) for image in parent.own_images
    ]
    if directories:
        layout.empty += [d for d in parent.subdirectories if not d.images]


def _read_inner_directories(layout: DirectoryLayout) -> None:
    """Where every class directory has the same subdirectories, those may be splits or classes."""
    outer = layout.class_directories
    inner = [{child.name for child in directory.get_image_directories()} for directory in outer]
    shared = set.intersection(*inner) if inner else set()
    if len(outer) < 2 or len(shared) < 2 or any(directory.own_images for directory in outer):
        return
    if all(parse_split(name, strict=True) for names in inner for name in names):  # cat/train/
        splits = {
            image: parse_split(child.name)
            for directory in outer
            for child in directory.subdirectories
            for image in child.images
        }
        layout.annotations = [
            row._replace(split=splits.get(row.image)) for row in layout.annotations
        ]
        return
    names = [directory.name for directory in outer]
    # A few subdirectories, or ones like cat/2025/ and cat/2026/, merely divide a class.
    has_class_names = len({tuple(split_words(name)) for name in shared}) > 1
    if (has_class_names and len(shared) > len(outer)) or are_generic_names(names):
        layout.problem = (
            f"The classes of {outer[0].path.parent} could be {format_first_values(names, 3)} "
            f"or their subdirectories {format_first_values(sorted(shared), 3)}. For the former, "
            f"pass --layout directories; for the latter, pass {outer[0].path}."
        )


def _find_hidden_classes(parent: Directory) -> list[Directory]:
    names = [name for name in parent.hidden_names if not _TOOL_DIRECTORY.fullmatch(name)]
    scanned = [scan_directory(parent.path / name, f"{parent.prefix}{name}/") for name in names]
    return [directory for directory in scanned if directory.images]


def _check_links(parent: Directory, layout: DirectoryLayout) -> None:
    """A dangling link beside the class directories may be a class on a disk that is not mounted."""
    for image in filterfalse(has_image_suffix, parent.own_images):
        path = parent.path / image.removeprefix(parent.prefix)
        if not path.exists():
            layout.problem = (
                f"{path} is a link to {path.readlink()}, which does not exist. "
                "Restore or remove it."
            )
