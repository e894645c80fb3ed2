"""LongReMix (Cordeiro et al., 2023)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_lnl.epoch import Epoch, Split
from keras_lnl.errors import check_range
from keras_lnl.models.dividemix import DivideMix
from keras_lnl.trainers.plan import Plan

# Fractions of the run.
CORE_SEARCH_START, SECOND_STAGE_START = 0.25, 0.5
# In a very short run the second stage may begin too late to train anew.
LATEST_RESTART = 0.6


@keras.saving.register_keras_serializable("keras_lnl")
class LongReMix(DivideMix):
    """DivideMix twice: once to find a core of clean rows, then afresh with that core trusted.

    The first half of the run trusts only rows that pass the split several times in a row. The core
    is the largest such set in that stage's second half. The other half of the run has its own
    warm-up and learning-rate schedule, and epochs as long as if every row were trusted.

    Args:
        streak_epochs: How many times in a row a row must pass.
    """

    supports_multi_label = False

    def __init__(
        self,
        network: keras.Model | Sequence[keras.Model],
        *,
        streak_epochs: int = 5,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        self.streak_epochs = check_range("streak_epochs", streak_epochs, 1)

    @classmethod
    def get_default_warmup_epochs(cls, epochs: int) -> int:
        return super().get_default_warmup_epochs(epochs // 2)

    def get_rate_factor(self, progress: float) -> float:
        if progress < SECOND_STAGE_START:
            return 1.0
        return super().get_rate_factor((progress - SECOND_STAGE_START) / (1 - SECOND_STAGE_START))

    def needs_split(self, epoch: Epoch) -> bool:
        return not (
            epoch.warming_up or self._should_restart(epoch) or self._is_in_second_warmup(epoch)
        )

    def plan_epoch(self, epoch: Epoch) -> Plan:
        memory = epoch.memory
        if self._should_restart(epoch):
            for name, weight in self._get_network_weights().items():
                weight.assign(memory.pop(name))
            # As long as the first warm-up, but at most a third of what is left.
            length = min(float(memory["warmup_share"]), (1 - epoch.progress) / 3)
            memory["warm_until"] = np.array(epoch.progress + length - 1e-9)
            epoch.warming_up = True
        elif self._is_in_second_warmup(epoch):
            epoch.warming_up = True
        elif "warm_until" not in memory and "initial/0" not in memory:
            memory.update(
                {name: w.numpy().copy() for name, w in self._get_network_weights().items()}
            )
        return super().plan_epoch(epoch)

    def plan(self, epoch: Epoch) -> Plan:
        assert self.run is not None and epoch.split is not None
        memory = epoch.memory
        if not self._is_in_second_stage(epoch):
            memory.setdefault("warmup_share", np.array(epoch.progress))
            consistent = self._get_consistently_clean_mask(epoch, epoch.split, len(self.run.data))
            searching = epoch.progress >= CORE_SEARCH_START
            # Until the search starts, the latest set serves as the core.
            if consistent[0].sum() > memory.get("core_size", -1):
                memory.update(
                    core=consistent[0], core_size=np.array(consistent[0].sum() * searching)
                )
            epoch.split = Split(epoch.split.clean_probability, consistent[:, epoch.rows])
            return Plan("core search", super().plan(epoch).lessons)
        effective_epoch = self.run.schedule.get_effective_epoch(epoch.number)
        memory.setdefault("second_ramp_start", np.array(effective_epoch))
        core, split = memory["core"][epoch.rows], epoch.split
        epoch.split = Split(
            np.where(core, 1, split.clean_probability),
            split.trusted | core,
            None if split.labels is None else np.where(core, epoch.labels, split.labels),
        )
        return self.co_divide(epoch, len(epoch) // epoch.batch_size + 1)

    def get_constants(self, epoch: Epoch, trusted: np.ndarray) -> dict[str, Any]:
        constants = super().get_constants(epoch, trusted)
        start = epoch.memory.get("second_ramp_start", constants["ramp_start"])
        return constants | {"ramp_start": start}

    def _get_consistently_clean_mask(
        self, epoch: Epoch, split: Split, row_count: int
    ) -> np.ndarray:
        """For each network and row of the whole set, whether the latest splits trusted it."""
        # Counts down to 0 after a failure. A row that is yet to be scored needs one pass.
        remaining_passes = epoch.memory.setdefault(
            "passes_owed", np.ones((self.num_networks, row_count), int)
        )
        # A row that the split has relabelled did not pass with its given label.
        passed = split.trusted & (epoch.effective_labels == epoch.labels)
        fewer = np.maximum(remaining_passes[:, epoch.rows] - 1, 0)
        remaining_passes[:, epoch.rows] = np.where(passed, fewer, self.streak_epochs)
        return remaining_passes == 0

    def _is_in_second_stage(self, epoch: Epoch) -> bool:
        begun = "warm_until" in epoch.memory
        return begun or ("core" in epoch.memory and epoch.progress >= SECOND_STAGE_START)

    def _should_restart(self, epoch: Epoch) -> bool:
        due = self._is_in_second_stage(epoch) and "warm_until" not in epoch.memory
        return due and epoch.progress <= LATEST_RESTART

    def _is_in_second_warmup(self, epoch: Epoch) -> bool:
        over = "second_ramp_start" in epoch.memory
        return not over and bool(epoch.progress < epoch.memory.get("warm_until", 0))

    def _get_network_weights(self) -> dict[str, keras.Variable]:
        weights = [weight for network in self.networks for weight in network.weights]
        return {f"initial/{index}": weight for index, weight in enumerate(weights)}
