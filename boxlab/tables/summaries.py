"""Finds the rows that summarise others: totals, subtotals, means and further statistics.

Arithmetic shows them in any language. Since a measurement can equal a sum by chance, each row gets
a score: the surprisal, in nats, of its agreement with a statistic and of its label, less the
logarithm of the number of places and statistics that were tried.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import InputError
from boxlab.tables.cells import Cell, as_text, is_missing
from boxlab.tables.table import Table, on_lines

Indices: TypeAlias = NDArray[np.intp]

CERTAIN = 10.0  # a row with this score is left out
DOUBTFUL = 6.0  # and one with this is refused
_TELLING = 2.5  # adds to the score of other rows
_RARE = 0.4  # the surprisal of a label that sets its row apart
_EDGE = 14  # the longest run of statistics at either end of a table
_COLUMNS = 10  # of numbers, which are enough to judge a row by
_LABEL_COLUMNS = 2  # the first ones, which is where a summary is named
_FEW = 40  # rows with a rare label, or levels of a column, that are tried one by one
# A total that is out of date, or that covers rows kept elsewhere, has only its name to show.
_NAMED = re.compile(
    r"((grand )?total[se]?|sum|summe|gesamt|somme|mean|average|avg|mittelwert|moyenne)( \(.*\))?:?",
    re.IGNORECASE,
)
_UNKNOWN = "summary"


class Match(NamedTuple):
    row: int
    statistic: str
    block: int  # tells apart the sets of rows, and the forms of one statistic
    score: float
    is_sure: bool = True  # or else it counts towards the others, and is itself in doubt


@np.errstate(all="ignore")  # a statistic that is undefined matches nothing
def without_summaries(table: Table) -> Table:
    """The table without such rows, and with a note. A row that may be one is refused."""
    if len(table) < 2 or (finder := _Finder.of(table)) is None:
        return table
    kept = np.ones(len(table), dtype=bool)
    found: dict[str, list[int]] = {}
    while True:  # a summary may follow its rows or precede them, and one can hide another
        if len(rows := np.flatnonzero(kept)) < 2:
            break
        matches = max(
            finder.search(rows), finder.search(rows[::-1]), finder.total(rows), key=_total
        )
        if _total(matches) < DOUBTFUL:
            break
        if _total(matches) < CERTAIN:
            best = max(matches, key=lambda match: match.score)
            raise _doubt(table, best.row, f"equals the {best.statistic} of other rows")
        kept[[match.row for match in matches]] = False
        labels_repeat = finder.has_labels and finder.is_unique[kept].mean() < 1 / 3
        for match in matches:
            if match.statistic == _UNKNOWN and not finder.is_named[match.row]:
                if not (labels_repeat and finder.is_set_apart(match.row)):
                    raise _doubt(table, match.row, "stands among the statistics of other rows")
            elif not match.is_sure:
                raise _doubt(table, match.row, f"equals the {match.statistic} of other rows")
            found.setdefault(match.statistic, []).append(table.lines[match.row])
    if not found:
        return table
    notes = [
        f"Skipped {on_lines(sorted(lines))} (the {statistic} of other rows)."
        for statistic, lines in found.items()
    ]
    return replace(
        table,
        columns={name: list(compress(cells, kept)) for name, cells in table.columns.items()},
        lines=list(compress(table.lines, kept)),
        notes=[*table.notes, *notes],
    )


def _doubt(table: Table, row: int, why: str) -> InputError:
    cells = ", ".join(as_text(cells[row])[:20] for cells in list(table.columns.values())[:5])
    return InputError(
        f"{table.source}, line {table.lines[row]}: The row ({cells}) {why}. If it is a summary, "
        "delete it. If it is data, move it to another place among the rows."
    )


@dataclass(frozen=True, eq=False)
class _Finder:
    """Arrays have a row for each of the table's, and a column for each of numbers or of labels."""

    values: Floats
    last_digit: Floats  # the place value of each number's last digit
    precision: Floats  # a column's usual last digit
    spacing: Floats  # how far apart the values that a cell could have held lie
    density: Floats  # of the column's values near each one
    frequency: Floats  # of each value among the other rows
    labels: Indices  # coded
    rarity: Floats  # the surprisal of each row's labels
    is_unique: NDArray[np.bool_]  # whether some label of the row resembles no other
    is_named: NDArray[np.bool_]
    has_labels: bool

    @classmethod
    def of(cls, table: Table) -> "_Finder | None":
        numbers: list[Floats] = []
        labels: list[Indices] = []
        rarity = np.zeros(len(table))
        is_unique, is_named = np.zeros((2, len(table)), dtype=bool)
        for place, (name, cells) in enumerate(table.columns.items()):
            if len(numbers) == _COLUMNS:
                break
            values = table.legible_numbers(name)
            gaps = np.isnan(values)
            if (~gaps).sum() > 1 and (2 * gaps.sum() <= len(table) or table.is_numeric(name)):
                if name not in table.unnamed and not _counts_rows(values):
                    numbers.append(values)
                # Text among numbers is a label, and so is a gap where a label would be.
                gaps[gaps] = [not (place and is_missing(c)) for c in compress(cells, gaps)]
                if not gaps.any():
                    continue
                cells = [cell if gap else "0" for cell, gap in zip(cells, gaps, strict=True)]
            elif len(labels) < _LABEL_COLUMNS:
                labels.append(_coded(cells))
            else:
                continue
            alike = _count_alike(cells)
            # Good-Turing: the chance of so rare a label is the share of rows that have one.
            rarer = np.searchsorted(np.sort(alike), alike, side="right")
            rarity = np.maximum(rarity, np.log(len(table) / rarer))
            is_unique |= alike == 1
            for row in np.flatnonzero(alike == 1):
                is_named[row] |= bool(_NAMED.fullmatch(as_text(cells[row])))
        if not numbers:
            return None
        matrix = np.column_stack(numbers)
        parts = [np.column_stack(part) for part in zip(*map(_describe, numbers), strict=True)]
        digit, spacing, density, frequency = parts
        codes = np.array(labels, dtype=np.intp).reshape(len(labels), len(table)).T
        precision = np.nanmedian(np.where(np.isnan(matrix), np.nan, digit), axis=0)
        return cls(
            *(matrix, digit, precision, spacing, density, frequency),
            *(codes, rarity, is_unique, is_named, bool(labels)),
        )

    def is_rare(self, row: int) -> bool:
        return bool(self.rarity[row] > _RARE)

    def is_set_apart(self, row: int) -> bool:
        return bool(self.is_named[row] or (self.is_unique[row] and self.is_rare(row)))

    def _may_be_apart(self, rows: Indices | int) -> NDArray[np.bool_]:
        return np.asarray(self.is_unique[rows] | (not self.has_labels))

    def total(self, rows: Indices) -> list[Match]:
        """The sum of all other rows, wherever it stands, as after sorting."""
        values = self.values[rows]
        is_half = np.isclose(2 * values, np.nansum(values, axis=0), rtol=0.005, atol=0)
        at = int((is_half & (values != 0)).sum(axis=1).argmax())
        match = len(rows) > 3 and self.match(rows[at], _Statistics(np.delete(values, at, axis=0)))
        return [match] if match and match.statistic == "sum" else []

    def search(self, rows: Indices) -> list[Match]:
        """The rows that summarise earlier ones, in this order of rows."""
        # Small subtotals convince only together, but a chance one would spoil the total below it.
        found = self._scan(rows, _TELLING)
        return found and max(self._scan(rows, DOUBTFUL), found, key=_total)

    def _scan(self, rows: Indices, least: float) -> list[Match]:
        found: list[Match] = []
        is_data = np.ones(len(rows), dtype=bool)
        starts = [0]  # of the blocks of data between summaries
        suspects = self._suspects(rows)
        while True:
            for at in self._candidates(rows, starts[-1], suspects):
                if _total(run := self._run(rows, at, is_data, starts)) >= least:
                    break
            else:
                return found
            # The last row of data can pass for the first statistic.
            later = [(at + i, self._run(rows, at + i, is_data, starts)) for i in range(1, len(run))]
            at, run = max([*later[::-1], (at, run)], key=lambda each: _total(each[1]))
            is_sure = _total(run) >= DOUBTFUL or self.is_rare(run[0].row)
            found += [match._replace(is_sure=bool(is_sure)) for match in run]
            is_data[at : at + len(run)] = False
            starts.append(at + len(run))

    def _suspects(self, rows: Indices) -> Indices:
        """Places that are worth every statistic: the end, and rare labels."""
        rare = np.flatnonzero(self.rarity[rows] > 1)
        end = np.arange(max(len(rows) - _EDGE, 1), len(rows))
        end = end[self._may_be_apart(rows[end]) | (self.rarity[rows[end]] > _RARE)]
        return np.unique(np.concatenate([end, rare if len(rare) <= _FEW else end]))

    def _candidates(self, rows: Indices, start: int, suspects: Indices) -> Iterator[int]:
        """The suspects, and the places that agree with the running sum or mean from `start`."""
        done, length = start + 1, 64
        while done < len(rows):  # in growing windows, since the next subtotal is usually near
            window = rows[start : start + length]
            values, counts = self.values[window], np.arange(len(window))[:, None]
            sums = np.nancumsum(values, axis=0) - np.nan_to_num(values)
            filled = np.cumsum(~np.isnan(values), axis=0) - 1
            slack = self.last_digit[window] * 0.501
            agrees = np.abs(values - sums) <= self._slack_of_sum(window, counts)
            agrees |= np.abs(values - sums / np.maximum(filled, 1)) <= slack
            chance = np.maximum(self.spacing[window] * self.density[window], self.frequency[window])
            score = np.where(agrees, -np.log(chance), 0).sum(axis=1) + self.rarity[window]
            is_likely = agrees.any(axis=1) & (score >= _TELLING + np.log1p(counts[:, 0]))
            places = np.union1d(start + np.flatnonzero(is_likely), suspects)
            yield from places[(places >= done) & (places < start + length)].tolist()
            done, length = start + length, 8 * length

    def _run(
        self, rows: Indices, at: int, is_data: NDArray[np.bool_], starts: list[int]
    ) -> list[Match]:
        """The summaries that begin at this place."""
        blocks = _Blocks(self, rows, at, is_data, starts)
        is_last = len(rows) - at <= _EDGE
        run: list[Match] = []
        for row in rows[at : at + _FEW].tolist():
            match = blocks.best_match(row)
            is_apart = self.is_set_apart(row)
            if match and any(match[1:3] == earlier[1:3] for earlier in run):
                match = None  # each statistic is given once
            if self.is_named[row] and (match or (is_last and rows[0] < rows[-1])):
                match = Match(row, match.statistic if match else _UNKNOWN, -1, CERTAIN + 5)
            # The rows between a summary and the end are suspect, unless labelled as data are.
            is_trailing = is_last and _total(run) >= DOUBTFUL and len(rows) - at - len(run) <= 3
            is_trailing = is_trailing and self._may_be_apart(row)
            is_listed = is_apart or (is_last and self._may_be_apart(row))
            least = DOUBTFUL if run and not self.is_rare(row) else _TELLING
            if match and (match.score >= least or is_listed):
                run.append(match._replace(score=max(match.score - 1.0 * bool(run), -1.0)))
            elif is_last and (is_apart or is_trailing or (not run and self._may_be_apart(row))):
                run.append(Match(row, _UNKNOWN, -1, -1.0 if run else -_TELLING))
            else:
                break
        if at + len(run) < len(rows):
            while run and run[-1].score < (0 if self.is_rare(run[-1].row) else _TELLING):
                run.pop()
            weak = (i for i, m in enumerate(run) if m.score < DOUBTFUL and not self.is_rare(m.row))
            del run[max(next(weak, len(run)), 1) :]
            if run and run[0].statistic not in ("sum", "mean") and not self.is_rare(run[0].row):
                return []
            if run:  # there were many places for it
                places = math.log(at - starts[-1] if len(starts) > 1 else len(rows))
                run[0] = run[0]._replace(score=run[0].score - places)
        if {"minimum", "maximum"} <= {match.statistic for match in run}:  # the pair is no accident
            run[0] = run[0]._replace(score=run[0].score + _TELLING)
        return run

    def _slack_of_sum(self, rows: Indices | int, count: Floats | Indices | int) -> Floats:
        """A total may have been taken before the values were rounded."""
        rounding = np.minimum(self.precision * np.sqrt(count) / 2, np.abs(self.values[rows]) / 200)
        return np.asarray(np.maximum(rounding, self.last_digit[rows] * 0.501))

    def match(self, row: int, block: "_Statistics") -> Match | None:
        """The statistic of the block that explains the row best."""
        value, estimates = self.values[row], block.values
        digit = self.last_digit[row] * 0.501
        slack = np.tile(digit, (len(estimates), 1))
        slack[0] = self._slack_of_sum(row, block.size)
        error = np.abs(estimates - value)
        agrees = error <= slack
        filled = int((~np.isnan(value)).sum())
        if not filled or (max(agrees[:2].any(axis=0).sum() * 2, agrees.sum(axis=1).max()) < filled):
            return None
        width = np.maximum(self.spacing[row], 2 * np.nan_to_num(error))
        chance = np.maximum(width * self.density[row], self.frequency[row])
        # Neighbouring rows are often more alike than the table's are.
        is_inside = (block.low - digit <= value) & (value <= block.high + digit)
        chance = np.maximum(chance, is_inside * width / (block.high - block.low + width))
        is_extreme = (value == block.low) | (value == block.high)
        chance = np.maximum(chance, is_extreme / block.size)
        chance[0, np.isclose(2 * block.high, value, rtol=0.02)] = 1  # a series of dilutions
        surprisal = np.where(agrees, -np.log(np.minimum(np.nan_to_num(chance, nan=1), 1)), 0)
        # A centre point, or a copy of a row, is one coincidence however many columns show it.
        is_tied = np.abs(2 * value - block.low - block.high) <= digit / 1e6
        is_tied |= is_extreme & (block.rows == value).all(axis=1).any()
        tied = np.where(is_tied, surprisal, 0).max(axis=1, keepdims=True)
        surprisal = np.hstack([np.where(is_tied, 0, surprisal), tied])
        # A row of totals may hold means where a sum would be senseless, and rates.
        is_total = surprisal[0].max() > _TELLING and (agrees[0] & ~is_inside).any()
        if is_total:
            surprisal[0], agrees[0] = surprisal[:2].max(axis=0), agrees[:2].any(axis=0)
        misses = filled - agrees.sum(axis=1)
        # Columns go together, so each further one says less.
        scores = -np.sort(-surprisal, axis=1) @ _weights(surprisal.shape[1]) - block.prices
        scores -= misses * (1 + math.log(filled))
        may_miss = np.zeros(len(scores))
        may_miss[0] = filled // 2 * is_total
        may_miss[1] = filled // 2 * (self.rarity[row] > 1)
        scores[misses > may_miss] = -np.inf
        if 2 * filled <= len(value) and not self.is_set_apart(row):
            scores[2:] = -np.inf
        best = int(scores.argmax())
        # A rare label backs the arithmetic up, and cannot replace it.
        score = float(scores[best] + min(self.rarity[row], surprisal[best].sum()))
        return (
            Match(row, block.names[best], hash(block.values[best].tobytes()), score)
            if score > -np.inf
            else None
        )


