"""The public functions of the information quantifiers."""

import math
from typing import Any

from .._chain.pgmpy_adapter import is_network
from .._core.horizon import Horizon
from .._core.state_space import Names, to_name_list
from .._models.system import System
from .._quantifiers import definitions
from .._quantifiers.result import Effect
from .._utils.errors import InputError
from . import networks
from .dispatch import compute_effect


def transfer_entropy(
    system: System,
    *,
    source: Names,
    target: Names,
    given: Names = (),
    history: float = 1,
    horizon: Horizon | None = None,
    initial: Any = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the transfer entropy from `source` to `target`.

    .. math:: T_{Y \to X} = I(X_t; Y_0 \mid X_0, Z_0)

    X is the target, Y the source, Z is `given`, and t is `horizon`. Other variables are averaged out. With `initial`,
    this is the extended transfer entropy.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    given : str or sequence of str, optional
        Further variables to condition on.
    history : int or math.inf, default 1
        The number of steps, up to and including the present, over which X, Y and Z are known. `initial` applies at
        the earliest of them. `math.inf` is the entire past of the stationary process, in either kind of time.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Eq. 5. For the entire past, Chicharro and Ledberg (2012), Eq. 15.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = md.MarkovChain.from_mechanisms(
    ...     {"x": 2, "y": 2}, {"x": (["y"], [[1, 0], [0, 1]]), "y": ([], [0.5, 0.5])})
    >>> md.transfer_entropy(copy, source="y", target="x", base=2).value
    1.0
    """
    return compute_effect(definitions.TransferEntropy, **locals())


def causation_entropy(
    system: System,
    *,
    source: Names,
    target: Names,
    horizon: Horizon | None = None,
    initial: Any = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the causation entropy from `source` to `target`.

    .. math:: C_{Y \to X} = I(X_t; Y_0 \mid R_0)

    R is every variable except the source Y. At one step, or as a rate, the result is 0 unless the source acts on the
    target X directly.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Eq. F1.

    Examples
    --------
    >>> import markovdce as md
    >>> copy = md.MarkovChain.from_mechanisms(
    ...     {"x": 2, "y": 2}, {"x": (["y"], [[1, 0], [0, 1]]), "y": ([], [0.5, 0.5])})
    >>> md.causation_entropy(copy, source="x", target="y").value
    0.0
    """
    return compute_effect(definitions.CausationEntropy, **locals())


def ay_polani_flow(
    system: System,
    *,
    source: Names,
    target: Names,
    imposing: Names = (),
    horizon: Horizon | None = None,
    initial: Any = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the Ay-Polani information flow from `source` to `target`.

    This is the causation entropy under :math:`\rho(y)\rho(r)`, the product of the marginal distributions of the source
    and of all other variables. Unlike transfer entropy, it does not vanish when source and target synchronize.

    In a Bayesian network, it is the mutual information between the target and an intervention on the source that
    has the marginal distribution of the source.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map, ReactionNetwork or pgmpy.models.DiscreteBayesianNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    imposing : str or sequence of str, optional
        In a Bayesian network, the variables that are intervened on too, which blocks the paths through them.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Section III A.

    Examples
    --------
    >>> import markovdce as md
    >>> follow = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], follow), "y": (["y"], follow)})
    >>> round(md.ay_polani_flow(chain, source="y", target="x", base=2).value, 4)
    0.531
    """
    if is_network(system):
        networks.validate_static_arguments(horizon, initial, method)
        return networks.compute_network_flow(system, source, target, imposing, base)
    if to_name_list(imposing):
        raise InputError(
            "`imposing` applies only to a Bayesian network. With time, all variables are imposed. Omit it."
        )
    del imposing
    return compute_effect(definitions.AyPolaniFlow, **locals())


def liang_kleeman_flow(
    system: System,
    *,
    source: Names,
    target: Names,
    horizon: Horizon | None = None,
    initial: Any = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the Liang-Kleeman flow from `source` to `target`.

    .. math:: L_{Y \to X} = \sum_{x, y} \rho(x, y) \ln \frac{p_t(x \mid \mathrm{do}(Y_0 = y))}{p_t(x)}

    Here ρ is the initial distribution, and :math:`p_t` is the target's distribution at the horizon, evaluated at its
    initial value x. The other variables keep their joint marginal. The flow can be negative, and −inf.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Theorem 2 and Appendix F 1.

    Examples
    --------
    >>> import markovdce as md
    >>> follow = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], follow), "y": (["y"], follow)})
    >>> round(md.liang_kleeman_flow(chain, source="y", target="x").value, 4)
    0.1923
    """
    return compute_effect(definitions.LiangKleemanFlow, **locals())


