import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from sentifuse.numerics.ridge import PENALTIES, fit_ridge, ridge_weights


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
@pytest.mark.parametrize("penalties", [[2.0], [0.1, 2.0, 50.0]])
def test_the_weights_are_scikit_learns(shape, penalties):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape), rng.normal(size=shape[0])
    expected = [Ridge(penalty, fit_intercept=False).fit(x, y).coef_ for penalty in penalties]
    found = ridge_weights(*(torch.tensor(np.array(values)) for values in (x, y, penalties)))
    np.testing.assert_allclose(found.T, expected, atol=1e-9)


def test_the_validation_rows_choose_the_penalty_and_a_constant_column_gets_no_weight():
    x = np.random.default_rng(0).normal(size=(60, 12)) * [0, *[1] * 11] + 3
    y = x[:, 1] + np.random.default_rng(1).normal(size=60)
    models = [Ridge(penalty).fit(x[:20], y[:20]) for penalty in PENALTIES]
    best = min(models, key=lambda model: np.abs(model.predict(x[20:]) - y[20:]).mean())
    x, y = torch.tensor(x), torch.tensor(y)
    weights, intercept = fit_ridge(x[:20], y[:20], x[20:], lambda values: (values - y[20:]).abs())
    np.testing.assert_allclose([*weights, intercept], [*best.coef_, best.intercept_], atol=1e-8)
    assert weights[0] == 0 and PENALTIES[0] < best.alpha < PENALTIES[-1]
