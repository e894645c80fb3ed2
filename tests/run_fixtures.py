"""A small finished run and images for it, shared by the tests of predict, evaluate and export."""

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

from keras_lnl.export.serving_model import build_serving_model
from keras_lnl.runs.run_directory import RunDirectory


@pytest.fixture(scope="session")
def class_names():
    return ["=1+1", "NA", "猫"]


@pytest.fixture(scope="session")
def classifier():
    """Two convolutional networks that classify whether a 12 x 12 image is red, green or blue."""

    def build_network():
        images = keras.Input((12, 12, 3))
        x = layers.RandomFlip()(layers.Rescaling(1 / 64)(images))
        x = layers.Conv2D(3, 3, kernel_initializer=keras.initializers.RandomNormal(0, 0.05))(x)
        x = layers.Dropout(0.5)(layers.BatchNormalization()(x))
        texture = layers.Dense(3)(layers.Flatten()(layers.Activation("gelu")(x)))
        colour = layers.GlobalAveragePooling2D()(layers.Rescaling(1 / 32)(images))
        return keras.Model(images, texture + colour)

    keras.utils.set_random_seed(0)
    images = keras.Input((12, 12, 3))
    logits = layers.Average()([build_network()(images), build_network()(images)])
    return keras.Model(images, layers.Softmax()(logits))


@pytest.fixture(scope="session")
def run(tmp_path_factory, classifier, class_names):
    """A finished run, which tests must not change."""
    directory = RunDirectory(tmp_path_factory.mktemp("finished") / "run")
    model = build_serving_model(classifier, image_size=(16, 16), class_names=class_names)
    directory.write_model(model, class_names)
    directory.write_summary({"class_names": class_names, "image_size": [16, 16]})
    return directory


@pytest.fixture(scope="session")
def tag_run(tmp_path_factory, class_names):
    """A finished multi-label run, whose tags say which of red, green and blue are bright."""
    images = keras.Input((16, 16, 3))
    logits = layers.Rescaling(1 / 32, -4)(layers.GlobalAveragePooling2D()(images))
    classifier = keras.Model(images, layers.Activation("sigmoid")(logits))
    directory = RunDirectory(tmp_path_factory.mktemp("finished") / "tag_run")
    model = build_serving_model(classifier, image_size=(16, 16), class_names=class_names)
    directory.write_model(model, class_names, multi_label=True)
    directory.write_summary({"class_names": class_names, "multi_label": True})
    return directory


@pytest.fixture
def photos(tmp_path, class_names):
    """Class directories: four red, four green and four blue images of mixed sizes."""
    rng = np.random.default_rng(0)
    for channel, name in enumerate(class_names):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index, size in enumerate([(16, 16), (40, 61), (53, 20), (9, 11)]):
            pixels = rng.integers(0, 100, (*size, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{index}.png")
    return tmp_path / "photos"
