"""One HTML file that shows what an experiment made, cost and achieved, or what a proxy chose."""

from midharness_eval.report.stage import write_recording_report, write_report

__all__ = ["write_recording_report", "write_report"]
