"""Gathers the sections of a run's report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.tags.tag_quality import TagQuality
from keras_lnl.data.dataset import Images
from keras_lnl.report.gallery import build_review_data
from keras_lnl.report.held_out import HeldOutAudit, HeldOutCards, create_task
from keras_lnl.report.original_files import OriginalFiles, OriginalPaths
from keras_lnl.report.rendering import write_page
from keras_lnl.report.thumbnails import LOSSLESS_SIDE
from keras_lnl.report.training_charts import draw_curves


def write_report(
    path: str | Path,
    *,
    label_quality: LabelQuality | TagQuality,
    images: Images,
    history: list[dict],
    summary: dict,
    excluded_ids: Mapping[Any, str] | None = None,
    original_paths: OriginalPaths | None = None,
    held_out: Mapping[str, HeldOutAudit] | None = None,
) -> None:
    """Writes a run's report, a page that needs no other file and no network.

    Args:
        images: uint8, shape `(N, height, width, 1 or 3)`. Only the rows shown are read.
        history: The rows of history.csv. Each has `epoch`; other values may be missing or NaN.
        summary: The content of summary.json.
        excluded_ids: The class name of each id that an earlier `--labels` file excluded. These
            have no row in `label_quality`, and the download keeps excluding them.
        original_paths: Returns the absolute path of a row's image file, or None. The page
            holds it relative to `path`.
        held_out: By split name. The page shows "val" and "test".
    """
    task, directory = create_task(label_quality), Path(path).parent
    held_out_cards = HeldOutCards(held_out or {}, task.given, directory)
    original_files = OriginalFiles(original_paths, task.ids, directory)
    issue_counts = {name: len(section.rows) for name, section in task.sections.items()}
    write_page(
        path,
        "report.html",
        task=task.name,
        summary=summary,
        warnings=summary.get("warnings", ()),
        conclusive=task.conclusive,
        names=task.class_names,
        total=len(task.ids),
        flagged=int(task.flagged.sum()),
        confirmed=int((~task.unconfirmed).sum()),
        excluded=len(excluded_ids or {}),
        issue_counts=issue_counts | {k: n for k, n in held_out_cards.issue_counts.items() if n},
        review=build_review_data(task, held_out_cards, images, excluded_ids or {}, original_files),
        has_copies=bool((task.groups >= 0).any()),
        tiny_images=max(images.shape[1:3]) <= LOSSLESS_SIDE,
        curves=draw_curves(history),
        **task.build_context(),
    )
