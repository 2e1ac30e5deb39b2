"""`lastword doctor`: verify a machine and a model, in a report that can be pasted."""

from lastword.cli.doctor.command import FLAG_GROUPS, add_arguments, run

__all__ = ["FLAG_GROUPS", "add_arguments", "run"]
