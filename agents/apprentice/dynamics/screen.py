"""The screen: which few of thousands of terms are worth a fit, for one state's rate.

Near a path that follows the readings, a change of the rates moves the path linearly, by the
variational equation. So each term becomes a column, and choosing terms is subset regression on
the readings themselves, with no differences taken.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from boxlab.core.courses import Run
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.shooting import Shooting
from boxlab.discovery.dynamics.system import START_WIDTH
from boxlab.formulas import evaluate
from boxlab.formulas.tree import symbol
from boxlab.inference.laplace import Laplace

from .grammar import Form, Grammar, Values
from .terms import Factor, Term, grid_of

MOST_RUNS = 24  # that are screened
BINS, NODES = 110, 520  # into which a state's readings are pooled, and of the quadrature; in all
BEAM, CHILDREN, MOST_TERMS = 12, 6, 8
LOOSENED = 2.0  # the prior of a run's effects, which other terms would change
EXHAUSTED = {1: 16, 2: 10, 3: 7}  # all subsets of a size, from so many terms


class Track(NamedTuple):
    """A run's reference path. A time at which an input jumps comes twice."""

    run: int
    variables: Floats  # (nodes, variables)
    slopes: Floats  # (nodes, states)
    jacobians: Floats  # (nodes, states, states)
    effects: Floats | None = None  # (nodes, states, varied): how the run's own constants act


class Subset(NamedTuple):
    score: float  # comparable within one screen
    terms: frozenset[Term]
    values: dict[Hashable, float]

    def added_to(self, form: Form, state: int) -> Form:
        return form.plus((state, term) for term in self.terms)


def nodes_of(run: Run, runs: int) -> tuple[Floats, Floats]:
    """Times that resolve a run, and the inputs at them."""
    times = np.unique(np.r_[run.begin, run.times])
    most = np.clip(len(times), NODES, 3 * NODES) // min(runs, MOST_RUNS)
    count = int(np.clip(8 * len(times), 40, max(most, 60)))
    times = np.interp(np.linspace(0, len(times) - 1, count), np.arange(len(times)), times)
    changes = run.schedule[1:, 0][run.schedule[1:, 0] < times[-1]]
    jumps = changes[~np.isclose(run.inputs_at(changes), run.inputs_at(changes, True)).all(axis=1)]
    times = np.unique(np.r_[times, jumps])
    order = np.argsort(np.r_[jumps, times], kind="stable")
    inputs = np.r_[run.inputs_at(jumps, before=True), run.inputs_at(times)]
    return np.r_[jumps, times][order], inputs[order]


