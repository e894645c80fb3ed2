"""Recognises train, validation and test splits in the names of directories, files and cells."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HELD_OUT_SPLITS = ("val", "test")
# The additions are Hugging Face's keywords, and the same names with no separator.
_KEYWORDS = SPLIT_NAMES | {"dev": "val", "eval": "test", "evaluation": "test"}
_KEYWORDS |= {
    f"{name}{end}": split for name, split in SPLIT_NAMES.items() for end in ("set", "data")
}
_SHARD_WORDS = {"part", "batch", "shard", "chunk", "fold"}
_GENERIC_WORDS = _SHARD_WORDS | {
    *("set", "split", "subset", "data", "dataset", "dir", "folder", "files", "seg", "media"),
    *("image", "images", "img", "imgs", "photos", "pictures", "jpg", "jpeg", "png"),
    "default",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def split_words(name: str) -> list[str]:
    """The lower-case words of `name`, without digits: `segTrain_v2` has seg, train and v."""
    return [word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", name))]


@lru_cache(maxsize=4096)
def parse_split(name: str, *, strict: bool = False) -> str | None:
    """The one split that `name` mentions: "train", "val", "test" or None.

    With `strict`, every other word must be generic: `training_set` is a split, and `test_tube`,
    which could be a class, is not.
    """
    words = split_words(name)
    splits = {_KEYWORDS[word] for word in words if word in _KEYWORDS}
    if len(splits) != 1 or (strict and not set(remove_split_words(name)) <= _GENERIC_WORDS):
        return None
    return splits.pop()


def remove_split_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in split_words(name) if word not in _KEYWORDS)


def get_path_split(path: str) -> str | None:
    """The split of the innermost directory in `path` that is named after one."""
    directories = reversed(path.split("/")[:-1])
    return next(filter(None, (parse_split(name, strict=True) for name in directories)), None)


def is_generic_name(name: str) -> bool:
    """Whether a directory name such as `images` or `train_part_2` says nothing about a class."""
    return bool(split_words(name)) and set(remove_split_words(name)) <= _GENERIC_WORDS


def are_generic_names(names: Collection[str]) -> bool:
    """Whether sibling directories are generic, or shards such as `scans_part_1` and `batch_b`."""
    shared_words = _SHARD_WORDS.intersection(*map(split_words, names))
    return bool(shared_words) or all(map(is_generic_name, names))
