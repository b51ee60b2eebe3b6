# cython: boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Which terms stand in which examples: a sparse matrix of ones, and the fit's loops over it.

This module is compiled, as `text.reading` is.
"""

from collections.abc import Iterable

import cython
import numpy as np
from numpy.typing import NDArray

from filterd.classifier.table import Floats


@cython.final
@cython.cclass
class Presence:
    """A row for each example, and a column for each term that any of them has.

    Columns are numbered in the order that their terms first appear. That puts the common terms
    together, and the rare ones of each example too, so the loops seldom miss the processor's cache.
    """

    terms = cython.declare(object, visibility="readonly")
    """The term of each column."""
    sizes = cython.declare(object, visibility="readonly")
    """The number of terms in each row."""
    _starts = cython.declare(cython.longlong[::1])
    _columns = cython.declare(cython.int[::1])

    def __init__(self, rows: Iterable[NDArray[np.int32]], possible_terms: int) -> None:
        """No row has a term twice."""
        found, ends = bytearray(), [0]
        for row in rows:
            found.extend(row.data)
            ends.append(len(found) // 4)
        self._starts = np.array(ends, np.longlong).data
        self.sizes = np.diff(ends).astype(np.float32)
        columns: cython.int[::1] = memoryview(found).cast("i")
        # For each term that has appeared, its column plus 1.
        numbers: cython.int[::1] = np.zeros(possible_terms, np.int32).data
        terms: cython.int[::1] = np.zeros(possible_terms, np.int32).data
        count: cython.int = 0
        at: cython.longlong
        for at in range(len(columns)):
            term: cython.int = columns[at]
            if not numbers[term]:
                terms[count] = term
                count += 1
                numbers[term] = count
            columns[at] = numbers[term] - 1
        self._columns, self.terms = columns, np.asarray(terms)[:count].astype(np.intp)

    def row_sums(self, of_terms: Floats) -> Floats:
        """For each example, the sum of its terms' values."""
        assert len(of_terms) == len(self.terms)
        values: cython.float[::1] = np.ascontiguousarray(of_terms, np.float32).data
        sums: cython.float[::1] = np.zeros(len(self.sizes), np.float32).data
        row: cython.int
        at: cython.longlong
        for row in range(len(sums)):
            total: cython.double = 0
            for at in range(self._starts[row], self._starts[row + 1]):
                total += values[self._columns[at]]
            sums[row] = total
        return np.asarray(sums)

    def column_sums(self, of_examples: Floats | NDArray[np.bool_]) -> Floats:
        """For each term, the sum of the values of the examples that have it."""
        assert len(of_examples) == len(self.sizes)
        values: cython.float[::1] = np.ascontiguousarray(of_examples, np.float32).data
        sums: cython.float[::1] = np.zeros(len(self.terms), np.float32).data
        row: cython.int
        at: cython.longlong
        for row in range(len(values)):
            value: cython.float = values[row]
            if value:
                for at in range(self._starts[row], self._starts[row + 1]):
                    sums[self._columns[at]] += value
        return np.asarray(sums)

    def descend(
        self,
        rows: cython.int[::1],
        constants: cython.float[:, ::1],
        duals: cython.float[::1],
        gradients: cython.float[::1],
        of_terms: cython.float[:, ::1],
    ) -> None:
        """One pass of `solver.solve`, which says what the arrays hold, over these rows."""
        place: cython.int
        at: cython.longlong
        for place in range(len(rows)):
            row: cython.int = rows[place]
            factor: cython.double = constants[row, 0]
            gap: cython.double = constants[row, 1]
            slack: cython.double = constants[row, 2]
            curvature: cython.double = constants[row, 3]
            dual: cython.double = duals[row]
            total: cython.double = 0
            for at in range(self._starts[row], self._starts[row + 1]):
                total += of_terms[self._columns[at], 0]
            gradient: cython.double = factor * total - gap + slack * dual
            change: cython.double = max(-gradient / curvature, -dual)
            duals[row], gradients[row] = dual + change, gradient
            if change:
                change *= factor
                for at in range(self._starts[row], self._starts[row + 1]):
                    column: cython.int = self._columns[at]
                    of_terms[column, 0] += change * of_terms[column, 1]