class Screen:
    """Around `tracks`, whose values at the readings are `path`.

    If they are a system's own paths, the states are `coupled`: a term in one rate shows in all.
    If it `is_plain`, only monomials are screened.
    """

    def __init__(
        self,
        grammar: Grammar,
        shooting: Shooting,
        tracks: Sequence[Track],
        path: Floats,
        values: Values,
        coupled: bool,
        is_plain: bool = False,
    ) -> None:
        self._terms = [term for term in grammar.library if not (is_plain and term.factor.shape)]
        self._grammar, self._tracks, self._coupled, self.work = grammar, tracks, coupled, 0.0
        self._variables = np.concatenate([track.variables for track in tracks])
        self._slopes = np.concatenate([track.slopes for track in tracks])
        parts = [_influence(shooting, track, path, len(tracks)) for track in tracks]
        self._misses, self._state_of_bin = (np.concatenate([p[i] for p in parts]) for i in (0, 1))
        self._of_rates, self._of_starts = ([part[i] for part in parts] for i in (2, 3))
        self._columns, self._owners, self._constants = self._library(values)
        self.work += 2.5e-5 * len(self._variables) + 1e-8 * self._columns.size + 0.004

    @np.errstate(all="ignore")
    def subsets(
        self, state: int, kept: Form, values: Values, seeds: Iterable[Term] = (), most: int = 0
    ) -> list[Subset]:
        """Terms to add to this state's rate in `kept`, whose own parameters may move too."""
        grammar = self._grammar
        system, keys = grammar.build(kept)
        u = system.priors.standard(np.array([values.get(key, np.nan) for key in keys]))
        theta, stretch = system.priors.natural(u)
        rates, _, by_parameter = system.at(self._variables, theta)
        rows = (self._state_of_bin == state) | self._coupled
        sources = range(grammar.states) if self._coupled else [state]
        forcing = np.dstack([self._slopes - rates, by_parameter * stretch * system.priors.reach(u)])
        moved = np.nan_to_num(sum(self._moved(each, forcing[:, each], rows) for each in sources))
        base = np.hstack([moved[:, 1:] * 3, self._by_run(system.sizes)[rows]])
        sizes = grammar.sizes(kept)
        scales = np.array([grammar.scale((state, term), sizes) for term in self._terms])
        columns = self._moved(state, self._columns, rows) * scales[self._owners]
        # What kept parameters, starts and effects can absorb, under their priors, is taken out.
        axes, lengths, _ = np.linalg.svd(base, full_matrices=False)
        absorbed = 1 - 1 / np.hypot(1, lengths)
        table = np.c_[self._misses[rows] + moved[:, 0], columns]
        table -= axes @ (absorbed[:, None] * (axes.T @ table))

        others = [term for _, term in kept.slots]
        costs = grammar.costs(state)
        shared = {term.kin for term in others} - {None}
        prices = np.array(
            [
                grammar.cost(state, term, others)
                if term in others or term.kin in shared
                else costs[term]
                for term in self._terms
            ]
        )
        prices[[term in kept.of(state) for term in self._terms] if kept.of(state) else []] = 1e9
        freedom = max(len(table) - absorbed.sum(), 2)
        beam = _Beam(table[:, 1:], table[:, 0], self._owners, prices, freedom)
        places = [self._terms.index(term) for term in seeds if term in self._terms]
        beam.search(
            min(most or MOST_TERMS, int(freedom) - 1), self._owners.searchsorted(places).tolist()
        )
        self.work += beam.work + 6e-11 * columns.size * len(self._variables) / len(self._tracks)
        self.work += 4e-6 * len(prices) + 1e-8 * table.size
        return [self._subset(state, node, scales) for node in beam.best()]

    def _subset(self, state: int, node: "_Node", scales: Floats) -> Subset:
        terms, values = [], dict[Hashable, float]()
        for column, z in zip(node.columns, node.coefficients, strict=True):
            terms.append(term := self._terms[self._owners[column]])
            values[state, term] = z * scales[self._owners[column]]
            for name, value in self._constants[column].items():
                values.setdefault((term.constants, name), value)
        return Subset(node.score, frozenset(terms), values)

    def _moved(self, state: int, forcing: Floats, rows: np.ndarray) -> Floats:
        """How the pooled readings move when each column is added to this state's rate."""
        found, node, first = [], 0, 0
        for influence in self._of_rates:
            own = influence[state, rows[first : (first := first + influence.shape[1])]]
            found.append(own @ forcing[node : (node := node + influence.shape[2])])
        return np.concatenate(found)

    def _by_run(self, sizes: Sequence[float]) -> Floats:
        """How the readings move with each run's start and effects, in units of their priors."""
        blocks = [each * sizes * START_WIDTH for each in self._of_starts]
        for place, (track, influence) in enumerate(zip(self._tracks, self._of_rates, strict=True)):
            if track.effects is not None:
                moved = np.einsum("sbn,nsv->bv", influence, np.nan_to_num(track.effects))
                blocks[place] = np.c_[blocks[place], LOOSENED * moved]
        return np.asarray(block_diag(*blocks))

    @np.errstate(all="ignore")
    def _library(self, values: Values) -> tuple[Floats, np.ndarray, list[dict[str, float]]]:
        """A column for each term and setting of its constants. Any fitted setting comes first."""
        grammar, x = self._grammar, self._variables
        known = {f"x{place}": column[:, None] for place, column in enumerate(x.T)}
        factors: dict[Factor, tuple[Floats, list[dict[str, float]]]] = {
            Factor(): (np.ones((len(x), 1)), [{}])
        }
        columns, owners, constants = [], [], []
        for place, term in enumerate(self._terms):
            if term.factor not in factors:
                names = [each.prior.name for each in grammar.constants(term)]
                grid = grid_of(grammar.constants(term))
                if names and all((term.constants, name) in values for name in names):
                    grid = np.r_[[[values[term.constants, name] for name in names]], grid]
                factor, norm = grammar.factor(term, {name: symbol(name) for name in names})
                given = known | dict(zip(names, grid.T, strict=True))
                if term.factor.shape in ("hill", "repressed", "power", "sqrt", "log"):
                    own = f"x{term.factor.places[0]}"
                    given[own] = np.maximum(known[own], 1e-100)
                found = evaluate(factor * norm, {name: given[name] for name in factor.symbols})
                settings = [dict(zip(names, row, strict=True)) for row in grid.tolist()]
                factors[term.factor] = np.where(np.abs(found) < 1e8, found, 0), settings
            found, settings = factors[term.factor]
            columns.append(found * x[:, term.places].prod(axis=1, keepdims=True))
            owners += [place] * len(settings)
            constants += settings
        return np.hstack(columns), np.array(owners), constants


