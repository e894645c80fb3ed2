"""The audit of multi-label data. Only `head` imports Keras."""
