"""Finds the rows that summarise others: totals, subtotals, means and further statistics.

Arithmetic shows them in any language, but a measurement can equal a sum by chance. So each layout
that a table may have (its last rows, the rows with one label, ...) gets a score, which is roughly a
log Bayes factor: the surprisal of its agreements and labels, less a price for each choice made."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, compress, repeat, takewhile
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.data.cells import Cell, as_text, is_missing, is_number
from boxlab.data.columns import Mask
from boxlab.data.table import Table, on_lines
from boxlab.errors import InputError

_TELLING = 2.5  # nats, for a sum that excuses the other cells of its row
_HALF = 0.501  # of a last digit: how far rounding moves a value
ALL_DATA = "all rows are data"  # a file that says so is not searched
CERTAIN = 10.0  # the rows of a layout with this score are left out
DOUBTFUL = 6.0  # and with this, the table is refused
_UNUSUAL = 3.0  # the price of an unusual feature of a layout
_EDGE = 14  # the longest run of statistics
_COLUMNS = 10  # of numbers, which are enough to judge a row by
_LABEL_COLUMNS = 3  # the first ones, which is where a summary is named
_UNKNOWN = "summary"
_EXTREMES = {"minimum", "maximum"}  # each is a likely accident, but not the pair
# A total that is out of date, or that covers rows kept elsewhere, has only its name to show.
_TOTAL = re.compile(
    r"((grand )?total[se]?|sum|summe|gesamt|somme|mean|average|avg|mittelwert|moyenne)( \(.*\))?:?",
    re.IGNORECASE,
)
_STATISTIC = re.compile(r"(median|sd|sem?|std?\.? ?dev\.?|min|max|count):?", re.IGNORECASE)


class Block:
    """Some rows, and their statistics by column. The commoner statistics come first."""

    def __init__(self, values: Floats) -> None:
        ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)

        def quantile(share: float) -> Floats:
            place, columns = share * np.maximum(count - 1, 0), np.arange(values.shape[1])
            below, above = (ordered[f(place).astype(int), columns] for f in (np.floor, np.ceil))
            return np.asarray(below + (above - below) * (place % 1))

        self.rows, self.low, self.high = values, quantile(0), quantile(1)
        total = np.nansum(values, axis=0)
        mean = total / count
        squares = np.nansum((values - mean) ** 2, axis=0)
        sd = np.sqrt(squares / (count - 1))
        named = [
            ("sum", total),
            ("mean", mean),
            ("standard deviation", sd),
            ("count", count),
            ("median", quantile(0.5)),
            ("minimum", self.low),
            ("maximum", self.high),
            ("standard error", sd / np.sqrt(count)),
            ("standard deviation", np.sqrt(squares / count)),
            ("coefficient of variation", 100 * sd / mean),
            ("coefficient of variation", sd / mean),
            ("variance", sd**2),
            ("quartile", quantile(0.25)),
            ("quartile", quantile(0.75)),
            ("range", self.high - self.low),
            ("geometric mean", np.exp(np.nansum(np.log(values), axis=0) / count)),
        ]
        self.names = [name for name, _ in named]
        self.statistics = np.array([statistic for _, statistic in named], dtype=float)


class _Column(NamedTuple):
    digit: Floats  # the place value of each number's last digit
    spacing: Floats  # how far apart the values that a cell could have held lie
    density: Floats  # of the column's values near each one
    frequency: Floats  # of each value among the other rows


class Numbers:
    """A table's columns of numbers. Each array has the table's shape."""

    def __init__(self, columns: Sequence[Floats]) -> None:
        self.values = np.column_stack(columns)
        parts = map(np.column_stack, zip(*map(_describe, columns), strict=True))
        self._digit, self._spacing, self._density, self._frequency = parts
        self._precision = np.nanmedian(np.where(np.isnan(self.values), np.nan, self._digit), axis=0)
        self._scatter = _scatter(self.values, np.nanmedian(self._spacing, axis=0))

    def running_surprisal(self, rows: Places) -> Floats:
        """Roughly, of each row as the sum or mean of those before it: a screen for `surprisals`."""
        values, counts = self.values[rows], np.arange(len(rows))[:, None]
        filled = ~np.isnan(values)
        sums = np.nancumsum(values, axis=0) - np.nan_to_num(values)
        means = sums / np.maximum(filled.cumsum(axis=0) - 1, 1)
        # A series can add up its last two terms, as Fibonacci's does.
        agrees = (np.abs(values - sums) <= self._slack_of_sum(rows, counts)) & (counts > 2)
        agrees |= np.abs(values - means) <= self._digit[rows] * _HALF
        chance = np.maximum(self._spacing[rows] * self._density[rows], self._frequency[rows])
        is_enough = (2 * agrees.sum(axis=1) >= filled.sum(axis=1)) & (counts[:, 0] > 1)
        return np.asarray(np.where(agrees, -np.log(chance), 0).sum(axis=1) * is_enough)

    def surprisals(self, row: int, block: Block, is_labelled: bool) -> Floats:
        """Of the row as each of the block's statistics, in nats: -inf for those that it is not."""
        value, digit = self.values[row], self._digit[row] * _HALF
        slack = np.tile(digit, (len(block.statistics), 1))
        slack[0] = self._slack_of_sum(row, len(block.rows))
        error = np.abs(block.statistics - value)
        agrees, filled = error <= slack, int((~np.isnan(value)).sum())
        if not filled or max(2 * agrees[:2].any(axis=0).sum(), agrees.sum(axis=1).max()) < filled:
            return np.full(len(agrees), -np.inf)

        width = np.maximum(self._spacing[row], 2 * np.nan_to_num(error))
        chance = np.maximum(width * self._density[row], self._frequency[row])
        chance = np.maximum(chance, digit / np.abs(value) / 10)  # short numbers are common anywhere
        # Neighbouring rows are often more alike than the table's are.
        is_inside = (block.low - digit <= value) & (value <= block.high + digit)
        chance = np.maximum(chance, is_inside * width / (block.high - block.low + width))
        is_same = block.rows == value
        chance = np.maximum(chance, is_same.mean(axis=0))
        if not is_labelled:  # on a calibration line, the reading at a sum is the sum of readings
            chance = np.maximum(chance, width / (math.sqrt(2 * math.pi) * self._scatter + width))
        chance[0, np.isclose(2 * block.high, value, rtol=0.02)] = 1  # a series of dilutions
        if len(block.rows) > 2:  # or of even steps, in which 0, h and 2h add up to the next
            steps = np.diff([*block.rows, value], axis=0)
            chance[0, np.isclose(steps, steps[0], rtol=0.02, atol=0).all(axis=0)] = 1
        cells = np.where(agrees, -np.log(np.minimum(np.nan_to_num(chance, nan=1), 1)), 0)

        # A centre point, or a copy of a row, is one coincidence however many columns show it.
        is_tied = np.abs(2 * value - block.low - block.high) <= digit / 1e6
        is_tied |= is_same[is_same.sum(axis=1).argmax()]
        tied = np.where(is_tied, cells, 0).max(axis=1, keepdims=True)
        cells = np.hstack([np.where(is_tied, 0, cells), tied])

        # A row of totals may hold means where a sum would be senseless, and either may hold rates.
        may_miss = np.zeros(len(agrees))
        if cells[0].max() > _TELLING and (agrees[0] & ~is_inside).any():
            cells[0], agrees[0], may_miss[0] = cells[:2].max(0), agrees[:2].any(0), filled // 2
        may_miss[1] = filled // 2 * is_labelled
        misses = filled - agrees.sum(axis=1)
        # Columns go together, so each further one says less.
        weights = np.minimum(1, 2 / np.arange(1, cells.shape[1] + 1))
        total = -np.sort(-cells, axis=1) @ weights - misses * (1 + math.log(filled))
        return np.where(misses <= may_miss, total, -np.inf)

    def _slack_of_sum(self, rows: Places | int, count: Places | int) -> Floats:
        """A total may have been taken before the values were rounded."""
        rounding = np.minimum(self._precision * np.sqrt(count) / 2, np.abs(self.values[rows]) / 200)
        return np.asarray(np.maximum(rounding, self._digit[rows] * _HALF))


