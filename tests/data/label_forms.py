"""Writes one seeded set of votes or tags in each form of table. Image k has the shade k."""

import json
import random

import numpy as np
import pandas as pd
from export_layouts import write_csv, write_file, write_lines
from image_files import get_shades, write_images

IMAGE_COUNT = 24
CLASSES = ["=1+1", "NA", "sea bird", "猫"]
ANNOTATORS = ["-ann", "007", "Zoë", "bob"]
PATHS = [f"images/{row}.png" for row in range(IMAGE_COUNT)]
VOTE_FORMS, TAG_FORMS = {}, {}


def generate_votes(seed):
    """Each image's label by annotator. Image 5 has none."""
    rng, votes = random.Random(seed), []
    for row in range(IMAGE_COUNT):
        annotators = rng.sample(ANNOTATORS, 0 if row == 5 else rng.randint(1, 4))
        choices = [CLASSES[row % 4]] * 12 + CLASSES
        votes.append({annotator: rng.choice(choices) for annotator in annotators})
    return votes


def generate_tags(seed):
    """Each image's tags. Image 5 has none, and each tag also occurs alone."""
    rng = random.Random(seed)
    tags = [sorted(rng.sample(CLASSES, rng.randint(1, 3))) for _ in range(IMAGE_COUNT)]
    return [*([tag] for tag in CLASSES), tags[4], [], *tags[6:]]


def write_form(writer, root, content):
    """Returns the table's path."""
    write_images(root, PATHS)
    writer(root, list(zip(PATHS, content, strict=True)))
    return next(root.glob("*.*"))


def get_votes(dataset):
    """Each image's sorted (annotator, label) pairs, by its shade."""
    votes, shades = dataset.votes, get_shades(dataset)
    result, names = {shade: [] for shade in shades}, [*votes.annotator_names, ""]
    entries = zip(votes.rows, votes.annotators, votes.labels, votes.counts.tolist(), strict=True)
    for row, annotator, label, count in entries:
        result[shades[row]] += [(names[annotator], dataset.class_names[label])] * count
    return {shade: sorted(pairs) for shade, pairs in result.items()}


def get_tags(dataset):
    names = [sorted(dataset.class_names[i] for i in row.nonzero()[0]) for row in dataset.labels]
    return dict(zip(get_shades(dataset), names, strict=True))


def register(forms, *, is_anonymous=False, **options):
    def decorate(writer):
        writer.is_anonymous, writer.options = is_anonymous, options
        forms[writer.__name__.removeprefix("write_")] = writer

    return decorate


def list_long_rows(images):
    return [(path, *vote) for path, votes in images for vote in votes.items() or [(None, None)]]


def build_label_studio_tasks(images):
    def annotate(user, choices):
        result = {"from_name": "kind", "value": {"choices": choices}}
        return {"completed_by": {"id": 1, "email": user}, "result": [result] * bool(choices)}

    tasks = [
        {
            "data": {"image": f"/data/local-files/?d={path}"},
            "annotations": [annotate(*e) for e in each],
        }
        for path, each in images
    ]
    return json.dumps(tasks)


@register(VOTE_FORMS)
def write_long(root, images):
    write_csv(root / "t.csv", [("path", "annotator", "label"), *list_long_rows(images)])


@register(VOTE_FORMS, annotator_column="who")
def write_long_parquet(root, images):
    frame = pd.DataFrame(list_long_rows(images), columns=["file", "who", "answer"])
    frame.to_parquet(root / "t.parquet", row_group_size=7)


@register(VOTE_FORMS, is_anonymous=True)
def write_long_without_ids(root, images):
    rows = [{"path": path, "label": label} for path, _, label in list_long_rows(images)]
    write_lines(root / "t.jsonl", map(json.dumps, rows))


@register(VOTE_FORMS, is_anonymous=True)
def write_long_counts(root, images):
    rows = [(p, c, [*votes.values()].count(c)) for p, votes in images for c in CLASSES]
    write_csv(root / "t.csv", [("path", "label", "votes"), *rows])


@register(VOTE_FORMS)
def write_column_per_annotator(root, images):
    rows = [(path, *map(votes.get, ANNOTATORS)) for path, votes in images]
    write_csv(root / "t.csv", [("path", *ANNOTATORS), *rows], delimiter=";")


@register(VOTE_FORMS, label_column=ANNOTATORS)
def write_chosen_annotator_columns(root, images):
    rows = [{"path": path, "site": "ab"[len(votes) % 2], **votes} for path, votes in images]
    write_file(root / "t.json", json.dumps(rows))


@register(VOTE_FORMS, is_anonymous=True)
def write_counts(root, images):
    rows = [(path, *map([*votes.values()].count, CLASSES)) for path, votes in images]
    pd.DataFrame(rows, columns=["path", *CLASSES]).to_parquet(root / "t.parquet")


