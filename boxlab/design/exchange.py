"""Proposes designs from a cheap stand-in for EIG: by screening, climbing, scanning and exchange."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.ascent import ascend, feasible_designs, fields_of, region_of
from boxlab.errors import InputError
from boxlab.model.spaces import Choices, Field, Integer

Worth = Callable[[Sequence[Design]], Floats]
Move = dict[str, Any]  # new values for some variables

_WORK = 4e8  # for each variable, as `Guide.work` counts it
_WORK_OF_A_MOVE = {True: 1e6, False: 3e7}  # into a constraint, by whether that is linear
_SCAN = 8192  # the most points along one variable
_PEAKS = 6  # of a scan, that are looked at closely
_SWEEPS = 8
_CURVED_MOVES = 8
_SCANNED = 24  # peaks, in all variables, that are moved into the constraint
_MANY = 8  # variables
_BETTER = 1e-5  # the share by which a design must beat another


class Guide(Protocol):
    """A stand-in for EIG, as a function of rows of inputs. It proposes, and never chooses."""

    def cost(self, design: Design, /) -> float | None: ...

    @property
    def work(self) -> float:
        """About how many numbers one row takes to compute. 0 if only `landmarks` are known."""

    @property
    def landmarks(self) -> Floats:
        """Values at which something may happen, in any variable."""

    def values(self, inputs: Floats) -> Floats: ...

    def gradients(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The values, and their gradients in the real variables."""

    def finer(self) -> "Guide":
        """The same from more draws."""


def propose(space: Space, guide: Guide, leader: Design, seed: int) -> list[Design]:
    """Local maxima of the guide's EIG for its cost, best first. `leader` is one of the starts."""
    rng, count = np.random.default_rng(seed), len(fields_of(space))
    proposer = _Proposer(space, guide, rng)
    proposer.climb([leader, *proposer.screened(leader, min(2 * count - 1, 24))])
    proposer.scan()
    if count > _MANY:
        designs, closer = proposer.designs(), _Proposer(space, guide.finer(), rng)
        values = closer.worth(designs)
        # With many variables, a design can be fitted to a few draws and suit no others.
        if not np.allclose(values, proposer.worth(designs), rtol=1e-3, atol=0):
            closer.climb([designs[place] for place in np.argsort(-values)[:8]])
            proposer = closer
    proposer.kick()
    return proposer.designs()


