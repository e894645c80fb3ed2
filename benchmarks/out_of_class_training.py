"""Fits the network that weighs the out-of-class evidence, and rewrites its weights.

    python benchmarks/out_of_class_training.py --cifar10 DIR --fashion-mnist DIR --flowers DIR \
        --birds DIR --human CIFAR-10_human.pt --embeddings DIR

The simulated data sets vary in size, imbalance, noise, missing labels and embedding geometry. Many
have nothing foreign, but overlapping, rare or mixed classes, which must not look foreign.
"""

import warnings

import numpy as np
from audit_data import load_task, make_parser
from audit_sweep import NAMES, load_human_labels
from foreign_images import load_far_images
from sklearn.neural_network import MLPClassifier

from keras_lnl.auditing.out_of_class import ROUNDS, WEIGHTS_PATH, prepare_evidence, stack_evidence
from keras_lnl.data.dataset import UNLABELLED

SEED, CASE_COUNT, HIDDEN_WIDTH = 100, 1800, 48
FRACTIONS = 0, 0, 0.005, 0.01, 0.02, 0.02, 0.05, 0.05, 0.1, 0.2, 0.3, 0.4


def draw_case(sets, far_images, human_labels, rng):
    """Embeddings, labels, and a mask of the foreign rows."""

    def choose(*values):
        return values[rng.integers(len(values))]

    name = choose(*NAMES, *NAMES[:3], "synthetic")
    x, true_labels = make_clusters(rng) if name == "synthetic" else sets[name]
    total = true_labels.max() + 1
    class_count = min(choose(2, 3, 4, 5, 8, 10, 25, 40), total - choose(0, 1, 1))
    order = rng.permutation(total)
    classes, size = order[true_labels], choose(150, 400, 400, 1200, 1200, 1200, 4000)
    weights = choose(1, 1, 1, 3, 10, 30) ** -np.linspace(0, 1, class_count)
    sizes = np.maximum(size * weights / weights.sum(), 6).astype(int)
    rows = np.concatenate(
        [rng.permutation(np.flatnonzero(classes == c))[:count] for c, count in enumerate(sizes)]
    )
    kind, rate = choose("sym", "sym", "sym", "pair", "human"), choose(0, *rng.uniform(0, 0.55, 5))
    rate = min(rate, 0.35 if kind == "pair" else 0.75 * (1 - 1 / class_count))
    shifts = 1 if kind == "pair" else rng.integers(1, class_count, len(rows))
    labels = (classes[rows] + shifts * (rng.random(len(rows)) < rate)) % class_count
    if kind == "human" and name == "cifar10":
        given = order[human_labels[choose("aggre", "random1", "worst")][rows]]
        labels = np.where(given < class_count, given, classes[rows])

    sources = [x[classes >= class_count]]
    if name == "synthetic":  # Or isolated rows, which resemble nothing.
        sources = choose(sources, [rng.permuted(x, axis=choose(0, 1))])
    else:
        far = [far_images[name][source] for source in rng.permutation(list(far_images[name]))]
        sources = choose(sources, sources, sources, far[:1], far[:1], far, [*far, *sources])
    pool, fraction = np.concatenate(sources), choose(*FRACTIONS)
    foreign = pool[rng.permutation(len(pool))[: int(len(rows) * fraction / (1 - fraction))]]
    labels = np.r_[labels, np.zeros(len(foreign), int)]
    is_foreign = np.arange(len(labels)) >= len(rows)
    if rng.random() < 0.08:  # With one label, they are part of that class.
        labels[is_foreign] = rng.integers(1, class_count, len(foreign)) * (
            rng.random(len(foreign)) < rate
        )
        is_foreign[:] = False
    else:
        distribution = choose(labels[: len(rows)], np.arange(class_count))
        labels[is_foreign] = rng.choice(distribution, len(foreign))
    labels[rng.random(len(labels)) < choose(*[0] * 10, 0.3, 0.6, 0.9)] = UNLABELLED
    return distort_embeddings(np.r_[x[rows], foreign], rng), labels, is_foreign


