"""A method from outside the package: generalised cross-entropy on the rows that a split trusts."""

import keras
from keras import ops

import keras_lnl as lnl
from keras_lnl.models import Lesson, NoisyLabelModel, Plan


@keras.saving.register_keras_serializable("example")
class TrustedGCE(NoisyLabelModel):
    default_split = lnl.callbacks.GMMSplit
    default_warmup_epochs = 3

    # Keyword-only arguments, kept under their own names, are the method's settings.
    def __init__(self, network, *, q=0.7, **kwargs):
        super().__init__(network, **kwargs)
        self.q = q

    def plan(self, epoch):
        """NumPy, once an epoch: which rows to train on."""
        trusted = epoch.split.trusted[0]
        rows = epoch.batches(trusted if trusted.any() else None)
        batches = {"images": rows, "labels": epoch.labels[rows]}
        return Plan("trusted", [Lesson(self.gce_loss, (self.networks[0],), batches)])

    def gce_loss(self, batch, network):
        """keras.ops, once a step: `(1 - p^q) / q` of the given label's probability."""
        logits = self.logits(network, self.augment(batch["images"]))
        log_given = ops.sum(self.one_hot(batch["labels"]) * ops.log_softmax(logits), axis=-1)
        return {"loss": ops.mean(1 - ops.exp(self.q * log_given)) / self.q}


lnl.runs.register_method("trusted-gce", TrustedGCE)

if __name__ == "__main__":
    run = lnl.runs.fit("digits", method="trusted-gce", noise="sym:0.5", epochs=15, q=0.5)
    print(run.read_summary()["test_accuracy"])
