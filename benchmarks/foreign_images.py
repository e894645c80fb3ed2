"""Embeddings of images from other data sets, scaled as each data set's own images are.

Otherwise their resolution alone would give them away.
"""

import numpy as np
from audit_data import load_embeddings

from keras_lnl.data import load_source

IMAGE_COUNT, CIFAR_BIRD = 800, 2


def load_far_images(tasks, options):
    """By the name of each task, a dictionary of the embeddings of each foreign source."""

    def get_small_flowers():
        images = load_source(options.flowers, image_size=32).train.images
        return images[np.random.default_rng(0).permutation(len(images))[:IMAGE_COUNT]]

    def get_cifar_images():
        data = load_source("cifar10", data_dir=options.cifar10).train
        return data.images[np.flatnonzero(data.labels != CIFAR_BIRD)[:IMAGE_COUNT]]

    flowers = load_embeddings(options.embeddings / "flowers-32px.npy", get_small_flowers, 112)
    cifar = load_embeddings(options.embeddings / "cifar10-at-140.npy", get_cifar_images, 140)
    own = {name: task.train.images[:1500] for name, task in tasks.items()}
    return {
        "flowers": {"birds": own["birds"], "cifar10": cifar},
        "birds": {"flowers": own["flowers"], "cifar10": cifar},
        "cifar10": {"flowers": flowers, "fashion_mnist": own["fashion_mnist"]},
        "fashion_mnist": {"flowers": flowers, "cifar10": own["cifar10"]},
    }
