"""The worker's replacements for PyTensor's operations, against the originals and SciPy."""

import numpy as np
import pytest
from scipy import special

pytestmark = pytest.mark.pymc

ACROSS, DOWN = np.array([[-800, -3, -0.1, 0, 2, 40, np.nan]]), np.array([[1], [-2], [3]])


def test_array_forms_give_what_pytensors_loops_give():
    import pytensor.tensor as pt

    from boxlab.discovery.worker.operations import perform

    x, k = pt.constant(ACROSS), pt.constant(DOWN)
    graphs = [pt.add(k, x, x), pt.mul(k, x, k), pt.add(k > 0, k > 0, k > 2), pt.mul(k, k, k)]
    graphs += [pt.clip(x, k, 2.5), pt.second(x, k), pt.cast(k, "float64"), pt.identity(x)]
    for graph in [*graphs, pt.softplus(x), pt.softplus(k), pt.log1mexp(x)]:
        node, ours, theirs = graph.owner, [[None]], [[None]]
        inputs = [np.asarray(each.eval(mode="FAST_COMPILE")) for each in node.inputs]
        perform(node.op, node, inputs, ours)
        node.op.perform(node, inputs, theirs)
        np.testing.assert_allclose(ours[0][0], theirs[0][0], 1e-12, strict=True, err_msg=str(graph))


def test_the_scaled_bessel_function():
    import jax

    from boxlab.discovery.worker.operations import scaled_bessel

    order, x = np.arange(0, 40, 3)[:, None], np.array([0.01, 1, 30, 799, 801, 1e5])
    with jax.enable_x64():
        found = jax.jit(scaled_bessel)(order, x)
    np.testing.assert_allclose(found, special.ive(order, x), rtol=1e-3)
