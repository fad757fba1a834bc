"""Model averaging by the textbook formulae, one model at a time."""

import itertools

import numpy as np
from scipy.special import betaln, softmax


def brute_force(terms, widths, adjustment, y, g, inclusion, links=(), log_factors=0):
    """Probabilities, means and sds. The adjustment stays in every regression, unprojected.

    Each link is an interaction and a term that it needs.
    """
    fixed = np.column_stack([np.ones(len(y)), adjustment])
    dof, h = len(y) - fixed.shape[1], g / (1 + g)

    def fit(columns):
        regressors = np.column_stack([fixed, terms[:, columns]])
        coefficients = np.linalg.lstsq(regressors, y)[0]
        return (
            regressors,
            coefficients[fixed.shape[1] :],
            np.sum((y - regressors @ coefficients) ** 2),
        )

    total = fit([])[2]
    models, scores, means, variances = [], [], [], []
    for model in itertools.product([False, True], repeat=len(widths)):
        columns, size = np.repeat(model, widths), sum(model)
        barred = np.isin(
            range(len(widths)), [child for child, parent in links if not model[parent]]
        )
        if (barred & model).any():
            continue
        regressors, estimate, residual = fit(columns)
        if columns.sum() > dof - 2 or np.linalg.matrix_rank(regressors) < regressors.shape[1]:
            continue
        spread = (1 - h) * total + h * residual
        if isinstance(inclusion, str):
            prior = betaln(1 + size, 1 + len(widths) - size)
        else:
            prior = np.where(model, np.log(inclusion), np.log1p(-inclusion))[~barred].sum()
        prior += np.sum(np.multiply(model, log_factors))
        mean, variance = np.zeros((2, len(columns)))
        mean[columns] = h * estimate
        inverse = np.diag(np.linalg.inv(regressors.T @ regressors))[fixed.shape[1] :]
        variance[columns] = h * spread / (dof - 2) * inverse
        models.append(model)
        scores.append(prior - columns.sum() / 2 * np.log1p(g) - dof / 2 * np.log(spread))
        means.append(mean)
        variances.append(variance)
    weights, means = softmax(scores), np.array(means)
    mean = weights @ means
    return weights @ np.array(models), mean, np.sqrt(weights @ (variances + (means - mean) ** 2))