def at_landmarks(space: Space, guide: Guide, leader: Design, size: int, seed: int) -> list[Design]:
    """Up to `size` designs in which one variable, or each, is at a landmark."""
    rng, fields = np.random.default_rng(seed), fields_of(space)
    marks = {n: [f.snap(v, 8) for v in _within(f, guide.landmarks)] for n, f in fields.items()}
    marks = {name: values for name, values in marks.items() if values}
    moves: list[Move] = [{name: value} for name, values in marks.items() for value in values]
    moves = [moves[place] for place in rng.permutation(len(moves))]
    if len(marks) > 1:
        del moves[size // 2 :]
        columns = [rng.choice(values, size).tolist() for values in marks.values()]
        moves += [dict(zip(marks, row, strict=True)) for row in zip(*columns, strict=True)]
    return distinct(space, [moved(space, leader, move) for move in moves[:size]])


def distinct(space: Space, designs: Sequence[Design | None]) -> list[Design]:
    return list({space.format(d): d for d in designs if d is not None}.values())


def moved(space: Space, design: Design, move: Move) -> Design | None:
    """With these values, and with the others changed as far as the constraint demands."""
    named = space.named(design) | move
    with suppress(InputError):
        design = named if isinstance(design, dict) else space.parse(named)
        if not space.allows(design) and (region := region_of(space)):
            design = region.nearest(design, move) or region.nearest(design)
        return design if design is not None and space.allows(design) else None
    return None


def exchange(
    space: Space, worth: Worth, design: Design, moves: Callable[[Design], list[Move]], sweeps: int
) -> tuple[Design, float]:
    """Coordinate exchange. A sweep tries each move, and then the best few of them together."""
    value = float(worth([design])[0])
    for _ in range(sweeps):
        tried = [(move, moved(space, design, move)) for move in moves(design)]
        tried = [(move, found) for move, found in tried if found is not None]
        if not tried:
            break
        designs = [found for _, found in tried]
        values, joint, together = worth(designs), Move(), []
        for place in np.argsort(-values)[: np.sum(values > value + _BETTER * abs(value))]:
            if not joint.keys() & tried[place][0].keys():
                joint |= tried[place][0]
                together.append(moved(space, design, joint))
        if not together:
            break
        if more := [found for found in together[1:] if found is not None]:
            designs, values = designs + more, np.concatenate([values, worth(more)])
        design, value = designs[int(np.argmax(values))], float(values.max())
    return design, value


def peaks(values: Floats, most: int) -> list[int]:
    """The places of the highest local maxima."""
    around = np.pad(np.nan_to_num(values, nan=-np.inf), 1, constant_values=-np.inf)
    found = np.flatnonzero((around[1:-1] > around[:-2]) & (around[1:-1] >= around[2:]))
    return list(found[np.argsort(-values[found], kind="stable")[:most]])


def bumps(places: Floats, values: Floats) -> Floats:
    """How far each value is from its neighbours' line. A peak between two points shows only so."""
    found = np.zeros(len(values))
    shares = np.diff(places)[:-1] / (places[2:] - places[:-2])
    found[1:-1] = np.abs(values[1:-1] - values[:-2] - shares * (values[2:] - values[:-2]))
    return found


class _Proposer:
    def __init__(self, space: Space, guide: Guide, rng: np.random.Generator) -> None:
        self.space, self.guide, self.rng, self.fields = space, guide, rng, fields_of(space)
        names = [column.name for column in space.columns]
        self.columns = {name: names.index(name) for name in self.fields}
        self.has_cost = guide.cost(space.example) is not None
        self.rows = _WORK * len(self.fields) / max(guide.work, 1e4)  # that may be scored
        self.spent = 0.0
        self.found: dict[str, tuple[float, Design]] = {}

    def designs(self) -> list[Design]:
        return [design for _, design in self._ranked()]

    def climb(self, starts: Sequence[Design]) -> None:
        for start in starts:
            if len(self.found) < 2 or self.spent < self.rows / 2:
                self._improve(start)

    def kick(self) -> None:
        """Corners in many variables have many local maxima. The best lies near the good ones."""
        idle, best = 0, self._ranked()[0]
        while idle < 2 * (len(self.fields) - 2) and self.spent < self.rows:
            top = self._ranked()[:4]
            self._improve(self._kicked(top[self.rng.integers(len(top))][1]), best[0])
            is_better = self._ranked()[0][0] > best[0] * (1 + 10 * _BETTER)
            idle, best = 0 if is_better else idle + 1, self._ranked()[0]

    def _ranked(self) -> list[tuple[float, Design]]:
        return sorted(self.found.values(), key=lambda pair: -pair[0])

    def _values(self, inputs: Floats) -> Floats:
        self.spent += len(inputs)
        return self.guide.values(inputs)

    def _rows_of_a_move(self) -> float:
        region = region_of(self.space)
        return _WORK_OF_A_MOVE[region.is_linear] / self.guide.work if region else 0.0

    def _costs(self, designs: Sequence[Design]) -> Floats:
        return np.array([self.guide.cost(d) or 1.0 if self.has_cost else 1.0 for d in designs])

    def worth(self, designs: Sequence[Design]) -> Floats:
        rows = np.array([self.space.inputs(design) for design in designs])
        self.spent += len(rows) * self._rows_of_a_move()
        return self._values(rows) / self._costs(designs)

    def screened(self, leader: Design, count: int) -> list[Design]:
        """The best of many designs, no two of them close together."""
        space, size = self.space, int(np.clip(self.rows / 8, 16, 4096))
        designs = feasible_designs(space, min(size, 32 * len(self.fields), 256), self.rng)
        designs += at_landmarks(space, self.guide, leader, min(size, 128), 0)
        if len(self.fields) > 1:  # as bare rows, far more can be afforded
            rows = np.tile(space.inputs(leader), (size, 1))
            for name, field in self.fields.items():
                grid, marks = self._grid(name, 1024), _within(field, self.guide.landmarks)
                rows[:, self.columns[name]] = self.rng.choice(grid, size)
                if len(marks):
                    rows[::2, self.columns[name]] = self.rng.choice(marks, len(rows[::2]))
            for row in rows[np.argsort(-self._values(rows))[:16]]:
                move = {name: self._value(name, row[place]) for name, place in self.columns.items()}
                designs += distinct(space, [moved(space, leader, move)])
        designs = [designs[place] for place in np.argsort(-self.worth(designs), kind="stable")]
        points = np.array([space.inputs(design) for design in designs])
        points /= np.maximum(np.ptp(points, axis=0), 1e-300)
        chosen = [0]
        for place, point in enumerate(points):
            if len(chosen) < count and np.abs(points[chosen] - point).mean(axis=1).min() > 0.12:
                chosen.append(place)
        return [designs[place] for place in chosen]

    def _improve(self, design: Design, to_beat: float = 0.0) -> None:
        """Climb and exchange in turn. A design far short of `to_beat` is given up early."""
        for _ in range(3):
            (climbed,) = ascend(self.space, self._objective(design), [design])
            if self.space.format(climbed) in self.found:
                return
            design, value = exchange(self.space, self.worth, climbed, self._moves, _SWEEPS)
            if design is climbed or value < 0.97 * to_beat:
                break
        self.found[self.space.format(design)] = value, design

    def _objective(self, start: Design) -> Callable[[Floats], tuple[Floats, Floats]]:
        reals = {name: field for name, field in self.fields.items() if field.is_real}

        def cost_at(values: Move) -> float:
            named = self.space.named(start) | values
            try:
                design = named if isinstance(start, dict) else self.space.read(named)
                return self.guide.cost(design) or 1.0
            except InputError:  # a step may cross the constraint, where no cost need be defined
                return np.nan

        def objective(inputs: Floats) -> tuple[Floats, Floats]:
            self.spent += 4 + self._rows_of_a_move() / 4
            values, gradients = self.guide.gradients(inputs)
            if not self.has_cost:
                return values, gradients
            here = {name: float(inputs[0, self.columns[name]]) for name in reals}
            cost, slopes = cost_at(here), np.zeros_like(inputs)
            for name, x in here.items():
                low, high = reals[name].ends
                step = 1e-7 * min(high - low, abs(x) + 1e-6 * (high - low))
                step *= -1 if x + step > high else 1
                slopes[0, self.columns[name]] = (cost_at(here | {name: x + step}) - cost) / step
            return values / cost, (gradients - values / cost * slopes) / cost

        return objective

    def _moves(self, design: Design) -> list[Move]:
        """For each variable, the best other peak on a coarse grid; and steps of whole numbers."""
        named, moves = self.space.named(design), list[Move]()
        size = int(np.clip(256 / len(self.fields), 2, 32)) if len(self.fields) <= 24 else 2
        grids = {name: self._grid(name, size) for name in self.fields}
        if size == 2 or self.has_cost or region_of(self.space):  # only the design itself can tell
            few = 2 if size == 2 else 5
            moves = [{n: self._value(n, v)} for n in grids for v in self._grid(n, few)]
        for name, line in self._lines(design, {} if size == 2 else grids).items():
            moves += [{name: self._value(name, grids[name][place])} for place in peaks(line, 2)]
        for name, field in self.fields.items():
            if isinstance(field, Integer):
                steps = 2 ** np.arange(int(field.high - field.low).bit_length())
                moves += [{name: field.snap(named[name] + s)} for s in (*steps, *-steps)]
        if region_of(self.space):  # under a fixed total, one number must give what another takes
            whole = {n: f for n, f in self.fields.items() if isinstance(f, Integer)}
            ups = [n for n, field in whole.items() if named[n] < field.high]
            downs = [n for n, field in whole.items() if named[n] > field.low]
            pairs = [{up: named[up] + 1, n: named[n] - 1} for up in ups for n in downs if up != n]
            moves += [pairs[place] for place in self.rng.permutation(len(pairs))[:256]]
        moves = list({repr(move): move for move in moves}.values())
        moves = [move for move in moves if not move.items() <= named.items()]
        if (region := region_of(self.space)) and not region.is_linear:
            # Each costs a projection, and a climb has already followed the constraint.
            reals = [move for move in moves if all(self.fields[name].is_real for name in move)]
            kept = [reals[place] for place in self.rng.permutation(len(reals))[:_CURVED_MOVES]]
            moves = kept + [move for move in moves if move not in reals]
        return moves

    def _lines(self, design: Design, grids: dict[str, Floats]) -> dict[str, Floats]:
        """The guide's EIG along each variable's grid, with the others as in `design`."""
        blocks = [np.tile(self.space.inputs(design), (len(grid), 1)) for grid in grids.values()]
        for block, (name, grid) in zip(blocks, grids.items(), strict=True):
            block[:, self.columns[name]] = grid
        values = self._values(np.vstack(blocks)) if blocks else np.empty(0)
        ends = np.cumsum([len(block) for block in blocks], dtype=int)
        return dict(zip(grids, np.split(values, ends), strict=False))

    def scan(self) -> None:
        """Looks along each variable for peaks that a coarse grid missed."""
        value, best = self._ranked()[0]
        # The best design may have switched off what would show, as with a lamp or a dose of 0.
        for base in [best, *(self._elsewhere(best) if 1 < len(self.fields) <= _MANY else ())]:
            self._scan_from(base)
        for _ in range(2 if len(self.fields) > 1 else 0):
            if self._ranked()[0][0] > 1.01 * value:
                value, best = self._ranked()[0]
                self._scan_from(best)

    def _elsewhere(self, best: Design) -> list[Design]:
        """Designs well inside the ranges, with each label in turn."""
        fields, moves = self.fields.items(), []
        labels = {n: f.values for n, f in fields if isinstance(f, Choices) and f.are_labels}
        for place in range(min(max(map(len, labels.values()), default=1), 4)):
            move = {name: field.from_unit(self.rng.uniform(0.3, 0.7)) for name, field in fields}
            moves.append(move | {n: values[place % len(values)] for n, values in labels.items()})
        return distinct(self.space, [moved(self.space, best, move) for move in moves])

    def _scan_from(self, base: Design) -> None:
        share, grids, moves = self.rows / len(self.fields), {}, []
        size = int(np.clip(min(share / 4, 1.5 * _SCAN / len(self.fields)), 32, _SCAN))
        for name, field in self.fields.items():
            every = field.high - field.low + 1 if isinstance(field, Integer) else np.inf
            grid = self._grid(name, int(every) if every < 8 * share else size)
            grids[name] = np.union1d(grid, _within(field, self.guide.landmarks))
        for name, line in self._lines(base, grids).items():
            most = _PEAKS if len(self.fields) <= _MANY else 2
            inner = {*peaks(line, most), *peaks(bumps(grids[name], line), most // 2)}
            places = sorted(inner - {0, len(line) - 1})
            zoomed = self._zoomed(base, name, grids[name], places)
            for (value, height), place in zip(zoomed, places, strict=True):
                if height > max(line[place - 1], line[place + 1]):  # else a mere slope
                    moves.append((height, {name: value}))
        moves = sorted(moves, key=lambda pair: -pair[0])[:_SCANNED]
        designs = distinct(self.space, [moved(self.space, base, move) for _, move in moves])
        *values, own = self.worth([*designs, base])
        for place in np.argsort(values)[::-1][:3]:
            if values[place] > min(self._ranked()[0][0] / 2, 1.2 * own):
                self._improve(designs[place])

    def _zoomed(self, design: Design, name: str, grid: Floats, places: list[int]) -> list[Any]:
        """The highest point between the neighbours of each place, and its height."""
        field, best = self.fields[name], grid[places]
        if places and not isinstance(field, Choices):
            reach = np.maximum(best - grid[np.subtract(places, 1)], grid[np.add(places, 1)] - best)
            for _ in range(3):
                fine = (best[:, None] + reach[:, None] * np.linspace(-1, 1, 17)).clip(*field.ends)
                fine = fine if field.is_real else fine.round()
                line = self._lines(design, {name: fine.ravel()})[name].reshape(fine.shape)
                best, reach = fine[np.arange(len(fine)), line.argmax(axis=1)], reach / 8
        heights = self._lines(design, {name: best})[name] if places else ()
        return [(self._value(name, v), height) for v, height in zip(best, heights, strict=True)]

    def _kicked(self, design: Design) -> Design:
        """With some variables drawn anew, most often at an end."""
        names = list(self.fields)
        count = self.rng.integers(2, max(3, len(names) // 2) + 1)
        shares = np.clip(self.rng.uniform(-1, 2, count), 0, 1).tolist()
        chosen = [names[place] for place in self.rng.permutation(len(names))]
        move = {n: self.fields[n].from_unit(s) for n, s in zip(chosen, shares, strict=False)}
        return moved(self.space, design, move) or design

    def _grid(self, name: str, size: int) -> Floats:
        """Inputs along a variable: even ones, and some on a log scale if it comes near 0."""
        field, column = self.fields[name], self.space.columns[self.columns[name]]
        if isinstance(field, Choices):
            values = [column.levels.index(v) if field.are_labels else v for v in field.values]
            return np.sort(np.array(values, float))
        low, high = field.ends
        grid, width = np.linspace(low, high, size), high - low
        if size > 5 and width > 0 and low < 0.01 * width and high > -0.01 * width:
            least = max(low, -high, 1e-10 * width if field.is_real else 1)
            small = np.geomspace(least, max(-low, high), size // (4 if low < 0 < high else 2))
            grid = np.union1d(grid, np.concatenate([small, -small]).clip(low, high))
        return grid if field.is_real else np.unique(grid.round())

    def _value(self, name: str, number: float) -> Any:
        if getattr(field := self.fields[name], "are_labels", False):
            return self.space.columns[self.columns[name]].levels[int(number)]
        return field.snap(float(number), 8)


def _within(field: Field, numbers: Floats) -> Floats:
    if isinstance(field, Choices):
        return np.empty(0)
    inside = numbers[(field.ends[0] < numbers) & (numbers < field.ends[1])]
    return inside if field.is_real else np.unique(inside.round())
