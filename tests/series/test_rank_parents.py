import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

import markovdce as md
from markovdce.series._ranking import design_matrix, subset_search
from markovdce.series._ranking.data import Repetition
from markovdce.series._ranking.splines import smooth_repetitions

NETWORK = md.ReactionNetwork(
    {"bind": "A + B -> Y @ 0.6", "decay": "Y -> D @ 0.3", "side": "A -> C @ u", "feed": "E -> B @ v"},
    parameters={"u": 0.2, "v": 0.3},
)
PARENTS = {"A", "B", "Y"}


def simulate_experiments(seed=0, noise=0.01, times=None, repetitions=(3, 3, 3, 3, 3), starts_vary=False):
    rng, runs = np.random.default_rng(seed), []
    for environment, count in enumerate(repetitions):
        model = NETWORK.with_parameters({"u": rng.uniform(0, 0.5), "v": rng.uniform(0, 0.8)})
        for repetition in range(count):
            if starts_vary or not repetition or times:
                if starts_vary or not repetition:
                    model = model.with_start({name: rng.uniform(0.5, 2) for name in "ABE"})
                exact = model.simulate(times(rng) if times else np.linspace(0, 6, 11))
            run = exact.assign(environment=environment, repetition=repetition)
            run[list(NETWORK.variables)] += noise * rng.normal(size=(len(run), 6))
            runs.append(run)
    return pd.concat(runs, ignore_index=True)


@pytest.fixture(scope="module")
def data():
    return simulate_experiments()


def rank_parents_of_y(data, **options):
    return md.series.rank_parents(data, **{"target": "Y"} | options)


def get_top_variables(ranking):
    p = ranking.variables.set_index("variable")["p_value"]
    assert p.is_monotonic_increasing and p.iloc[2] < p.iloc[3]
    return set(p.index[:3])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", [0, 0.02])
def test_rank_parents_finds_true_parents(seed, noise):
    assert get_top_variables(rank_parents_of_y(simulate_experiments(seed, noise))) == PARENTS


def test_rank_parents_returns_rate_law_in_data_units():
    data = simulate_experiments(noise=0, times=lambda _: np.linspace(0, 6, 41), repetitions=(1, 1, 1))
    best = rank_parents_of_y(data.assign(A=data.A * 1000, time=data.time * 60)).models["model"][0]
    rates = md.ODE({"Y": best, "A": "0", "B": "0"}, start={"Y": 1, "A": 3000, "B": 2}).simulate([0, 1e-3])
    assert (rates.Y[1] - 1) / 1e-3 == pytest.approx((0.6 * 3 * 2 - 0.3) / 60, rel=0.01)


def test_rank_parents_accepts_unequal_times_and_initial_values():
    def draw_times(rng):
        return np.append(0, np.sort(rng.uniform(0, rng.uniform(4, 8), rng.integers(9, 16))))

    assert (
        get_top_variables(
            rank_parents_of_y(simulate_experiments(times=draw_times, repetitions=(1, 4, 2, 3), starts_vary=True))
        )
        == PARENTS
    )


def test_rank_parents_accepts_missing_values(data):
    with_missing, names = data.copy(), list(NETWORK.variables)
    with_missing[names] = with_missing[names].mask(np.random.default_rng(1).random((len(data), 6)) < 0.2)
    with_missing.loc[(data.environment == 1) & (data.repetition == 0), "A"] = np.nan
    assert get_top_variables(rank_parents_of_y(with_missing)) == PARENTS
    with_missing.loc[(data.environment == 2) & (data.repetition == 1), "Y"] = np.nan
    with pytest.warns(md.Note, match="repetition 1 of environment 2"):
        assert get_top_variables(rank_parents_of_y(with_missing)) == PARENTS


def test_rank_parents_is_independent_of_units_labels_and_order(data):
    changed = data.assign(A=data.A * 1e-90, B=data.B * 1e60, Y=data.Y * -1e-9, time=1e6 + 3600 * data.time)
    changed = changed.assign(environment="flask " + data.environment.astype(str)).sample(frac=1, random_state=0)
    dated = data.assign(time=pd.Timestamp("2020") + pd.to_timedelta(data.time + 24 * data.repetition, unit="h"))
    expected = rank_parents_of_y(data)
    for other in (
        changed[changed.columns[::-1]],
        dated,
        data.set_index(["environment", "repetition", "time"]),
    ):
        ranking = rank_parents_of_y(other)
        assert ranking.models["score"].tolist() == pytest.approx(expected.models["score"].tolist(), rel=1e-6)
        assert ranking.variables["p_value"].tolist() == expected.variables["p_value"].tolist()


