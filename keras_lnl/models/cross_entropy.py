"""The baseline."""

import keras

from keras_lnl.epoch import Epoch
from keras_lnl.models.base import NoisyLabelModel
from keras_lnl.trainers.plan import Plan


@keras.saving.register_keras_serializable("keras_lnl")
class CrossEntropy(NoisyLabelModel):
    """Plain training, which uses every label as given."""

    default_warmup_epochs = 0
    is_supervised = True
    supports_multi_label = True

    def plan(self, epoch: Epoch) -> Plan:
        return Plan("supervised", [self.make_supervised_lesson(self.networks[0], epoch)])
