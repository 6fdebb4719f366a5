"""Fits a Gaussian process to each country's fertility rate, all at once, and plots some of them.

Each has its own length scale, amplitude and noise. Some years are hidden from the fit, to test it.
The data is the World Bank's (World Development Indicators, SP.DYN.TFRT.IN), as it comes with statsmodels.
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.example_libraries import optimizers
from matplotlib.figure import Figure
from statsmodels.datasets import fertility

import caulk.jax

YEARS = np.arange(1960, 2012)
IS_HIDDEN = (YEARS // 4) % 4 == 1  # four years in every sixteen
PLOTTED = ["Brazil", "China", "Iran, Islamic Rep.", "Niger", "Sweden", "United States"]
UPDATES = 100


def covariance(logs: Array) -> Array:
    """Matern 3/2, between all years. `logs` holds the logarithms of the length scale, amplitude and noise."""
    distance = 3**0.5 * jnp.abs(YEARS[:, None] - YEARS) / jnp.exp(logs[0])
    return jnp.exp(2 * logs[1]) * (1 + distance) * jnp.exp(-distance)


def jitter(logs: Array) -> Array:
    """The least variance of the noise. It outweighs fp32's rounding, so each matrix is positive definite."""
    return 1e-4 + 2e-5 * jnp.exp(2 * logs[1])


def solve(logs: Array, is_known: Array, sides: Array) -> tuple[Array, Array]:
    """With the covariance of the known years. The others get rows of the identity, to keep one size."""
    matrix = jnp.where(is_known[:, None] & is_known, covariance(logs), 0)
    matrix += jnp.diag(jnp.where(is_known, jnp.exp(2 * logs[2]), 1))
    solution, log_determinant, _ = caulk.jax.spd_solve(matrix, sides, jitter=jitter(logs))
    return solution, log_determinant


def negative_log_likelihood(logs: Array, is_known: Array, y: Array) -> Array:
    solution, log_determinant = solve(logs, is_known, y)
    return (jnp.sum(y * solution) + log_determinant) / 2


def fit_and_predict(rates: Array) -> tuple[Array, Array]:
    """From one country's rates, with NaN where unknown, to the mean and standard deviation for every year."""
    is_known, level = ~jnp.isnan(rates), jnp.nanmean(rates)
    y = jnp.where(is_known, rates - level, 0)
    start, update, parameters_of = optimizers.adam(0.1)

    def step(index: int, state: optimizers.OptimizerState) -> optimizers.OptimizerState:
        return update(index, jax.grad(negative_log_likelihood)(parameters_of(state), is_known, y), state)

    logs = parameters_of(jax.lax.fori_loop(0, UPDATES, step, start(jnp.log(jnp.array([10, 1, 0.1])))))
    prior = covariance(logs)
    cross = jnp.where(is_known[:, None], prior, 0)
    weights, _ = solve(logs, is_known, cross)
    variance = jnp.diag(prior) - jnp.sum(cross * weights, 0) + jnp.exp(2 * logs[2]) + jitter(logs)
    return level + y @ weights, jnp.sqrt(variance)


def plot(path: Path, names: list[str], rates: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for axes, name in zip(figure.subplots(2, 3, sharex=True).flat, PLOTTED, strict=True):
        rate, mean, deviation = (array[names.index(name)] for array in (rates, means, deviations))
        axes.fill_between(
            YEARS, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3, label="two deviations"
        )
        axes.plot(YEARS, mean, label="mean")
        axes.plot(YEARS[~IS_HIDDEN], rate[~IS_HIDDEN], "k.", markersize=4, label="fitted")
        axes.plot(YEARS[IS_HIDDEN], rate[IS_HIDDEN], "x", color="C3", markersize=4, label="hidden")
        axes.set_title(name)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"{len(PLOTTED)} of {len(names)} Gaussian processes. Data: World Bank")
    figure.supylabel("births per woman")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default="gaussian_processes.png", help="default: %(default)s")
    path = parser.parse_args().plot
    if not path.parent.is_dir():
        parser.error(f"there is no folder {path.parent} for the plot")

    table = fertility.load_pandas().data.set_index("Country Name")[YEARS.astype(str)].dropna(thresh=30)
    names, rates = list(table.index), table.to_numpy(np.float32)
    known = jnp.where(IS_HIDDEN, jnp.nan, rates)

    # Under vmap, each spd_solve is one batched call.
    jax.config.update("jax_default_matmul_precision", "highest")
    fit_all = jax.jit(jax.vmap(fit_and_predict)).lower(known).compile()
    start = time.perf_counter()
    means, deviations = map(np.asarray, fit_all(known))
    seconds = time.perf_counter() - start
    print(f"Fitted {len(names)} processes on {jax.default_backend()}: {UPDATES} updates in {seconds:.2f} s")

    is_tested = IS_HIDDEN & ~np.isnan(rates)
    lines = np.array(
        [np.interp(YEARS, YEARS[~np.isnan(row)], row[~np.isnan(row)]) for row in np.asarray(known)]
    )
    errors, line_errors = (np.abs(guess - rates)[is_tested] for guess in (means, lines))
    print(f"Mean error in hidden years: {errors.mean():.4f}; of straight lines: {line_errors.mean():.4f}")
    print(f"Within two deviations: {np.mean(errors < 2 * deviations[is_tested]):.0%}")
    plot(path, names, rates, means, deviations)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