def _scatter(values: Floats, spacing: Floats) -> Floats:
    """Each column's least standard deviation about a line in a coarser column, if it has one."""
    scatter = np.full(values.shape[1], np.inf)
    for coarse, fine in combinations(np.argsort(np.nanstd(values, axis=0) / spacing), 2):
        pair = values[:, [coarse, fine]]
        if len(pair := pair[~np.isnan(pair).any(axis=1)]) > 3:
            x, y = (pair - pair.mean(axis=0)).T
            residuals = y - x * (x @ y) / (x @ x)
            scatter[fine] = np.fmin(scatter[fine], residuals.std(ddof=2))
    return scatter


def _describe(values: Floats) -> _Column:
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
    spacing = np.maximum(np.clip(np.median(digit), digit / 100, digit), step)

    reach, ranks = 1 + int(math.sqrt(len(seen)) / 2), np.arange(len(seen))
    first, last = np.maximum(ranks - reach, 0), np.minimum(ranks + reach, len(seen) - 1)
    below = np.concatenate([[0], np.cumsum(counts)])
    neighbours = np.maximum(below[last + 1] - below[first] - 1, 1)
    density = neighbours / len(given) / (seen[last] - seen[first] + spacing)
    index = np.minimum(np.searchsorted(seen, values), len(seen) - 1)
    return _Column(digit[index], spacing[index], density[index], ((counts - 1) / len(given))[index])


