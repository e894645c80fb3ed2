"""The audit's findings, as the keys of summary.json."""

from typing import Any

import numpy as np

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.checks.image_issues import ImageIssues
from keras_lnl.checks.image_quality import QUALITY_ISSUES

_LISTED_ANNOTATORS = 3
# The accuracy of an annotator with fewer votes is mostly chance.
_MIN_LISTED_VOTES = 10


def summarize_findings(
    quality: LabelQuality | TagQuality, issues: dict[str, ImageIssues]
) -> dict[str, Any]:
    """`issues` is empty if the images were not checked."""
    return {
        "estimated_noise_rate": quality.estimated_noise_rate,
        "noise_rate_interval": list(quality.noise_rate_interval),
        "audit_conclusive": quality.conclusive,
        "num_flagged": int(quality.flagged.sum()),
        "issue_counts": _count_issues(quality, issues),
        **(
            _summarize_tags(quality)
            if isinstance(quality, TagQuality)
            else _summarize_votes(quality)
        ),
    }


def _count_issues(
    quality: LabelQuality | TagQuality, issues: dict[str, ImageIssues]
) -> dict[str, int]:
    """Numbers of training images, or of their tags, except `leak`, which is of held-out images."""
    if isinstance(quality, TagQuality):
        masks = {
            "missing_tag": quality.flagged & (quality.given == 0),
            "spurious_tag": quality.flagged & (quality.given == 1),
        }
    else:
        masks = {
            "wrong_label": quality.flagged & ~quality.out_of_class,
            "out_of_class": quality.out_of_class,
            "unlabelled": ~quality.labelled,
        }
        if quality.sub_clusters is not None:
            masks["sub_cluster"] = quality.sub_clusters >= 0
    if train := issues.get("train"):
        masks |= {
            "duplicate": train.duplicate_groups >= 0,
            "conflicting_duplicate": train.conflicts,
            "leak": np.concatenate([each.training_copies >= 0 for each in issues.values()]),
            **{name: train.quality_issues == name for name in QUALITY_ISSUES},
        }
    return {name: int(mask.sum()) for name, mask in masks.items()}


def _summarize_tags(quality: TagQuality) -> dict[str, Any]:
    present = quality.present_probability.mean(axis=0, dtype=np.float64).clip(1e-9, 1 - 1e-9)
    return {
        "multi_label": True,
        "estimated_missing_rate": float(np.average(quality.missing_rates, weights=present)),
        "estimated_spurious_rate": float(np.average(quality.spurious_rates, weights=1 - present)),
    }


def _summarize_votes(quality: LabelQuality) -> dict[str, Any]:
    if quality.votes is None:
        return {}
    summary: dict[str, Any] = {"num_votes": int(quality.votes.counts.sum())}
    if quality.annotator_quality is not None:
        table = quality.annotator_quality.to_table()
        listed = table[table["label_count"] >= _MIN_LISTED_VOTES].head(_LISTED_ANNOTATORS)
        summary["num_annotators"] = len(table)
        summary["least_reliable_annotators"] = listed.to_dict("records")
    return summary