def test_rank_parents_is_independent_of_n_jobs(data):
    from joblib import parallel_config

    rng = np.random.default_rng(0)
    waves = {f"w{i}": 1 + np.sin(rng.uniform(0, 1, 5)[data.environment] * data.time + i) for i in range(24)}
    wide = data.assign(**waves)
    serial = rank_parents_of_y(wide)
    with parallel_config(backend="threading"):
        parallel = pickle.loads(pickle.dumps(rank_parents_of_y(wide, n_jobs=2)))
    assert get_top_variables(serial) == PARENTS
    assert serial.models.equals(parallel.models) and serial.variables.equals(parallel.variables)


def test_rank_parents_invariance_rejects_better_fitting_proxy():
    """Y' = x. The proxy is measured far more precisely, but differs from x in one small environment."""
    rng, t, runs = np.random.default_rng(0), np.linspace(0, 4, 11), []
    for environment, count in enumerate([6, 6, 1]):
        for repetition in range(count):
            level, rate = rng.uniform(1, 2), rng.uniform(0.3, 1)
            x = level * np.exp(-rate * t)
            run = {"y": (level - x) / rate + 0.02 * rng.normal(size=11), "x": x + 0.2 * rng.normal(size=11)}
            run["proxy"] = x * (1.4 if environment == 2 else 1)
            runs.append(pd.DataFrame(run).assign(environment=environment, repetition=repetition, time=t))
    best = {
        criterion: rank_parents_of_y(pd.concat(runs), target="y", terms=1, criterion=criterion).models["variables"][0]
        for criterion in ("invariance", "fit")
    }
    assert best == {"invariance": ("x",), "fit": ("proxy",)}


def test_rank_parents_finds_and_penalizes_nonproportional_loss():
    """Y' = −x violates mass action, so it is penalized."""
    t = np.linspace(0, 2, 11)
    runs = [
        pd.DataFrame({"environment": k, "time": t, "x": np.exp(-k * t), "y": 2 + k + np.exp(-k * t) / k})
        for k in (0.6, 1, 1.5)
    ]
    best = rank_parents_of_y(pd.concat(runs), target="y").models.iloc[0]
    assert best["variables"] == ("x",)
    assert best["score"] / best["residual"] == pytest.approx(1.03 * 1.2)


def test_rank_parents_p_values_are_hypergeometric(data):
    ranking = rank_parents_of_y(data, terms=2)
    products = list(itertools.combinations_with_replacement("1ABCDEY", 2))
    models = [sum(model, ()) for size in range(3) for model in itertools.combinations(products, size)]
    for name, p_value, _ in ranking.variables.itertuples(index=False):
        count = sum(name in used for used in ranking.models["variables"][: ranking.top])
        containing = sum(name in model for model in models)
        assert p_value == pytest.approx(hypergeom.sf(count - 1, len(models), containing, ranking.top), rel=1e-9)


@pytest.mark.parametrize("leave_out", [True, False])
def test_search_models_matches_separate_fits(leave_out):
    rows = [np.random.default_rng(count).normal(size=(count, 8)) for count in (9, 12, 20)]
    design = design_matrix.Design(None, np.array([r.T @ r for r in rows]), np.array([9, 12, 20]), 1.0)
    models, residuals = subset_search.search_models(subset_search.make_folds(design, leave_out), 3, 100, 1)
    assert len({tuple(model) for model in models}) == len(models) == 1 + 7 + 21 + 35
    pairs = [(np.vstack(rows[:e] + rows[e + 1 :]), rows[e]) for e in range(3)] if leave_out else [[np.vstack(rows)] * 2]
    for model, residual in zip(models, residuals, strict=True):
        errors = [test[:, -1] - test[:, model] @ np.linalg.lstsq(fit[:, model], fit[:, -1])[0] for fit, test in pairs]
        expected = np.mean([np.sqrt(np.mean(e**2) + subset_search._MIN_RESIDUAL**2) for e in errors])
        assert residual == pytest.approx(expected, rel=1e-8)


