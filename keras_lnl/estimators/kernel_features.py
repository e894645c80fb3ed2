"""Features on which a linear model behaves like a kernel machine."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

KERNEL_GAMMA = 2.0
BIAS_FEATURE = 0.5
_CHUNK_ROWS = 4096
_ROWS_PER_LANDMARK = 40
_MAX_LANDMARKS = 2000


@dataclass(frozen=True, eq=False)
class Directions:
    """`unit([(x - centre) / radius, BIAS_FEATURE])`. The constant preserves `|x - centre|`."""

    centre: np.ndarray
    radius: float

    @classmethod
    def fit(cls, embeddings: np.ndarray) -> Self:
        centre = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32)
        return cls(centre, float(np.sqrt(embeddings.var(axis=0, dtype=np.float64).sum())) or 1.0)

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        # In place: `normalize` and the copies before it would add a third to a prediction's time.
        lifted = np.empty((len(embeddings), len(self.centre) + 1), np.float32)
        np.subtract(embeddings, self.centre, out=lifted[:, :-1])
        lifted[:, -1] = BIAS_FEATURE * self.radius
        lifted /= self.radius
        lifted /= np.sqrt(np.vecdot(lifted, lifted))[:, None]
        return lifted


@dataclass(frozen=True, eq=False)
class KernelFeatures:
    """An embedding's direction `u`, and a Nyström map of the Gaussian kernel between directions.

    `features = [u, exp(KERNEL_GAMMA (u landmarks' - 1)) whitening]`.
    """

    directions: Directions
    landmarks: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, embeddings: np.ndarray, landmark_count: int, rng: np.random.Generator) -> Self:
        """Chooses the landmarks by clustering the embeddings. No label is seen."""
        sample = embeddings[rng.permutation(len(embeddings))[: landmark_count * _ROWS_PER_LANDMARK]]
        directions = Directions.fit(sample)
        unit = directions(sample)
        landmarks = refine_landmarks(unit[:landmark_count], unit)
        gram = compute_kernel(landmarks, landmarks).astype(np.float64)
        values, vectors = eigh(gram, driver="evd")
        kept = values > 1e-5 * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        return cls(directions, landmarks, whitening.astype(np.float32))

    @property
    def width(self) -> int:
        """The number of features."""
        return self.landmarks.shape[1] + self.whitening.shape[1]

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        features = np.empty((len(embeddings), self.width), np.float32)
        for rows in gen_batches(len(embeddings), _CHUNK_ROWS):
            unit = self.directions(embeddings[rows])
            mapped = compute_kernel(unit, self.landmarks) @ self.whitening
            np.concatenate([unit, mapped], axis=1, out=features[rows])
        return features

    def project(self, embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`self(embeddings) @ weights`, without making the features."""
        direct, mapped = np.split(weights, [self.landmarks.shape[1]])
        unit = self.directions(embeddings)
        kernel = compute_kernel(unit, self.landmarks)
        return unit @ direct + np.linalg.multi_dot([kernel, self.whitening, mapped])


def get_landmark_count(class_count: int, minimum: int) -> int:
    """Two for each class, within bounds."""
    return int(np.clip(2 * class_count, minimum, _MAX_LANDMARKS))


def refine_landmarks(landmarks: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Two rounds of spherical k-means on unit rows, which gains little from more."""
    rows = np.arange(len(unit))
    for _ in range(2):
        nearest = (unit @ landmarks.T).argmax(axis=1)
        members = csr_array(
            (np.ones_like(rows, np.float32), (nearest, rows)), (len(landmarks), len(rows))
        )
        landmarks = normalize(members @ unit + 1e-3 * landmarks)
    return landmarks


def compute_kernel(unit: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The Gaussian kernel between unit rows, shape `(N, len(landmarks))`."""
    exponents = unit @ landmarks.T
    exponents -= 1
    exponents *= KERNEL_GAMMA
    return np.exp(exponents, out=exponents)
