"""Decides which label strings are one class, which mean "no label", and which list several tags."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from keras_lnl.data.label_encoding import fold_spelling, format_first_values, has_negative_classes

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(\.0*)?")
_PLAIN_INTEGER = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")
_UNLABELLED = re.compile(r"[\W_]*(unlabell?ed|no[\W_]?labels?)([\W_](images|data))?[\W_]*|#n/a|")
# Text in a column of names, where a class may be called `NA`; missing values among integers.
_NULL_WORDS = {"na", "n/a", "<na>", "nan", "null", "none"}
_TWO_LETTER_WORDS = {"no", "ok"}


def get_class_key(name: str) -> str | int:
    """The value that all spellings of one class share.

    Whole numbers compare by value. Other names ignore spacing, Unicode normalisation and case,
    except that symbols of one or two letters keep their case: `Co` is not `CO`.
    """
    folded = fold_spelling(name)
    if _WHOLE_NUMBER.fullmatch(folded):
        return int(folded.partition(".")[0])
    is_symbol = sum(map(str.isalpha, folded)) <= 2 and folded not in _TWO_LETTER_WORDS
    return fold_spelling(name, keep_case=True) if is_symbol else folded


def merge_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Maps each label to its class name: the most frequent spelling, or the shortest number."""
    groups: dict[str | int, list[str]] = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        groups[get_class_key(label)].append(label)
    class_names: dict[str, str] = {}
    for key, spellings in groups.items():
        name = min(spellings, key=len) if isinstance(key, int) else spellings[0]
        class_names |= dict.fromkeys(spellings, name.strip() if len(spellings) > 1 else name)
    if changed := [label for label, name in class_names.items() if label != name]:
        warnings.warn(
            f"Reading the labels {format_first_values(changed)} as "
            f"{format_first_values(class_names[label] for label in changed)}.",
            stacklevel=1,
        )
    names = list(dict.fromkeys(class_names.values()))
    folded_counts = Counter(map(fold_spelling, names))
    if similar := [
        name for name in names if len(name) > 1 and folded_counts[fold_spelling(name)] > 1
    ]:
        warnings.warn(
            f"{format_first_values(sorted(similar))} are separate classes: "
            "case is significant in names of one or two letters.",
            stacklevel=1,
        )
    return class_names


def merge_annotator_spellings(cells: Iterable[str]) -> dict[str, str]:
    """Maps each cell to the most frequent spelling of its name. Codes keep their case."""
    names: dict[str, str] = {}
    return {
        cell: names.setdefault(fold_spelling(cell, keep_case=_is_code(cell)), cell.strip())
        for cell, _ in Counter(cells).most_common()
    }


def _is_code(name: str) -> bool:
    return len(name.strip()) <= 2 or any(map(str.isdigit, name))


def is_unlabelled_name(name: str) -> bool:
    """Whether `name` is empty, or a marker such as `_unlabeled` or `no_label`."""
    return bool(_UNLABELLED.fullmatch(fold_spelling(name)))


def find_unlabelled_markers(labels: Collection[str]) -> set[str]:
    """Those of the distinct `labels` that mean "no label"."""
    markers = set(filter(is_unlabelled_name, labels))
    null_words = {label for label in labels if fold_spelling(label) in _NULL_WORDS}
    others = set(labels) - markers - null_words
    if len(others) > 1 and all(map(_PLAIN_INTEGER.fullmatch, others)):
        markers |= null_words
    if not has_negative_classes(map(get_class_key, others)):
        markers |= {label for label in others if get_class_key(label) == -1}
    return markers


def warn_of_unlabelled(image_count: int, examples: Iterable[str], hint: str = "") -> None:
    if image_count:
        names = format_first_values(dict.fromkeys(filter(None, examples)), 3)
        message = f"Leaving out {image_count:,} image(s) with no label{names and ': '}{names}."
        warnings.warn(message + hint, stacklevel=1)


def find_tag_delimiter(labels: Collection[str], extra_delimiters: str) -> str | None:
    """The delimiter, if the distinct `labels` are lists of tags such as `daisy;field`.

    Class names contain these characters too (`tench, Tinca tinca`, `bird;gull`), so the parts
    must recur in other labels, and must not form a hierarchy.
    """
    for delimiter in ";|\n,+" + extra_delimiters:
        # Each tag may end with a separator, but the sign in `A+` is a part of the name.
        texts = labels if delimiter == "+" else [text.removesuffix(delimiter) for text in labels]
        lists = [[part.strip() for part in text.split(delimiter)] for text in texts]
        lists = [parts for parts in lists if all(parts)]
        counts = Counter(part for parts in lists for part in set(parts))
        single_tags = {parts[0] for parts in lists if len(parts) == 1}
        if delimiter in ";|,\n" and _has_repeated_votes(lists):
            return delimiter
        if delimiter in ";|\n":
            is_tag_list = any(count > 1 for count in counts.values()) and not _is_hierarchy(lists)
        else:
            is_tag_list = any(
                single_tags & set(parts) and all(counts[part] > 1 for part in parts)
                for parts in lists
                if len(parts) > 1
            ) or (len(lists) > 2 * len(counts) and len(set(map(len, lists))) > 2)
        if is_tag_list and any(len(parts) > 1 for parts in lists):
            return delimiter
    return None


def _has_repeated_votes(lists: list[list[str]]) -> bool:
    """Whether most lists repeat a part, as `cat,cat,dog` does."""
    return 2 * sum(len(set(parts)) < len(parts) for parts in lists) > len(lists)


def _is_hierarchy(lists: list[list[str]]) -> bool:
    """Whether all lists have one length, and each part always follows the same parents."""
    parents: dict[str, list[str]] = {}
    return len(set(map(len, lists))) == 1 and all(
        parents.setdefault(part, parts[:depth]) == parts[:depth]
        for parts in lists
        for depth, part in enumerate(parts)
    )