class _Match(NamedTuple):
    row: int
    statistic: str
    score: float
    is_sure: bool = True  # that the row is a summary, if the others of its layout are


@np.errstate(all="ignore")  # a statistic that is undefined matches nothing
def without_summaries(table: Table, if_data: str) -> Table:
    """The table without such rows, and with a note. One that may be either is refused."""
    if len(table) < 2 or not (finder := _Finder(table)).columns:
        return table
    kept = np.ones(len(table), dtype=bool)
    found: dict[str, list[int]] = {}
    while kept.sum() > 1:  # one summary can hide another
        score, matches = finder.best_layout(np.flatnonzero(kept))
        if score < DOUBTFUL:
            break
        unsure = [match for match in matches if score < CERTAIN or not match.is_sure]
        if unsure:
            raise _refusal(table, max(unsure, key=lambda match: match.score), if_data)
        for match in matches:
            kept[match.row] = False
            found.setdefault(match.statistic, []).append(table.lines[match.row])
    if not found:
        return table
    notes = [
        f"Skipped {on_lines(sorted(lines))} ({_described(statistic)})."
        for statistic, lines in found.items()
    ]
    return replace(
        table,
        columns={name: list(compress(cells, kept)) for name, cells in table.columns.items()},
        lines=list(compress(table.lines, kept)),
        notes=[*table.notes, *notes],
    )


def _refusal(table: Table, match: _Match, if_data: str) -> InputError:
    cells = ", ".join(as_text(cells[match.row])[:20] for cells in list(table.columns.values())[:5])
    return InputError(
        f"{table.source}, line {table.lines[match.row]}: The row ({cells}) may be "
        f"{_described(match.statistic)}. If so, delete it. If it is a measurement, {if_data}."
    )


def _described(statistic: str) -> str:
    return f"{'a' if statistic == _UNKNOWN else 'the'} {statistic} of other rows"