@register(VOTE_FORMS, is_anonymous=True)
def write_named_counts(root, images):
    rows = [(p, len(p) % 2, *map([*votes.values()].count, CLASSES)) for p, votes in images]
    write_csv(root / "t.csv", [("path", "camera", *(f"{c}_votes" for c in CLASSES)), *rows])


@register(VOTE_FORMS, is_anonymous=True)
def write_vote_lists(root, images):
    rows = [(path, json.dumps([*votes.values()])) for path, votes in images]
    write_csv(root / "t.csv", [("path", "labels"), *rows])


@register(VOTE_FORMS, is_anonymous=True)
def write_joined_votes(root, images):
    rows = [(path, "|".join(votes.values())) for path, votes in images]
    write_csv(root / "t.csv", [("path", "label"), *rows])


@register(VOTE_FORMS)
def write_parallel_lists(root, images):
    rows = [(path, list(votes), list(votes.values())) for path, votes in images]
    pd.DataFrame(rows, columns=["path", "annotator", "label"]).to_csv(root / "t.csv")


@register(VOTE_FORMS, is_anonymous=True)
def write_counts_with_total(root, images):
    rows = [(p, *map([*votes.values()].count, CLASSES), len(votes)) for p, votes in images]
    write_csv(root / "t.csv", [("path", *CLASSES, "All"), *rows])


@register(VOTE_FORMS)
def write_label_studio_votes(root, images):
    tasks = [(path, [(user, [label]) for user, label in v.items()]) for path, v in images]
    write_file(root / "t.json", build_label_studio_tasks(tasks))


@register(TAG_FORMS)
def write_flags(root, images):
    rows = [(path, *(int(tag in tags) for tag in CLASSES)) for path, tags in images]
    write_csv(root / "t.csv", [("Filenames", *CLASSES), *rows])


@register(TAG_FORMS)
def write_boolean_parquet(root, images):
    rows = [(path, *(tag in tags for tag in CLASSES)) for path, tags in images]
    pd.DataFrame(rows, columns=["path", *CLASSES]).to_parquet(root / "t.parquet")


@register(TAG_FORMS)
def write_comma_lists(root, images):
    write_csv(root / "t.csv", [("path", "tags"), *((p, ", ".join(tags)) for p, tags in images)])


@register(TAG_FORMS)
def write_python_lists(root, images):
    pd.DataFrame(images, columns=["path", "labels"]).to_csv(root / "t.csv")


@register(TAG_FORMS)
def write_numpy_arrays(root, images):
    rows = [(path, np.array(tags)) for path, tags in images]
    pd.DataFrame(rows, columns=["path", "labels"]).to_csv(root / "t.csv")


@register(TAG_FORMS)
def write_terminated_lists(root, images):
    rows = [(path, "".join(f"{tag};" for tag in tags)) for path, tags in images]
    write_csv(root / "t.csv", [("path", "label"), *rows])


@register(TAG_FORMS)
def write_line_per_tag(root, images):
    write_csv(root / "t.csv", [("path", "label"), *((p, "\n".join(tags)) for p, tags in images)])


@register(TAG_FORMS, multi_label=True)
def write_melted_flags(root, images):
    rows = [(path, *(int(tag in tags) for tag in CLASSES)) for path, tags in images]
    pd.DataFrame(rows, columns=["path", *CLASSES]).melt("path").to_csv(root / "t.csv")


@register(TAG_FORMS)
def write_json_lists(root, images):
    write_lines(root / "t.jsonl", [json.dumps({"file": p, "labels": tags}) for p, tags in images])


@register(TAG_FORMS, multi_label=True)
def write_repeated_rows(root, images):
    rows = [(path, tag) for path, tags in images for tag in tags or [""]]
    write_csv(root / "t.csv", [("path", "label"), *rows])


@register(TAG_FORMS)
def write_pairs(root, images):
    rows = [(path, tag, int(tag in tags)) for path, tags in images for tag in CLASSES]
    pd.DataFrame(rows, columns=["id", "tag", "label"]).to_parquet(root / "t.parquet")


@register(TAG_FORMS, multi_label=True)
def write_numbered_tag_columns(root, images):
    rows = [(path, *tags) for path, tags in images]
    write_csv(root / "t.csv", [("path", "tag_1", "tag_2", "tag_3"), *rows])


@register(TAG_FORMS)
def write_label_studio_tags(root, images):
    write_file(root / "t.json", build_label_studio_tasks((p, [("a", t)]) for p, t in images))


@register(TAG_FORMS)
def write_label_studio_json_min(root, images):
    rows = [{"image": p, "kind": {"choices": t} if len(t) > 1 else "".join(t)} for p, t in images]
    write_file(root / "t.json", json.dumps(rows))
