"""Linear systems for the tests, and their distributions from textbook covariance formulas."""

import numpy as np
from scipy import linalg

import markovdce as md

Y_TO_X = {"source": "y", "target": "x"}


def create_coupled_pair(a_xy, a_yx=0.0, a_x=1.0, a_y=1.0, noise=(1, 1)):
    """Create the system of Smirnov's Eq. 1."""
    return md.LinearSDE([[-a_x, a_xy], [a_yx, -a_y]], noise, ["x", "y"])


def create_oscillators(to_x=0.5, to_y=0.3):
    drift = [[0, 1, 0, 0], [-1, -0.3, to_x, 0], [0, 0, 0, 1], [to_y, 0, -2, -0.4]]
    return md.LinearSDE(drift, [0, 1, 0, 1], ["x", "v", "y", "w"])


def create_random_sde(seed, names="xyzuv"):
    rng, size = np.random.default_rng(seed), len(names)
    drift, amplitudes = rng.normal(size=(2, size, size))
    drift -= (np.linalg.eigvals(drift).real.max() + 0.5) * np.eye(size)
    return md.LinearSDE(drift, amplitudes @ amplitudes.T + 0.1 * np.eye(size), list(names))


def create_random_var(seed, names="xyz", order=2):
    rng, size = np.random.default_rng(seed), len(names)
    lags, amplitudes = rng.normal(size=(order, size, size)), rng.normal(size=(size, size))
    scale = 0.7 / abs(np.linalg.eigvals(build_companion_matrix(lags))).max()
    lags *= scale ** np.arange(1, order + 1)[:, None, None]
    return md.VAR(lags, amplitudes @ amplitudes.T + 0.3 * np.eye(size), list(names))


def build_companion_matrix(lags):
    return np.vstack([np.hstack(lags), np.eye((len(lags) - 1) * len(lags[0]), len(lags) * len(lags[0]))])


def convert_to_var(model, step):
    """Return the VAR obtained by sampling a LinearSDE at intervals of `step`, by Van Loan's method."""
    a, size = model.drift, len(model.drift)
    exponential = linalg.expm(np.block([[-a, model.noise], [0 * a, a.T]]) * step)
    noise = exponential[size:, size:].T @ exponential[:size, size:]
    return md.VAR(exponential[size:, size:].T, (noise + noise.T) / 2, model.variables)


def compute_covariance(model, nodes):
    """Return the stationary covariance of `nodes`, which are (name, time) pairs."""
    if model.continuous:
        stationary, compute_propagator = (
            linalg.solve_continuous_lyapunov(model.drift, -model.noise),
            lambda t: linalg.expm(model.drift * t),
        )
    else:
        matrix = build_companion_matrix(model.coefficients)
        noise = np.pad(model.noise, (0, len(matrix) - len(model.noise)))
        stationary, compute_propagator = (
            linalg.solve_discrete_lyapunov(matrix, noise),
            lambda t: np.linalg.matrix_power(matrix, t),
        )
    lagged = {lag: compute_propagator(lag) @ stationary for lag in {abs(s - t) for _, s in nodes for _, t in nodes}}
    get_index = model.variables.index
    return np.array(
        [
            [
                lagged[s - t][get_index(a), get_index(b)] if s >= t else lagged[t - s][get_index(b), get_index(a)]
                for b, t in nodes
            ]
            for a, s in nodes
        ]
    )


def compute_mutual_information(model, future, source, conditioning):
    def compute_log_determinant(nodes):
        return np.linalg.slogdet(compute_covariance(model, nodes))[1]

    return (
        compute_log_determinant(future + conditioning)
        + compute_log_determinant(source + conditioning)
        - compute_log_determinant(future + source + conditioning)
        - compute_log_determinant(conditioning)
    ) / 2


def list_past_nodes(names, steps):
    return [(name, -step) for name in names for step in range(steps)]


def rescale_model(model, scales):
    scales = np.array(scales)
    matrices = (model.drift if model.continuous else model.coefficients) * scales[:, None] / scales
    return type(model)(matrices, model.noise * np.outer(scales, scales), model.variables)


def discretize_on_lattice(model, cells=25, radius=5.6):
    """Convert a VAR with independent noise terms to a chain, by evaluating its densities on a lattice."""
    names, deviations = model.variables, np.sqrt(np.diag(model.stationary().cov))
    nodes = [np.linspace(-radius, radius, cells) * deviation for deviation in deviations]
    mechanisms = {}
    for row, name in enumerate(names):
        links = np.argwhere(model.coefficients[:, row])
        mean = sum(np.ix_(*(model.coefficients[lag, row, cause] * nodes[cause] for lag, cause in links)))
        table = np.exp(-((nodes[row] - mean[..., None]) ** 2) / (2 * model.noise[row, row]))
        parents = [(names[cause], -1 - int(lag)) for lag, cause in links]
        mechanisms[name] = parents, table / table.sum(axis=-1, keepdims=True)
    return md.MarkovChain.from_mechanisms({n: x.tolist() for n, x in zip(names, nodes, strict=True)}, mechanisms)
