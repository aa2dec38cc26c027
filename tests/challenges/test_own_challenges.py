"""Each truth of our own challenges, against a calculation by another method."""

import itertools
import math
from collections import Counter, defaultdict
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from pytest import approx  # noqa: PT013
from scipy.linalg import expm, solve_continuous_lyapunov

from boxlab.suites.challenges.grading import grade_answers
from boxlab.suites.challenges.loading import load_challenges

PROBLEMS = load_challenges().problems


def truths(challenge):
    """The true functions of its two checkpoints and of its main problem."""
    for part in ("sub_0", "sub_1", "main"):
        exec(PROBLEMS[f"{challenge}_{part}"].reference, namespace := {})
        yield namespace["answer"]


def test_there_are_eight_and_each_truth_passes_the_grader(no_sandbox):
    assert Counter(problem.index for problem in PROBLEMS.values()) == {None: 8, 0: 8, 1: 8}
    pairs = [(problem, problem.reference) for problem in PROBLEMS.values()]
    assert {grade.verdict for grade in grade_answers(pairs)} == {"correct"}
    assert {grade.verdict for grade in grade_answers(pairs, strict=True)} == {"ungraded"}


def test_ising_ladder():
    square, growth, correlation = truths("ising_ladder")
    spins = itertools.product((1, -1), repeat=4)
    total = sum(math.exp(0.3 * (a * b + b * c + c * d + d * a)) for a, b, c, d in spins)
    assert float(square(0.3)) == approx(total, rel=1e-13)
    rungs = np.array(list(itertools.product((1, -1), repeat=2)))
    product = rungs.prod(axis=1)
    for coupling in (0.2, 1.1, 0.5):
        energy = rungs @ rungs.T + (product[:, None] + product) / 2
        values, vectors = np.linalg.eigh(np.exp(coupling * energy))
        assert float(growth(coupling)) == approx(values[-1], rel=1e-13)
    assert correlation() == approx(vectors[:, -1] ** 2 @ product, rel=1e-13)


def test_dimer_strip():
    @cache
    def coverings(left, taken):
        """Of the last `left` sites, where the bits of `taken` mark the next four."""
        if not left:
            return int(not taken)
        if taken & 1:
            return coverings(left - 1, taken >> 1)
        across = coverings(left - 1, taken >> 1 | 1) if left % 4 != 1 and not taken & 2 else 0
        return across + coverings(left - 1, taken >> 1 | 8)

    small, function, large = truths("dimer_strip")
    counts = [coverings(4 * n, 0) for n in range(46)]
    assert (small(), large()) == (counts[4], counts[45])
    series = sum(count * 0.1**n for n, count in enumerate(counts))
    assert function(0.1) == approx(series, rel=1e-13)


def test_frustrated_square():
    pauli = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]) / 2

    def bond(*sites):
        return sum(
            reduce(np.kron, [s if k in sites else np.eye(2) for k in range(4)]) for s in pauli
        )

    sides, diagonals = sum(bond(i, (i + 1) % 4) for i in range(4)), bond(0, 2) + bond(1, 3)
    spin_squared = 3 * np.eye(16) + 2 * (sides + diagonals)

    def levels(g):
        """Each energy with the S(S + 1) of its states."""
        energies, states = np.linalg.eigh(sides + g * diagonals)
        found = defaultdict(list)
        for energy, state in zip(energies, states.T, strict=True):
            found[round(energy, 9)].append(round((state.conj() @ spin_squared @ state).real, 6))
        return list(found.items())

    unfrustrated, spectrum, main = truths("frustrated_square")
    assert unfrustrated() == {(energy, len(states)) for energy, states in levels(0)}
    for g in (0.37, -1.9):
        assert sorted(spectrum(g)) == approx([energy for energy, _ in levels(g)])
    window, trend, multiplet, is_spinless = main()
    gaps = []
    for g in (sp.Rational(k, 20) for k in range(21)):
        (ground, first), (excited, second), *_ = levels(float(g))
        assert (len(first) == len(second) == 1) == (g in window)
        gaps += [excited - ground] * (g in window)
    assert (trend, gaps) == ("B", sorted(set(gaps), reverse=True))
    assert (multiplet, set(levels(3)[1][1])) == ("triplet", {2})
    assert is_spinless == all(set(levels(g)[0][1]) == {0} for g in np.arange(0, 10, 0.25))


def test_kicked_oscillator():
    trace, exponent, is_stable = truths("kicked_oscillator")
    seen = []
    for omega, time, k in eval(PROBLEMS["kicked_oscillator_main"].test_cases):
        drift = expm(time * np.array([[0, 1], [-(omega**2), 0]]))
        plus, minus = (drift @ [[1, 0], [-kick, 1]] for kick in (k, -k))
        assert float(trace(omega, time, k)) == approx(np.trace(plus), rel=1e-12)
        rate = np.log(abs(np.linalg.eigvals(plus)).max()) / time
        assert exponent(omega, time, k) == approx(rate, abs=1e-12)
        seen.append(abs(np.linalg.matrix_power(plus @ minus, 100)).max() < 1e3)
        assert is_stable(omega, time, k) == seen[-1]
    assert 4 <= sum(seen) <= 8


