"""report.html: one self-contained page about a run, where a person can review the suspects."""

from keras_lnl.report.held_out import HeldOutAudit
from keras_lnl.report.run_page import write_report

__all__ = ["HeldOutAudit", "write_report"]
