"""The stable steady state of a model, and its linear noise approximation."""

import math

import numpy as np

from ..._symbolic.codegen import CompiledFunction
from ..._symbolic.expressions import TIME, make_symbol
from ..._utils.arrays import Array, make_read_only
from ..._utils.errors import InputError, Undefined, format_names
from ..equations.differential import ODE, SDE
from ..equations.dynamics import Dynamics
from ..equations.maps import Map
from ..linear import LinearSDE
from ..linear.conservation import find_conserved_totals
from ..linear.transition import StateEquation, compute_mode_timescales
from ..reactions import ReactionNetwork
from ..reactions.network import SYSTEM_SIZE_REASON
from .long_run import find_autonomy_time, find_convergence_time
from .problem import InitialValueProblem

_SOLVER_TOLERANCE = 1e-12
_GROWTH_TOLERANCE = 1e-9  # relative to the largest eigenvalue; a conserved total has the eigenvalue 0


def find_steady_state(model: ODE | SDE | Map | ReactionNetwork) -> dict[str, float]:
    """Find the stable steady state that the model's start leads to.

    The trajectory is followed until it is constant, so conserved totals keep their initial values.

    Parameters
    ----------
    model : ODE, SDE, Map or ReactionNetwork
        A model with a `start`. An SDE uses its drift, a network uses its rate equations, and a map must have no noise.

    Returns
    -------
    dict of str to float
        The value of each variable, in the unit that `with_start` takes.

    Raises
    ------
    Undefined
        If the trajectory oscillates, keeps changing or stays at an unstable state, or if the equations never stop
        depending on time.

    Examples
    --------
    >>> import markovdce as md
    >>> network = md.ReactionNetwork({"on": "A -> B @ 2", "off": "B -> A @ 1"}, start={"A": 1.5})
    >>> {name: round(value, 9) for name, value in md.find_steady_state(network).items()}
    {'A': 0.5, 'B': 1.0}
    """
    problem, state, _ = _solve_steady_state(model)
    formulas = model.expand_formulas(map(make_symbol, model.variables))
    times = {name: find_autonomy_time([formula]) for name, formula in zip(model.variables, formulas, strict=True)}
    if timed := [name for name, time in times.items() if time == math.inf]:
        raise Undefined(f"{format_names(timed)} depends on the time `t`, so it has no steady state. Fix it with `do`.")
    values = CompiledFunction(formulas, [*problem.variables, TIME])(*state, max(times.values()))
    return dict(zip(model.variables, values.tolist(), strict=True))


def linearize_model(model: ODE | SDE | ReactionNetwork) -> LinearSDE:
    r"""Linearize a model at its steady state. For a reaction network, this is the linear noise approximation.

    .. math:: dx = J (x - x^*)\,dt + dW, \qquad \operatorname{cov}(dW) = \sum_r \nu_r \nu_r^T a_r(x^*)\,dt

    Here :math:`J` is the Jacobian at the steady state :math:`x^*`. Reaction :math:`r` has the rate :math:`a_r` and
    changes the counts by :math:`\nu_r`; a reversible one contributes both directions. An SDE keeps its noise at
    :math:`x^*`. Conserved totals have their initial values in the stationary distribution of the result.

    Parameters
    ----------
    model : ODE, SDE or ReactionNetwork
        A model with a `start`. A network must count molecules.

    Returns
    -------
    LinearSDE
        A system of all variables but those that a rule or `do` assigns. Species are molecule counts.

    Raises
    ------
    Undefined
        If `find_steady_state` does, if the drift is not differentiable there, if the model has events or depends on
        time, or if a network needs a `system_size`.

    References
    ----------
    van Kampen (2007), Stochastic Processes in Physics and Chemistry, Chapter X.

    Examples
    --------
    >>> import markovdce as md
    >>> network = md.ReactionNetwork({"in": "-> A @ 30", "out": "A -> @ 1"})
    >>> md.linearize_model(network).stationary().cov.round(6)
    array([[30.]])
    """
    if not isinstance(model, ODE | SDE | ReactionNetwork):
        raise InputError(f"`model` is a {type(model).__name__}. Expected an ODE, an SDE or a ReactionNetwork.")
    if isinstance(model, ReactionNetwork) and not model.counts_molecules:
        raise Undefined(f"The network has no linear noise approximation, because {SYSTEM_SIZE_REASON}.")
    if model.events or not model.compiled.is_autonomous:
        raise Undefined(
            "The model has events or depends on the time `t`, so it has no linear approximation with constant "
            "coefficients. Fix the inputs with `do` or `with_parameters`."
        )
    problem, state, _ = _solve_steady_state(model)
    names, matrix, units = problem.variables, problem.jacobian.evaluate_matrix(state), np.ones(len(state))
    if isinstance(model, ReactionNetwork):
        sizes = model.expand_formulas(map(model.get_unit_amount, names))
        if resized := [name for name, size in zip(names, sizes, strict=True) if size.names]:
            raise Undefined(
                f"The compartment of {format_names(resized)} changes its size, so the network has no linear noise "
                "approximation. Fix the size with `do`."
            )
        units = np.array([size.value for size in sizes])
        noise = _compute_reaction_noise(model, state)
    else:
        noise = model.compiled.evaluate_noise_covariance(state[:, None])[..., 0]
    if not (is_finite := np.isfinite(matrix + noise).all(axis=1)).all():
        raise Undefined(
            f"The equation of {names[is_finite.argmin()]!r} has no finite derivative or noise at the steady state, so "
            "it cannot be linearized. Use the nonlinear model."
        )
    matrix, point = matrix * units[:, None] / units, state * units
    system = LinearSDE(matrix, noise, names, intercept=-matrix @ point)
    system.operating_point = make_read_only(point)
    return system


