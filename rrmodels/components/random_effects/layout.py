"""The rows of a grouped likelihood, with identical rows and identical groups merged."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from rrmodels.data.patterns import Patterns
from rrmodels.likelihood.cells import Cells
from rrmodels.validation import Array


class Layout(NamedTuple):
    """The cells of the distinct groups, and each row's cell."""

    cells: Cells
    edges: Array
    counts: Array
    patterns: Patterns


def build_layout(cells: Cells, patterns: Patterns, groups: Array, counts: Array) -> Layout:
    """Merge each group's rows that have the same cell in `patterns`, then identical groups."""
    codes = patterns.get_codes(len(groups))
    keys, pair = np.unique(groups * len(cells) + codes, return_inverse=True)
    group_index, codes = np.divmod(keys, len(cells))
    counts, sizes = np.bincount(pair, counts), np.bincount(group_index)
    edges = np.append(0, sizes.cumsum())
    distinct = np.arange(len(sizes))
    if patterns.codes is not None:
        content = np.column_stack([codes, counts])
        signatures = [content[start:stop].tobytes() for start, stop in pairwise(edges.tolist())]
        distinct = pd.factorize(np.array(signatures, dtype=object))[0]
    is_first = np.diff(np.maximum.accumulate(distinct), prepend=-1) > 0
    is_retained, new_edges = is_first[group_index], np.append(0, sizes[is_first].cumsum())
    cell = (np.arange(len(keys)) + (new_edges[distinct] - edges[:-1])[group_index])[pair]
    representatives = np.empty(new_edges[-1], dtype=np.intp)
    representatives[cell] = np.arange(len(cell))
    cells = cells.take(codes[is_retained])
    return Layout(cells, new_edges, counts[is_retained], Patterns(cell, representatives))