def frozen_source_flow(
    system: System,
    *,
    source: Names,
    target: Names,
    horizon: Horizon | None = None,
    initial: Any = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the entropy that the target's future loses when the source is set to one value.

    .. math:: F_{Y \to X} = H(X_t) - \sum_y \rho(y) H(X_t \mid \mathrm{do}(Y_0 = y))

    The other variables keep their joint marginal, and the source evolves freely after time 0.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Appendix D 1.

    Examples
    --------
    >>> import markovdce as md
    >>> follow = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], follow), "y": (["y"], follow)})
    >>> round(md.frozen_source_flow(chain, source="y", target="x", base=2).value, 4)
    0.531
    """
    return compute_effect(definitions.FrozenSourceFlow, **locals())


def windowed_flow(
    system: System,
    *,
    source: Names,
    target: Names,
    initial_window: float,
    distinction_window: float,
    horizon: Horizon | None = None,
    initial: Any = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    """Compute the windowed flow, for a source and a target that cover all variables.

    Around each initial value of the target, the ensembles start within one window, and their entropies are taken within
    another. The windows (0, inf) give transfer entropy, and (inf, 0) the Liang-Kleeman flow. On a finite chain only
    those two have a rate.

    Parameters
    ----------
    system : MarkovChain, LinearSDE, VAR, SDE, Map or ReactionNetwork
        The system to analyse.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    initial_window, distinction_window : float
        The half-widths of the two closed windows, in the target's units. They apply to each target variable.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : Distribution, mapping or "uniform", optional
        The initial distribution. The default is the stationary distribution, which is also the joint marginal of
        the variables that a mapping omits.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Undefined
        If `initial` is omitted and the stationary distribution is not unique.
    Unsupported
        If `method` cannot compute this effect on `system`.

    References
    ----------
    Smirnov (2022), Eq. 11.

    Examples
    --------
    >>> import markovdce as md
    >>> follow = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = md.MarkovChain.from_mechanisms({"x": 2, "y": 2}, {"x": (["y"], follow), "y": (["y"], follow)})
    >>> flow = md.windowed_flow(chain, source="y", target="x", initial_window=math.inf, distinction_window=0)
    >>> round(flow.value, 4)
    0.1923
    """
    return compute_effect(definitions.WindowedFlow, **locals())


def granger_causality(
    system: System,
    *,
    source: Names,
    target: Names,
    given: Names = (),
    horizon: Horizon | None = None,
    initial: Any = None,
    base: float = math.e,
    method: str = "auto",
    tolerance: float | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Effect:
    r"""Compute the Granger causality from `source` to `target` in a linear Gaussian system.

    .. math:: F_{Y \to X} = \ln \frac{\det \Sigma_{\text{without } Y}}{\det \Sigma_{\text{with } Y}}

    Σ is the covariance of the error in predicting the target at `horizon` from the entire past of the target and of
    `given`. Other variables are unobserved. F is twice the transfer entropy with the entire past. In continuous time
    the default is a rate: the limit of F / h for samples h apart.

    Parameters
    ----------
    system : LinearSDE, VAR, SDE or Map
        A stable linear system with Gaussian noise, given by matrices or as equations.
    source, target : str or sequence of str
        Disjoint sets of variable names.
    given : str or sequence of str, optional
        Further variables to condition on.
    horizon : float, tuple of float or "rate", optional
        The prediction time, which may be `math.inf`; a tuple of times for their joint future; or "rate" for the
        derivative at time 0. The default is 1 in discrete time and "rate" in continuous time.
    initial : None
        Must be None, because the process is stationary.
    base : float, default e
        The base of the logarithm; 2 gives bits.
    method : str, default "auto"
        "auto", "exact" (never sample), or the name of a backend, such as "chain", "grid" or "monte_carlo".
    tolerance : float, optional
        The relative error to reach. The default is 1e-4 on grids and master equations, and 0.02 when sampling.
    seed : int or None, default 0
        The seed of the random number generator when sampling. None gives different samples in each call.
    n_jobs : int, default 1
        The number of threads when sampling; -1 uses all cores. It does not affect the result.

    Returns
    -------
    Effect
        The value, with its error, unit and method.

    Raises
    ------
    Unsupported
        If `system` is not linear and Gaussian.
    Undefined
        If `system` is unstable.

    References
    ----------
    Hlinka, Eq. 6.

    Examples
    --------
    >>> import markovdce as md
    >>> model = md.LinearSDE([[-1, 1], [0, -1]], [1, 1], ["x", "y"])
    >>> round(md.granger_causality(model, source="y", target="x").value, 9)  # √2 − 1
    0.414213562
    """
    return compute_effect(definitions.GrangerCausality, **locals())
