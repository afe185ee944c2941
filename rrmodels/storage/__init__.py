"""The saved format: one dict of plain values and numpy arrays, with a format number."""

from rrmodels.storage.codec import saved, transient
from rrmodels.storage.files import FORMAT, load_namespace, read, reduce, restore, write

# Every saved file names this import path, and no other part of rrmodels.
restore.__module__ = __name__

__all__ = ["FORMAT", "load_namespace", "read", "reduce", "restore", "saved", "transient", "write"]