def test_compute_refit_gram_matches_least_squares():
    y, predicted, steps = np.random.default_rng(0).uniform(0.5, 2, (3, 8))
    predicted, steps = predicted[1:], steps[1:]
    weights = np.linalg.norm(steps) / steps / np.sqrt(design_matrix._PROCESS_NOISE_VARIANCE)
    system = np.vstack([np.eye(8), weights[:, None] * np.diff(np.eye(8), axis=0)])
    expected = np.linalg.lstsq(system, np.append(y, weights * predicted))[1]
    assert design_matrix._compute_refit_gram((np.diff(y) - predicted)[:, None], steps)[0] == pytest.approx(expected)


def test_smooth_repetitions_recovers_curves_and_noise():
    t, rng = np.linspace(0, 6, 60), np.random.default_rng(0)
    true_curves = [np.column_stack([np.sin(t), (1 + r) * np.exp(-t)]) for r in range(4)]
    curves, noise = smooth_repetitions(
        [Repetition(t, true_curve + 0.05 * rng.normal(size=(60, 2))) for true_curve in true_curves]
    )
    assert np.sqrt(noise) == pytest.approx(0.05, rel=0.15)
    assert np.std([curve(t) - true_curve for curve, true_curve in zip(curves, true_curves, strict=True)]) < 0.03


def test_rank_parents_handles_constant_and_proportional_columns(data):
    last = rank_parents_of_y(data.assign(K=7.0, Z=0)).variables.tail(2)
    assert set(last["variable"]) == {"K", "Z"} and set(last["p_value"]) == {1}
    with pytest.warns(md.Note, match="'C', 'copy' are multiples"):
        assert get_top_variables(rank_parents_of_y(data.assign(copy=data.C))) == PARENTS
    with pytest.raises(md.InputError, match="'A', 'copy' are multiples"):
        rank_parents_of_y(data.assign(copy=-2 * data.A))


def test_rank_parents_finds_no_parents_of_white_noise(data):
    ranking = rank_parents_of_y(data.assign(Y=np.random.default_rng(0).normal(size=len(data))))
    assert ranking.models["model"][0] == "0" and ranking.variables["p_value"].min() > 0.5


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, {"target": "y"}, "Did you mean 'Y'"),
        (lambda d: d, {"target": ["Y"]}, "Unknown variable"),
        (lambda d: d, {"terms": 0}, "terms"),
        (lambda d: d, {"criterion": "best"}, "Unknown criterion"),
        (lambda d: d, {"n_jobs": 0}, "n_jobs"),
        (lambda d: "file.csv", {}, "DataFrame"),
        (lambda d: d[:0], {}, "no rows"),
        (lambda d: d.drop(columns="environment"), {}, "no column 'environment'"),
        (lambda d: d.drop(columns="repetition"), {}, "occurs twice"),
        (lambda d: d[d.environment == 0], {}, "two environments"),
        (lambda d: d[d.time == 0], {}, "at two times"),
        (lambda d: d[(d.time < 1) & (d.repetition == 0)], {}, "only 4 changes"),
        (lambda d: d.assign(Y=1), {}, "one value"),
        (lambda d: d.assign(Y=d.environment), {}, "never changes"),
        (lambda d: d.assign(A="high"), {}, "'A' must contain numbers"),
        (lambda d: d.assign(A=np.inf), {}, "'A', which is infinite"),
        (lambda d: d.assign(A=np.nan), {}, "'A' has no values"),
        (
            lambda d: d.assign(A=d.A.where(d.environment != 3)),
            {},
            "Environment 3 has fewer than two values of 'A'",
        ),
        (
            lambda d: d.assign(environment=("run " + d.environment.astype(str)).where(d.index != 4, "Run 0 ")),
            {},
            "'run 0' and 'Run 0 ' appear to be two spellings",
        ),
        (lambda d: d.assign(time=d.time.where(d.index != 4)), {}, "'time' is empty in row 4"),
    ],
)
def test_rank_parents_rejects_invalid_input(data, change, options, message):
    with pytest.raises(md.Error, match=message):
        rank_parents_of_y(change(data), **options)


def test_rank_parents_raises_too_large_before_allocating(data):
    columns = pd.DataFrame(np.random.default_rng(0).normal(size=(len(data), 3000)))
    with pytest.raises(md.TooLarge, match="fewer variables"):
        rank_parents_of_y(data.join(columns))


def test_rank_parents_concatenates_list_of_tables():
    data = simulate_experiments()
    parts = [part for _, part in data.groupby("environment", sort=False)]
    from_frame, from_list = (md.series.rank_parents(table, target="Y", terms=2).models for table in (data, parts))
    pd.testing.assert_frame_equal(from_frame, from_list)