class _Blocks:
    """The sets of rows that the summaries which begin at one place may cover."""

    def __init__(
        self, finder: _Finder, rows: Indices, at: int, is_data: NDArray[np.bool_], starts: list[int]
    ) -> None:
        self._finder, self._rows, self._at = finder, rows, at
        self._is_data, self._starts = is_data, starts
        self._nearest = _Statistics(finder.values[rows[starts[-1] : at]])
        self._others: list[_Statistics] | None = None

    def best_match(self, row: int) -> Match | None:
        finder, size = self._finder, self._nearest.size
        is_rare = finder.is_rare(row)
        # One row has a subtotal only where others do.
        is_block = size > 1 or (len(self._starts) > 1 and is_rare)
        best = finder.match(row, self._nearest) if is_block else None
        is_last = len(self._rows) - self._at <= _EDGE
        is_cheap = len(self._rows) <= 2000 or len(self._starts) <= _FEW or is_last
        if (best and best.score >= CERTAIN) or not (is_cheap or finder.is_set_apart(row)):
            return best
        if self._others is None:
            blocks = [block for block in self._other_blocks(is_rare) if len(block) > 1]
            self._others = [_Statistics(finder.values[block]) for block in blocks]
        price = math.log1p(len(self._others))
        others = filter(None, (finder.match(row, block) for block in self._others))
        matches = [best, *(match._replace(score=match.score - price) for match in others)]
        return max(filter(None, matches), key=lambda match: match.score, default=None)

    def _other_blocks(self, is_rare: bool) -> Iterator[Indices]:
        rows, at, is_data = self._rows, self._at, self._is_data
        for start in {0, *self._starts[-_EDGE:]} - {self._starts[-1]}:  # a total of subtotals
            yield rows[start:at][is_data[start:at]]
        above = rows[:at][is_data[:at]]
        for labels in self._finder.labels[above].T if is_rare else ():
            levels = np.unique(labels)
            if len(levels) > 1:
                is_listed = len(rows) - at <= _FEW and len(levels) <= _EDGE
                yield from (
                    above[labels == each] for each in (levels if is_listed else labels[-1:])
                )


