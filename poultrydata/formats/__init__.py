"""Label formats: reading any of them from a path, writing them, and accounting for every box."""

from poultrydata.formats.inspection import Inspection, inspect
from poultrydata.formats.ledger import Ledger
from poultrydata.formats.loading import LoadOptions, Reading, as_dataset, load, read_source
from poultrydata.formats.merging import convert, merge
from poultrydata.formats.naming import unique_names
from poultrydata.formats.samples import write_samples
from poultrydata.formats.saving import moved, save, write_dataset
from poultrydata.formats.table import FORMATS, WRITABLE
from poultrydata.media.images import copy_image

__all__ = [
    "FORMATS",
    "WRITABLE",
    "Inspection",
    "Ledger",
    "LoadOptions",
    "Reading",
    "as_dataset",
    "convert",
    "copy_image",
    "inspect",
    "load",
    "merge",
    "moved",
    "read_source",
    "save",
    "unique_names",
    "write_dataset",
    "write_samples",
]
