"""The `keras-lnl` command: parse, call `keras_lnl`, print."""