class _Statistics:
    """Of each column of a block. The sum comes first, and the mean second."""

    def __init__(self, block: Floats) -> None:
        ordered, count = np.sort(block, axis=0), (~np.isnan(block)).sum(axis=0)

        def quantile(share: float) -> Floats:
            place, columns = share * np.maximum(count - 1, 0), np.arange(block.shape[1])
            below, above = (ordered[f(place).astype(int), columns] for f in (np.floor, np.ceil))
            return np.asarray(below + (above - below) * (place % 1))

        self.rows = block
        self.size, self.low, self.high = len(block), quantile(0), quantile(1)
        total = np.nansum(block, axis=0)
        mean = total / count
        squares = np.nansum((block - mean) ** 2, axis=0)
        sd = np.sqrt(squares / (count - 1))
        named = [
            ("sum", total),
            ("mean", mean),
            ("median", quantile(0.5)),
            ("standard deviation", sd),
            ("count", count),
            ("minimum", self.low),
            ("maximum", self.high),
            ("standard deviation", np.sqrt(squares / count)),
            ("standard error", sd / np.sqrt(count)),
            ("variance", sd**2),
            ("coefficient of variation", sd / mean),
            ("coefficient of variation", 100 * sd / mean),
            ("range", self.high - self.low),
            ("quartile", quantile(0.25)),
            ("quartile", quantile(0.75)),
            ("geometric mean", np.exp(np.nansum(np.log(block), axis=0) / count)),
        ]
        self.names = [name for name, _ in named]
        self.values = np.array([values for _, values in named], dtype=float)
        # Zipf's law as the prior: the commoner statistics are listed first.
        self.prices = np.log(np.arange(1, len(named) + 1))


