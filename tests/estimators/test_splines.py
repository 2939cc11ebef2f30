"""The sums of products of splines, against SciPy's basis."""

import numpy as np
from scipy.interpolate import BSpline

from markovdce._estimators.splines import SplineAxis, SplineBasis


def test_products_and_prolongation_match_scipy_also_beyond_the_knots():
    rng = np.random.default_rng(0)
    x, responses = rng.exponential(size=500), rng.standard_normal((2, 500))
    axis = SplineAxis(x[:100], 8, is_bounded=False)
    fine, coarse = (BSpline(np.pad(t, 2, "edge"), np.eye(len(t) + 1), 2) for t in (axis.knots, axis.knots[::2]))
    basis, gram, sums = SplineBasis([axis]), np.zeros((10, 10)), np.zeros((2, 10))
    basis.add_products(x[None], responses, np.array([-1, 0]), gram, sums)
    np.testing.assert_allclose(gram, fine(x).T @ fine(x), atol=1e-9)
    np.testing.assert_allclose(sums, [responses[0] @ fine(x), responses[1] @ fine(x, 1)], atol=1e-7)
    np.testing.assert_allclose(fine(x) @ basis.prolongation, coarse(x), atol=1e-9)
