"""Latent positions that can be averaged: the model fixes them only up to a rotation."""

import numpy as np

from bnsp_dask.arrays import Floats, Integers


def aligned_positions(positions: Floats, lambdas: Floats) -> dict[str, Floats | Integers]:
    """Align the draws' latent positions, and give their means, sds and dimensions' signs.

    `positions` are on (draw, node, dimension), and `lambdas` on (draw, dimension).
    Each draw's U diag(lambdas) U' is split along its eigenvectors, and turned by Procrustes to
    those of the posterior mean. Dimensions of opposite sign cannot mix, so they turn apart.
    """
    draws, nodes, rank = positions.shape
    basis, triangle = np.linalg.qr(positions)
    values, vectors = np.linalg.eigh(triangle * lambdas[:, None] @ triangle.mT)
    axes = basis @ vectors

    flat = np.moveaxis(positions, 1, 0).reshape(nodes, -1)
    mean_values, mean_axes = np.linalg.eigh(flat * lambdas.ravel() @ flat.T / draws)
    largest = np.argsort(-np.abs(mean_values))[:rank]
    mean_values, mean_axes = mean_values[largest], mean_axes[:, largest]
    mean_axes *= np.sign(mean_axes[np.abs(mean_axes).argmax(axis=0), np.arange(len(largest))])
    signs = np.where(mean_values < 0, -1, 1)

    aligned = np.zeros(axes.shape)
    for sign in (1, -1):
        scaled = axes * np.sqrt(np.maximum(sign * values, 0))[:, None]
        reference = mean_axes * np.sqrt(np.maximum(sign * mean_values, 0))
        left, _, right = np.linalg.svd(scaled.mT @ reference)
        aligned[..., signs == sign] = (scaled @ left @ right)[..., signs == sign]
    return {
        "dimension": np.arange(1, len(signs) + 1),
        "dimension_sign": signs,
        "latent_position": aligned.mean(axis=0),
        "latent_position_sd": aligned.std(axis=0),
    }