def _total(run: Sequence[Match]) -> float:
    return sum(match.score for match in run)


def _weights(count: int) -> Floats:
    return np.minimum(1, 2 / np.arange(1, count + 1))


def _counts_rows(values: Floats) -> bool:
    return bool((np.diff(values) == 1).all())


def _coded(cells: Sequence[Cell]) -> Indices:
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return np.array([codes[cell] for cell in cells], dtype=np.intp)


def _count_alike(cells: Sequence[Cell]) -> Indices:
    """For each label, how many are the same but for their digits: S1 is like S20."""
    forms = {c: "" if is_missing(c) else re.sub(r"\d+", "0", as_text(c)) for c in set(cells)}
    counts = Counter(forms[cell] for cell in cells)
    return np.array([counts[forms[cell]] for cell in cells], dtype=np.intp)


def _describe(values: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The last digit, spacing, density and frequency of each value of a column."""
    given = values[~np.isnan(values)]
    seen, counts = np.unique(given, return_counts=True)
    leading = 10.0 ** np.floor(np.log10(np.abs(seen)))
    digit = leading * 1e-9
    for places in range(8, -1, -1):
        multiple = seen / (place := leading * 10.0**-places)
        digit = np.where(np.abs(multiple - np.rint(multiple)) < 1e-12 * 10**places, place, digit)
    digit = np.where(seen == 0, digit[seen != 0].min(initial=1.0), np.minimum(digit, 1.0))
    # Levels such as 50, 100 and 150 lie on a grid that is coarser than their digits.
    multiples = np.rint(seen / digit.min())
    is_grid = np.abs(multiples).max() < 2**53
    step = np.gcd.reduce(multiples.astype(np.int64)) * digit.min() if is_grid else 0.0
    spacing = np.maximum(np.minimum(digit, np.median(digit)), step)

    reach, ranks = 1 + int(math.sqrt(len(seen)) / 2), np.arange(len(seen))
    first, last = np.maximum(ranks - reach, 0), np.minimum(ranks + reach, len(seen) - 1)
    below = np.concatenate([[0], np.cumsum(counts)])
    neighbours = np.maximum(below[last + 1] - below[first] - 1, 1)
    density = neighbours / len(given) / (seen[last] - seen[first] + spacing)
    index = np.minimum(np.searchsorted(seen, values), len(seen) - 1)
    return digit[index], spacing[index], density[index], ((counts - 1) / len(given))[index]
