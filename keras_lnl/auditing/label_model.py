"""Fits rival explanations of the labels, chooses one, and says how certain its noise rate is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from keras_lnl.auditing.annotations import Annotations, count_by_label
from keras_lnl.auditing.class_means import fit_class_means
from keras_lnl.auditing.hypothesis import Classifier, History, Hypothesis
from keras_lnl.auditing.kernel_em import KernelEM, is_kernel_fit_feasible
from keras_lnl.auditing.label_quality import LabelQuality
from keras_lnl.auditing.memory import MAX_SAMPLE_ROWS
from keras_lnl.auditing.noise_posterior import NoisePosterior
from keras_lnl.data.dataset import UNLABELLED, Dataset
from keras_lnl.utils.chunks import iterate_chunks, thin_rows

_INTERVAL_ROWS = 5000
# In nats: what the kernel model gains by fitting its link's parameters.
_LINK_OVERFIT = 5
# Self-training lets a row's label reach its own score, by about this many nats a row.
_LEAK_PER_ROW, _MAX_LEAK = 0.008, 8
# On an ambiguous image, neither a wrong label nor a wrong prediction shows. This fraction of the
# classifier's own expected errors may be miscounted.
_AMBIGUITY_MARGIN = 0.35
# Both are divided by the square root of the row count.
_SAMPLING_MARGIN, _UNCHALLENGED_MARGIN = 0.2, 0.5
# Noise shows on images whose class is evident. Above this mean ambiguity there are too few of
# them, and clean labels of overlapping classes would look the same.
_MAX_AMBIGUITY = 0.2
# The noisy model contains the noiseless one. A gain that it cannot mostly match is overfitting.
_MIN_SHARED_GAIN = 2 / 3


@dataclass(frozen=True, eq=False)
class LabelModel:
    """A hypothesis, evaluated on every row.

    Attributes:
        predictions: The most probable class of each row's image, with the row left out.
        gain: The held-out log-likelihood of the annotations, above that without the images.
        noiseless_penalty: How improbable the spread of its classes makes noiseless labels.
        logits: The held-out `(N, C)` logits times the hypothesis's sharpening, if requested.
    """

    label_quality: LabelQuality
    classifier: Classifier
    history: History
    predictions: np.ndarray
    gain: float
    noiseless_penalty: float
    logits: np.ndarray | None


def fit_label_model(
    data: Dataset,
    groups: np.ndarray,
    embeddings: np.ndarray,
    annotations: Annotations,
    rng: np.random.Generator,
    *,
    keep_logits: bool = False,
) -> LabelModel:
    """`groups` maps each row of `data` to a row of `embeddings` and of `annotations`."""
    checked = np.flatnonzero(~annotations.unchecked)
    checked = checked if len(checked) else np.arange(len(annotations))
    sample = np.sort(rng.permutation(checked)[:MAX_SAMPLE_ROWS])
    row_count, class_count = len(checked), annotations.class_count
    leak = min(_LEAK_PER_ROW * row_count, _MAX_LEAK)

    def evaluate(hypothesis: Hypothesis) -> LabelModel:
        return _evaluate(hypothesis, data, groups, annotations, sample, keep_logits)

    best = means = evaluate(fit_class_means(embeddings, annotations, sample))
    rivals, may_be_clean = [means], False
    if is_kernel_fit_feasible(row_count, class_count):
        kernel_em = KernelEM(embeddings, annotations, sample, rng)
        kernel = evaluate(kernel_em.fit_noisy())
        rivals.append(kernel)
        # The kernel's calibration has seen the labels that score it. The penalty is capped so
        # that a model which explains nothing cannot win.
        overfit = min(_LINK_OVERFIT + class_count / 2 + leak, max(kernel.gain, 0) / 2)
        best = kernel if kernel.gain - overfit > means.gain else means
        # Classes that overlap look like noise to both, so compare with noiseless labels too.
        plain = evaluate(kernel_em.fit_noiseless())
        margin = plain.gain - (class_count - 1) ** 2 / 2 - max(kernel.gain, means.gain)
        may_be_clean = margin > 0 and kernel.gain > _MIN_SHARED_GAIN * plain.gain
        if may_be_clean and margin > best.noiseless_penalty:
            best = plain

    rates = [each.label_quality.estimated_noise_rate for each in rivals]
    if best.gain < 1 + class_count + leak:
        # A gain of a nat for each class is chance. Unpredictable labels are not known to be right.
        return _set_interval(rivals[int(np.argmax(rates))], 0, 1)
    estimate = best.label_quality.estimated_noise_rate
    low, high = best.label_quality.noise_rate_interval
    # Where the rivals disagree, the choice between them is itself uncertain. Without a rival,
    # nothing shows whether the class means have settled on another division of a few rows.
    unchallenged = _UNCHALLENGED_MARGIN / np.sqrt(row_count) if len(rivals) == 1 else 0
    low -= max(estimate - min(rates), 0) / 2 + unchallenged
    high += max(max(rates) - estimate, 0) / 2 + unchallenged
    return _set_interval(best, 0 if may_be_clean else low, high)


def _set_interval(model: LabelModel, low: float, high: float) -> LabelModel:
    interval = float(max(low, 0)), float(min(high, 1))
    return replace(model, label_quality=replace(model.label_quality, noise_rate_interval=interval))


def _evaluate(
    hypothesis: Hypothesis,
    data: Dataset,
    groups: np.ndarray,
    annotations: Annotations,
    sample: np.ndarray,
    keep_logits: bool,
) -> LabelModel:
    row_count, class_count = len(data), annotations.class_count
    confirmed = np.zeros(row_count, bool) if data.confirmed is None else data.confirmed
    clean, runner_up, losses, ambiguity, gains = np.empty((5, row_count), np.float32)
    alternatives, predictions = np.empty((2, row_count), data.labels.dtype)
    counts = np.zeros((class_count, class_count))
    observed = np.where(annotations.labels == UNLABELLED, annotations.decisions, annotations.labels)
    frequencies = np.bincount(observed, minlength=class_count) / len(annotations)
    kept_logits = np.empty((row_count, class_count), np.float32) if keep_logits else None
    for rows in iterate_chunks(row_count, class_count):
        chunk, labels = annotations[groups[rows]], data.labels[rows]
        logits = hypothesis.compute_held_out_logits(groups[rows])
        if kept_logits is not None:
            kept_logits[rows] = hypothesis.sharpening * logits
        probabilities = softmax(logits, axis=1) + 1e-20
        given = np.arange(len(chunk)), labels
        losses[rows] = -np.log(probabilities[given])
        predictions[rows] = probabilities.argmax(axis=1)
        ambiguity[rows] = 1 - probabilities.max(axis=1)
        likelihood = np.vecdot(probabilities, hypothesis.matrix.T[observed[groups[rows]]])
        gains[rows] = np.log(likelihood / frequencies[observed[groups[rows]]] + 1e-30)
        posterior = hypothesis.compute_posterior(logits, chunk)
        clean[rows] = posterior[given]
        posterior[confirmed[rows]] = 0
        posterior[given] += confirmed[rows]
        counts += count_by_label(posterior, labels)
        posterior[given] = -1
        alternatives[rows], runner_up[rows] = posterior.argmax(axis=1), posterior.max(axis=1)

    # Confirmed labels stand, but the interval allows for those that still look wrong.
    unverified = np.mean(np.where(confirmed, 1 - clean, annotations.unchecked[groups]))
    clean[confirmed] = 1
    log_prior = np.log(counts.sum(axis=1) + 0.5).astype(np.float32)
    sample = thin_rows(sample, class_count, _INTERVAL_ROWS)
    logits = hypothesis.compute_held_out_logits(sample) - log_prior
    noise = NoisePosterior.fit(logits, log_prior, annotations[sample], hypothesis.matrix)
    margin = _AMBIGUITY_MARGIN * np.mean(ambiguity * ~confirmed)
    margin += _SAMPLING_MARGIN * np.sqrt((~confirmed).mean() / len(sample))
    # The sample's quantiles are moved to the estimate of all the rows.
    estimate = 1 - clean.mean()
    shift = estimate - 1 + clean[np.unique(groups, return_index=True)[1][sample]].mean()
    low, high = (noise.compute_rate_quantile(level, len(sample)) + shift for level in (0.05, 0.95))

    low = min(low, estimate) - margin if ambiguity.mean() < _MAX_AMBIGUITY else 0
    label_quality = LabelQuality(
        data.ids,
        data.class_names,
        data.labels,
        alternatives,
        clean,
        losses,
        counts,
        (low, max(high, estimate) + margin + unverified),
        data.confirmed,
        suggested_probability=np.where(clean < 0.5, runner_up, clean),
    )
    weights = ~annotations.unchecked[groups] / np.bincount(groups)[groups]
    gain = float(gains @ weights)
    return LabelModel(
        label_quality,
        hypothesis.classifier,
        hypothesis.history,
        predictions,
        gain,
        noise.noiseless_penalty,
        kept_logits,
    )