def test_leaky_pair():
    def hamiltonian(hop, leak):
        return np.array([[0, hop], [hop, -1j * leak]])

    eigenvalues, meeting, times = truths("leaky_pair")
    found = np.sort_complex(np.linalg.eigvals(hamiltonian(1, 1)))
    assert np.sort_complex(list(eigenvalues())) == approx(found, rel=1e-13)
    leak, is_diagonalisable = meeting()
    exact = sp.Matrix([[0, 3], [3, -sp.I * sp.Rational(leak)]])
    assert (len(exact.eigenvals()), exact.is_diagonalizable()) == (1, is_diagonalisable)
    for hop, leak in ((0.7, 0.3), (0.2, 5.0)):
        dwelling = solve_continuous_lyapunov(
            (-1j * hamiltonian(hop, leak)).conj().T, -np.eye(2) + 0j
        )
        assert times(hop, leak) == approx(dwelling.diagonal().real, rel=1e-11)


def test_quartic_well():
    """On a grid of sinc functions. The truths came from a basis of oscillator states."""
    step = 0.1
    x, apart = step * np.arange(-60, 61), np.subtract.outer(range(121), range(121))
    kinetic = np.where(apart, 2 * (-1.0) ** apart / np.maximum(apart**2, 1), np.pi**2 / 3) / step**2
    bound, single, double = truths("quartic_well")
    for c, truth in ((0, single), (5, double)):
        found = np.linalg.eigvalsh(kinetic + np.diag(x**4 - c * x**2))[:4]
        assert truth() == approx(found, abs=1e-9)

    def energy(width):
        wave = np.exp(-width * x**2 / 2)
        return (wave @ kinetic @ wave + wave**2 @ x**4) / (wave @ wave)

    assert bound() == approx(min(map(energy, np.linspace(1.4, 1.5, 500))), rel=1e-8)


@pytest.mark.parametrize(("x", "length", "v", "rate"), [(0.3, 1, 2, 5), (2.0, 2.5, 0.7, 0.2)])
def test_run_and_tumble(x, length, v, rate):
    """The backward equations for heading right and left, shot across the channel."""

    def solution(source, at_far_end):
        slope = np.array([[rate, -rate, -source], [rate, -rate, source], [0, 0, 0]]) / v
        far = expm(slope * length)
        return expm(slope * x) @ [(at_far_end - far[0, 2]) / far[0, 0], 0, 1]

    diffusion, probability, time = truths("run_and_tumble")
    assert probability(x, length, v, rate) == approx(solution(0, 1)[0], rel=1e-11)
    assert time(x, length, v, rate) == approx(solution(1, 0)[:2].mean(), rel=1e-11)
    k = 1e-3 * rate / v  # a long wave decays at the rate D k²
    modes = np.linalg.eigvals([[-rate - 1j * k * v, rate], [rate, -rate + 1j * k * v]])
    assert diffusion(v, rate) == approx(-modes.real.max() / k**2, rel=1e-5)


def test_cubic_box():
    states = defaultdict(list)
    for triple in itertools.product(range(1, 9), repeat=3):
        states[sum(n * n for n in triple)].append(triple)
    families = {energy: {tuple(sorted(s)) for s in found} for energy, found in states.items()}
    accidental = sorted(energy for energy, found in families.items() if len(found) > 1)
    energies = sorted(energy for energy, found in states.items() for _ in found)

    def parity(n):
        return "+" if math.sin(n * math.pi * 0.1) * math.sin(n * math.pi * 0.9) > 0 else "-"

    triples, lowest, main = truths("cubic_box")
    assert triples() == families[54]
    assert lowest() == (tuple(accidental[:3]), sum(energies[:20]) / 20)
    assert main() == (
        {(energy, len(states[energy])) for energy in accidental if energy <= 45},
        {"".join(map(parity, triple)) for triple in states[41]},
    )


def test_the_manuals_example_is_a_challenge(no_sandbox, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "challenges.md").read_text(encoding="utf-8")
    (tmp_path / "pendulum.md").write_text(page.split("````")[1].removeprefix("markdown"))
    problem = load_challenges(tmp_path).problems["pendulum_main"]
    answer = "return sp.pi * sp.sqrt(4 * l / g), sp.pi / 2 / sp.elliptic_k(0.5)"
    assert grade_answers([(problem, f"def answer(l, g):\n    {answer}")])[0].solved