def make_clusters(rng):
    """Gaussian classes, from overlapping to far apart."""
    class_count, width = rng.choice([4, 7, 12, 30]), rng.choice([128, 384])
    labels = np.arange(3000) % class_count
    centres = np.exp(rng.uniform(-2, 0.3)) * rng.normal(size=(class_count, width))
    offset = rng.choice([0, 1]) * rng.normal(size=width)
    return centres[labels] + offset + rng.normal(size=(len(labels), width)), labels


def distort_embeddings(x, rng):
    """Stands in for other networks: centred, rectified, narrower or weaker features."""
    kind = rng.choice(["none", "centred", "rectified", "half", "blurred"], p=[0.6, *[0.1] * 4])
    if kind == "centred":
        x = x - x.mean(axis=0)
    elif kind == "rectified":
        x = (x + x.std()).clip(0)
    elif kind == "half" and x.shape[1] >= 256:
        x = np.split(x, 2, axis=1)[rng.integers(2)]
    elif kind == "blurred":
        x = x + rng.choice([1, 2, 4]) * np.sqrt(x.var(axis=0).mean()) * rng.normal(size=x.shape)
    return x.astype(np.float32)


def fit_network(cases, rng):
    """Each round adds the evidence under the latest network's beliefs to the training rows."""
    network = MLPClassifier(
        (HIDDEN_WIDTH,), alpha=0.01, batch_size=512, max_iter=8, warm_start=True, random_state=0
    )
    beliefs = [np.zeros(len(is_foreign), np.float32) for _, is_foreign in cases]
    parts = []
    for index in range(ROUNDS + 1):
        inputs = []
        for (evidence, is_foreign), belief in zip(cases, beliefs, strict=True):
            inputs.append(stack_evidence(named := evidence(belief)))
            # Easy rows are subsampled and reweighted. Each case then counts about equally.
            rates = np.where(is_foreign, 40 / (is_foreign.sum() + 1), 25 / len(belief) + 2 * belief)
            rates = (rates + 0.05 * (index == 0)).clip(0, 1)
            kept = rng.random(len(rates)) < rates
            weight = (len(rates) * (is_foreign.mean() + 0.03)) ** -0.5
            parts.append((inputs[-1][kept], is_foreign[kept], weight / rates[kept]))
        x, y, weights = map(np.concatenate, zip(*parts, strict=True))
        for rate in [0.004] if index < ROUNDS else [0.004, 0.002, 0.001, 0.0003]:
            network.set_params(learning_rate_init=rate)
            network.fit(x, y, sample_weight=np.float32(weights / weights.mean()))
        beliefs = [network.predict_proba(each)[:, 1].clip(1e-5, 1 - 1e-5) for each in inputs]
    return network, list(named)


def write_weights(network, names):
    def format_values(values):
        return np.round(np.float64(values), 2).tolist()

    lines = [
        "# Written by benchmarks/out_of_class_training.py.",
        f"hidden_bias = {format_values(network.intercepts_[0])}",
        f"output_weights = {format_values(network.coefs_[1][:, 0])}",
        f"output_bias = {format_values(network.intercepts_[1][0])}",
        "\n[hidden_weights]",
        *(f"{n} = {format_values(w)}" for n, w in zip(names, network.coefs_[0], strict=True)),
    ]
    WEIGHTS_PATH.write_text("\n".join(lines) + "\n")


def main():
    options = make_parser(__doc__).parse_args()
    tasks = {name: load_task(name, options) for name in NAMES}
    sets = {name: (task.train.images, task.train.labels) for name, task in tasks.items()}
    far_images = load_far_images(tasks, options)
    human_labels, rng, cases = load_human_labels(options), np.random.default_rng(SEED), []
    for _ in range(CASE_COUNT):
        x, labels, is_foreign = draw_case(sets, far_images, human_labels, rng)
        if (evidence := prepare_evidence(x, labels)) is not None:
            cases.append((evidence, is_foreign))
    warnings.simplefilter("ignore")  # The iteration limit is intended.
    write_weights(*fit_network(cases, rng))


if __name__ == "__main__":
    main()