class _Finder:
    """`rows` are always places in the table, read downwards or upwards: a summary follows them."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns: list[Floats] = []
        self.labels: list[Places] = []  # coded, for each column of labels
        self.forms: list[Places] = []  # the same without digits, and also of text among numbers
        for place, (name, cells) in enumerate(table.columns.items()):
            if len(self.columns) == _COLUMNS:
                break
            values = table.legible_numbers(name)
            gaps = np.isnan(values)
            if (~gaps).sum() > 1 and (2 * gaps.sum() <= len(table) or table.is_numeric(name)):
                if name not in table.unnamed and not (np.diff(values) == 1).all():
                    self.columns.append(values)
                # Text among numbers is a label, and so is a gap where a label would be.
                gaps[gaps] = [not (place and is_missing(c)) for c in compress(cells, gaps)]
                if gaps.any():
                    texts = [cell if gap else "0" for cell, gap in zip(cells, gaps, strict=True)]
                    self.forms.append(_forms(texts))
            elif len(self.labels) < _LABEL_COLUMNS:
                self.labels.append(_coded(cells))
                self.forms.append(_forms(cells))
        if not self.columns:
            return
        self.numbers = Numbers(self.columns)
        self.counts = [np.bincount(forms) for forms in self.forms]
        self.rarity = np.zeros(len(table))  # the surprisal of a label that no other resembles
        for forms, counts in zip(self.forms, self.counts, strict=True):
            # Good-Turing: the chance of a new label is the share of rows that have one.
            is_single = counts[forms] == 1
            self.rarity = np.maximum(self.rarity, np.where(is_single, -np.log(is_single.mean()), 0))
        self.is_odd = self.rarity > math.log(3 / 2)

    def best_layout(self, rows: Places) -> tuple[float, list[_Match]]:
        best: tuple[float, list[_Match]] = (-math.inf, [])
        orders = [(rows, 0.0), (rows[::-1], 1.0)]
        # A pivot table has its subtotals above their rows, and its grand total at the other end.
        orders += [(order[1:], price + 1) for order, price in orders if self._may_open(order)]
        for order, surcharge in orders:
            for mask, price in self._layouts(order):
                is_in_groups = len(_runs(mask)) > 1
                if 0 < mask.sum() < len(order) and (len(order) == len(rows) or is_in_groups):
                    score, matches = self._judge(order, mask)
                    best = max(best, (score - price - surcharge, matches))
        return best

    def _layouts(self, rows: Places) -> Iterator[tuple[Mask, float]]:
        """Which of the rows may be summaries, and the price of that choice."""
        places, values = np.arange(len(rows)), self.numbers.values[rows]
        total = np.nansum(values, axis=0)
        for length in range(1, min(_EDGE, len(rows) - 1) + 1):
            if length <= 2 or self._may_end(rows, length):
                yield places >= len(rows) - length, 0.0
        # After sorting, the sum of all other rows may stand anywhere.
        is_half = np.isclose(2 * values, total, rtol=0.005, atol=0) & (values != 0)
        if len(rows) > 3 and is_half.any():
            yield places == is_half.sum(axis=1).argmax(), math.log(len(rows)) - 1
        if self.is_odd[rows[: -_EDGE // 2]].any() or self.is_odd[rows].sum() > 1:
            mask = self.is_odd[rows] & (np.cumsum(~self.is_odd[rows]) > 0)
            yield mask, _price_of_places(mask, 0.5)
        subtotals = [(mask, 0.0) for mask in self._recurring_labels(rows)]
        scans = (self._running_totals(rows, length) for length in (1, 2, 3))
        for mask, rate in subtotals + [(mask, 1.5) for mask in takewhile(np.any, scans)]:
            yield mask, _price_of_places(mask, rate)
            if mask[-2] and not mask[-1]:  # with a grand total
                yield mask | (places == places[-1]), _price_of_places(mask, rate)

    def _may_open(self, rows: Places) -> bool:
        """A quick test of whether the first row is a grand total, of rows and their subtotals."""
        values = self.numbers.values[rows]
        is_third = np.isclose(3 * values[0], np.nansum(values, axis=0), rtol=0.005, atol=0)
        return len(rows) > 6 and (bool(is_third.any()) or self._may_end(rows[::-1], 1))

    def _may_end(self, rows: Places, length: int) -> bool:
        """A quick test of whether the last rows are worth judging."""
        if self.is_odd[rows[-length]] or _TOTAL.fullmatch(self._label(rows[-length])):
            return True
        data, run = np.vsplit(self.numbers.values[rows], [-length])
        total = np.nansum(data, axis=0)
        mean = total / (~np.isnan(data)).sum(axis=0)
        is_near = np.isclose(run, total, rtol=0.01) | np.isclose(run, mean, rtol=0.05, atol=0.05)
        return bool((2 * is_near.sum(axis=1) >= (~np.isnan(run)).sum(axis=1)).any())

    def _recurring_labels(self, rows: Places) -> Iterator[Mask]:
        """The rows of a label that recurs until the end, with those that always follow them."""
        for forms, counts in zip((forms[rows] for forms in self.forms), self.counts, strict=True):
            for form in np.unique(forms[-_EDGE:]):
                at = np.flatnonzero(mask := forms == form)
                if len(at) < 2 or at[0] == 0 or np.diff(at).min() < 2:
                    continue
                while at[-1] + 1 < len(rows) and not mask[at := at + 1].any():
                    if len(set(forms[at])) > 1 or counts[forms[at[0]]] != len(at):
                        break
                    mask[at] = True
                yield mask

    def _running_totals(self, rows: Places, length: int) -> Mask:
        """Runs of this length that begin with the sum or mean of the rows since the last run."""
        mask, start, window = np.zeros(len(rows), dtype=bool), 0, 64
        while start < len(rows):
            surprisal = self.numbers.running_surprisal(rows[start : start + window])
            hits = np.flatnonzero(surprisal > 1 + np.log1p(np.arange(len(surprisal))))
            blocks = (
                (at, Block(self.numbers.values[rows[start:at]])) for at in start + hits[:_EDGE]
            )
            for at, block in blocks:
                exact = self.numbers.surprisals(rows[at], block, False)[:2].max()
                if exact > 1 + math.log(at - start):
                    mask[at : at + length], start, window = True, at + length, 64
                    break
            else:
                if start + window >= len(rows):
                    break
                window *= 8
        return mask

    def _judge(self, rows: Places, mask: Mask) -> tuple[float, list[_Match]]:
        """The score of a layout, and what each of its rows is."""
        values, data = self.numbers.values, rows[~mask]
        whole = cache(lambda: Block(values[data]))
        own = [  # the forms of labels that are mostly the layout's
            2 * np.bincount(forms[rows[mask]], minlength=len(counts)) > counts
            for forms, counts in zip(self.forms, self.counts, strict=True)
        ]
        matches: list[_Match] = []
        score, start, previous = 0.0, 0, list[str]()
        for first, end in _runs(mask):
            is_last, size = end == len(rows), first - start
            blocks = [whole() if size in (0, len(data)) else Block(values[rows[start:first]])]
            if 0 < size < len(data) and (is_last or mask.sum() == 1):
                blocks.append(whole())
            if is_last and end - first > 1:
                blocks += self._groups(data, end - first)
            run = self._explain(rows[first:end], blocks, own, previous)
            if is_last:
                run = [self._by_name(match, run, rows[0] < rows[-1]) for match in run]
            matches += run
            score += sum(match.score for match in run)
            if score < -CERTAIN:
                return -math.inf, []
            start, previous = end, [match.statistic for match in run]
        for forms, is_own in zip(self.forms, own, strict=True):  # such as a stale subtotal
            for row in data[is_own[forms[data]] & ~np.isnan(values[data]).all(axis=1)]:
                matches.append(_Match(row, _UNKNOWN, -_UNUSUAL, is_sure=False))
                score -= _UNUSUAL
        return score, matches

    def _groups(self, data: Places, most: int) -> Iterator[Block]:
        for labels in (labels[data] for labels in self.labels):
            if 1 < len(levels := np.unique(labels)) <= most:
                yield from (Block(self.numbers.values[data[labels == level]]) for level in levels)

    def _explain(
        self, run: Places, blocks: Sequence[Block], own: Sequence[Mask], previous: Sequence[str]
    ) -> list[_Match]:
        """Consecutive rows as different statistics, which are expected to repeat `previous`."""
        names = blocks[0].names
        zipf = np.log(1.5 * np.arange(1, len(names) + 1))
        is_given = np.zeros((len(blocks), len(names)), dtype=bool)
        matches: list[_Match] = []
        for row, expected in zip(run.tolist(), chain(previous, repeat("")), strict=False):
            usual = np.where(np.array(names) == expected, 0, zipf + _UNUSUAL * bool(expected))
            prices = np.where(is_given, math.inf, usual)
            prices[1:] += math.log(len(blocks))
            pairs = zip(self.forms, self.counts, own, strict=True)
            alike = [counts[forms[row]] for forms, counts, is_own in pairs if is_own[forms[row]]]
            is_marked = bool(self.is_odd[row] or max(alike, default=0) > 1)
            surprisals = np.array([self.numbers.surprisals(row, b, is_marked) for b in blocks])
            best = np.unravel_index((surprisals - prices).argmax(), prices.shape)
            name, score = names[best[1]], float(surprisals[best] - prices[best])
            if score == -math.inf:
                is_inside = bool(matches) and is_marked and expected in ("", _UNKNOWN)
                name, score = _UNKNOWN, -0.5 if is_inside else -_UNUSUAL if matches else -DOUBTFUL
            else:
                is_given[best] = True
                # A label backs the arithmetic up, and cannot replace it.
                is_named = any(word.fullmatch(self._label(row)) for word in (_TOTAL, _STATISTIC))
                backing = min(self.rarity[row], _UNUSUAL) + _UNUSUAL * is_named
                score += float(np.clip(surprisals[best], 0, backing))
                if not (matches or self.is_odd[row] or name in ("sum", "mean", expected)):
                    score -= _UNUSUAL
                if not previous and {name, *(m.statistic for m in matches[-5:])} >= _EXTREMES:
                    score += _UNUSUAL * (name in _EXTREMES)
            if self.labels and not alike:  # it is labelled as the data are
                score -= DOUBTFUL
            is_sure = is_marked if name == _UNKNOWN else is_marked or bool(matches) or score > 0
            matches.append(_Match(row, name, score, is_sure))
        return matches

    def _by_name(self, match: _Match, run: Sequence[_Match], is_bottom: bool) -> _Match:
        """What a row at one end of the table is, if a common word for a summary names it."""
        label = self._label(match.row)
        if not (_TOTAL.fullmatch(label) or _STATISTIC.fullmatch(label)):
            return match
        column = next(cells for cells in self.table.columns.values() if cells[match.row] == label)
        is_under_numbers = 2 * sum(map(is_number, column[:200])) > len(column[:200])
        so_far = (self._label(other.row) for other in run[: run.index(match) + 1])
        is_plain = is_under_numbers or any(map(_TOTAL.fullmatch, so_far))
        # Max and SD are names too, and "total" can be a level.
        if column.count(label) > 1 or not (is_plain or self.is_odd[match.row]):
            return match
        is_sure = (is_plain and is_bottom) or match.score > 0
        return _Match(match.row, match.statistic, max(match.score, 0) + CERTAIN + 1, is_sure)

    def _label(self, row: int) -> str:
        cells = (as_text(cells[row]) for cells in self.table.columns.values())
        return next((cell for cell in cells if not (is_number(cell) or is_missing(cell))), "")


def _runs(mask: Mask) -> Places:
    """Where each run of true values begins and ends."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _price_of_places(mask: Mask, rate: float) -> float:
    """Long blocks offer many places for a coincidence, and true subtotals leave no rows over."""
    edges = np.vstack([[0, 0], _runs(mask)])
    sizes = np.maximum(edges[1:, 0] - edges[:-1, 1], 1)
    is_complete = len(mask) - edges[-1, 1] <= 1
    return float(rate * np.log(sizes).sum() + (not is_complete) * math.log(len(mask)))


def _coded(cells: Sequence[Cell]) -> Places:
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return np.array([codes[cell] for cell in cells], dtype=np.intp)


def _forms(cells: Sequence[Cell]) -> Places:
    """Coded so that labels are the same if only their digits differ: S1 is like S20."""
    forms = {c: "" if is_missing(c) else re.sub(r"\d+", "0", as_text(c)) for c in set(cells)}
    return _coded([forms[cell] for cell in cells])