def _influence(
    shooting: Shooting, track: Track, path: Floats, runs: int
) -> tuple[Floats, np.ndarray, Floats, Floats]:
    """A run's pooled residuals, their states, and their derivatives in the rates and the start.

    The first derivatives are shaped (states, bins, nodes). The variational equation is solved
    backwards, by the trapezoidal rule.
    """
    whole, nodes, d = shooting.whole, track.variables[:, -1], track.slopes.shape[1]
    rows = slice(*whole.pieces.table[track.run, :2])
    times, weights = whole.pieces.times[rows], whole.weights[rows]
    after = nodes.searchsorted(times).clip(1, len(nodes) - 1)
    share = (times - nodes[after - 1]) / np.maximum(nodes[after] - nodes[after - 1], 1e-300)
    misses, blocks, states = [], [], []
    for state in np.flatnonzero(weights.any(axis=0)):
        own = np.flatnonzero(weights[:, state])
        count = min(len(own), max(np.clip(len(own) // 5, BINS, 3 * BINS) // runs, 12))
        bins = np.arange(len(own)) * count // len(own)
        pooling = (bins == np.arange(count)[:, None]) / np.sqrt(np.bincount(bins))[:, None]
        links = whole.correlation.links[rows][own, state]
        pooling /= np.sqrt(1 - links**2)
        pooling[:, :-1] -= pooling[:, 1:] * links[1:]
        pooling *= weights[own, state]
        misses.append(pooling @ (whole.values[rows] - path[rows])[own, state])
        block = np.zeros((len(nodes), count, d))
        np.add.at(block[..., state], after[own], (pooling * share[own]).T)
        np.add.at(block[..., state], after[own] - 1, (pooling * (1 - share[own])).T)
        blocks.append(block)
        states += [state] * count
    direct, halves = np.concatenate(blocks, axis=1), np.diff(nodes)[:, None, None] / 2
    # An explosive step is cut back, where the implicit rule would divide by zero.
    growth = np.maximum(np.einsum("nii->ni", track.jacobians).max(axis=1), 0)[1:, None, None]
    steps = halves / np.maximum(2 * halves * growth, 1)
    solves = np.linalg.inv(np.eye(d) - steps * track.jacobians[1:])
    carries = np.eye(d) + steps * track.jacobians[:-1]
    forcings, adjoint = np.zeros((len(nodes) + 1, *direct.shape[1:])), direct[-1]
    for node in range(len(nodes) - 2, -1, -1):
        forcings[node + 1] = solved = adjoint @ solves[node]
        adjoint = direct[node] + solved @ carries[node]
    forcings[1:-1] *= halves
    of_rates = np.ascontiguousarray((forcings[1:] + forcings[:-1]).transpose(2, 1, 0))
    is_free = whole.pieces.is_free[track.run]
    return np.concatenate(misses), np.array(states), of_rates, adjoint * is_free


class _Node(NamedTuple):
    score: float
    columns: tuple[int, ...]
    coefficients: Floats


class _Beam:
    """Beam search for subsets, by an approximate log posterior. A term has at most one column."""

    def __init__(
        self, columns: Floats, y: Floats, owners: np.ndarray, prices: Floats, freedom: float
    ) -> None:
        self._columns = np.ascontiguousarray(np.nan_to_num(columns).clip(-1e100, 1e100).T)
        self._owners, self._prices, self._freedom = owners, prices, freedom
        self._edges = np.flatnonzero(np.diff(owners, prepend=-1, append=len(prices)))
        self._projections, self._total = self._columns @ y, float(y @ y)
        norms = np.einsum("cr,cr->c", self._columns, self._columns)
        self._ridges = 1e-12 * norms + 1e-4
        self._norms, self._floor = norms + self._ridges, 0.05 * freedom + 1e-12 * self._total
        self._is_plain = np.diff(self._edges) == 1  # or at least, it has no constants
        self._gram: dict[int, Floats] = {}
        empty = _Node(-freedom / 2 * math.log(self._total + self._floor), (), np.zeros(0))
        self._by_size = defaultdict[int, dict[frozenset[int], _Node]](dict)
        self._by_size[0][frozenset()] = empty
        self._grown: set[frozenset[int]] = set()
        self.work = 0.0

    def search(self, most: int, seeds: Sequence[int]) -> None:
        """`seeds` are the columns of a subset that is known to be good."""
        level, top = list(self._by_size[0].values()), -math.inf
        # Terms that cancel each other show only together, so the likeliest are tried in all ways.
        likely = self._edges[np.argsort(self._prices + 1e7 * ~self._is_plain)].tolist()
        for size in range(1, most + 1):
            every = combinations(likely[: EXHAUSTED.get(size - 1, 0)], size - 1)
            self._grow([*(node.columns for node in level), *every])
            ranked = self._ranked(size)
            plain = (n for n in ranked if self._is_plain[self._owners[list(n.columns)]].all())
            level = [*ranked[:BEAM], *islice(plain, BEAM)]
            if not ranked or (size > 3 and ranked[0].score < top - 12):
                break
            top = max(top, ranked[0].score)
        again = [tuple(seeds)]
        for _ in range(3 * (most > 1)):  # swap a column or two, since an early one may be outgrown
            leaders = [*self._ranked()[:5], *(n for k in range(most) for n in self._ranked(k)[:1])]
            again += [node.columns for node in leaders]
            smaller = [own for each in again for own in combinations(each, max(len(each) - 1, 0))]
            self._grow([*smaller, *again[:2]])
            again = []

    def best(self) -> list[_Node]:
        """The leaders, and the two best of each size."""
        ranked = self._ranked()[:30]
        ranked += [node for k in range(len(ranked[0].columns) + 2) for node in self._ranked(k)[:2]]
        return sorted({n.columns: n for n in ranked}.values(), key=lambda node: -node.score)

    def _ranked(self, size: int | None = None) -> list[_Node]:
        groups = self._by_size.values() if size is None else [self._by_size[size]]
        return sorted(chain(*(each.values() for each in groups)), key=itemgetter(0), reverse=True)

    def _grow(self, subsets: Sequence[tuple[int, ...]]) -> None:
        if new := sorted({column for each in subsets for column in each} - self._gram.keys()):
            self._gram |= zip(new, self._columns[new] @ self._columns.T, strict=True)
            self.work += (5e-10 + 5e-11 * len(new)) * self._columns.size
        for columns in subsets:
            if frozenset(columns) not in self._grown and len(columns) < MOST_TERMS + 2:
                self._grown.add(frozenset(columns))
                with suppress(ValueError):
                    self._add_to(list(columns))

    def _add_to(self, places: list[int]) -> None:
        """Score the subset with each further column, and keep the best of those."""
        rows = np.array([self._gram[place] for place in places]).reshape(-1, len(self._columns))
        gram = rows[:, places] + np.diag(self._ridges[places])
        root = Laplace.at(gram[0], 0.0, gram).root if places else gram
        along, own = root.T @ rows, root.T @ self._projections[places]
        left = np.maximum(self._norms - np.einsum("kc,kc->c", along, along), self._ridges)
        projections = self._projections - own @ along
        new = projections / left
        squares = np.maximum(self._total - own @ own - projections * new, 0) + self._floor
        fits, precisions = -self._freedom / 2 * np.log(squares), self._freedom / squares
        scores = fits - np.log((1 + left * precisions) * (1 + new * new) ** 2) / 2
        by_term = np.maximum.reduceat(scores, self._edges[:-1]) - self._prices
        owners = self._owners[places]
        by_term[owners] = -np.inf
        count = min(CHILDREN, len(by_term) - 1)
        leaders = (
            np.argpartition(-each, count)[:count]
            for each in (by_term, by_term - 1e7 * ~self._is_plain)
        )
        terms = [term for term in sorted({*chain(*leaders)}) if by_term[term] > -1e6]
        ends = self._edges[terms], self._edges[1:][terms]
        chosen = [first + scores[first:end].argmax() for first, end in zip(*ends, strict=True)]
        z = np.vstack([root @ (own[:, None] - along[:, chosen] * new[chosen]), new[chosen]])
        widths = np.vstack(
            [np.outer(root.diagonal() ** -2, precisions[chosen]), (left * precisions)[chosen]]
        )
        occam = np.log((1 + widths) * (1 + z * z) ** 2).sum(axis=0) / 2
        totals = fits[chosen] - occam - self._prices[terms] - self._prices[owners].sum()
        nodes, held = self._by_size[len(places) + 1], frozenset(owners.tolist())
        for term, column, total, values in zip(terms, chosen, totals.tolist(), z.T, strict=True):
            if (key := held | {int(term)}) not in nodes or nodes[key].score < total:
                nodes[key] = _Node(total, (*places, int(column)), values)
        self.work += 2e-4 + 4e-8 * len(scores)