def compute_steady_state_timescales(model: Dynamics) -> Array:
    """Return the relaxation times of the Jacobian at the steady state, without the modes of conserved totals."""
    problem, state, time = _solve_steady_state(model)
    # A total is conserved only if it is also constant away from the steady state.
    displaced = state + (abs(state) + abs(problem.start)) * np.linspace(0.01, 0.02, len(state))
    matrix, other = (problem.jacobian.evaluate_matrix(point, time) for point in (state, displaced))
    if not np.isfinite(matrix).all():
        raise Undefined("The equations have no finite derivative at the steady state, and so no relaxation times.")
    identity = np.eye(len(state)) * (not model.continuous)
    columns = np.where(np.isfinite(other), other, matrix) - identity
    conservation = find_conserved_totals(StateEquation(matrix - identity, 0 * state, columns, True), state)
    return compute_mode_timescales(matrix, model.continuous, len(conservation.totals) if conservation else 0)


def _solve_steady_state(model: Dynamics) -> tuple[InitialValueProblem, Array, float]:
    """Return the problem, its stable steady state, and a time at which it is reached."""
    if isinstance(model, ReactionNetwork):
        model = model.solvable_ode
    elif isinstance(model, SDE):
        model = model.with_equations(
            {}, diffusion={x: 0 for x in model.variables if x not in model.intervened_variables}
        )
    elif not getattr(model, "is_deterministic", False):
        raise InputError(
            f"`model` is a {type(model).__name__}. Expected an ODE, an SDE, a ReactionNetwork or a Map without noise."
        )
    problem = InitialValueProblem(model, {})
    time = find_convergence_time(problem)
    earlier, state = problem.solve_states(time * np.array([1, 4]), _SOLVER_TOLERANCE).T
    state = np.where(np.abs(state) < np.abs(earlier) / 2, 0.0, state)  # a converged variable that still halves is 0
    matrix = problem.jacobian.evaluate_matrix(state, time)
    for name, (low, high) in model.bounds.items():
        index = problem.variables.index(name)
        matrix[index] *= low < state[index] < high or not model.compiled.evaluate_drift(state[:, None], time)[index, 0]
    eigenvalues = np.linalg.eigvals(np.where(np.isfinite(matrix), matrix, 0))
    growth = eigenvalues.real if model.continuous else np.abs(eigenvalues) - 1
    if growth.max(initial=0) > _GROWTH_TOLERANCE * np.abs(eigenvalues).max(initial=0):
        raise Undefined(
            f"The start leads to an unstable steady state, with the eigenvalue {eigenvalues[growth.argmax()]:.3g}. "
            "Move the start off it with `with_start`, for example by making a variable that is 0 positive."
        )
    return problem, state, time


def _compute_reaction_noise(network: ReactionNetwork, state: Array) -> Array:
    """Return the covariance per unit time of the counts of the dynamic variables."""
    names = network.dynamic_variables
    changes, rates = [], []
    for label, reaction in network.directed_reactions.items():
        network.validate_irreversible(label, reaction)
        changes.append([reaction.changes.get(x, 0.0) * network.is_reacting(x) for x in names])
        rates.append(network.build_rate(reaction))
    for name, setpoint, strength in network.pull_terms:
        changes.append([float(x == name) for x in names])
        rates.append(strength * network.get_unit_amount(name) * (setpoint + make_symbol(name)))
    values = CompiledFunction(network.expand_formulas(rates), [*names, TIME])(*state, 0.0)
    matrix = np.reshape(changes, (len(rates), len(names)))
    return matrix.T * np.abs(values) @ matrix
