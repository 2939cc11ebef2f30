"""Reaction networks, against libRoadRunner."""

import tarfile
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import libsbml
import numpy as np
import roadrunner
from harness import format_speedup, get_reference_path, run_benchmarks, time_functions

import markovdce as md

TOLERANCES = 10.0 ** -np.arange(4, 14)
MAX_ERROR = 1e-6  # relative to the largest magnitude of a curve


def load_roadrunner(path):
    """Load and recompile a model, which libRoadRunner would otherwise take from its cache."""
    roadrunner.Config.setValue(roadrunner.Config.LOADSBMLOPTIONS_RECOMPILE, True)
    return roadrunner.RoadRunner(str(path))


def time_trajectory(name, until):
    """Time loading and simulating at 1,001 times, at default accuracy. Errors are relative to a curve's maximum."""
    path, times = get_reference_path(f"sbml/{name}.xml"), np.linspace(0, until, 1001)
    (seconds, table), (baseline_seconds, rows) = time_functions(
        lambda: md.load(path).simulate(times), lambda: load_roadrunner(path).simulate(0, until, len(times)), repeats=10
    )
    strict = load_roadrunner(path)
    strict.integrator.relative_tolerance, strict.integrator.absolute_tolerance = 1e-13, 1e-14
    exact = np.array(strict.simulate(0, until, len(times)))[:, 1:]
    results = table[[name.strip("[]") for name in rows.colnames[1:]]].to_numpy(), np.array(rows)[:, 1:]
    errors = [(abs(result - exact) / abs(exact).max(axis=0)).max() for result in results]
    return (
        f"{format_speedup(seconds, baseline_seconds, 'libRoadRunner', 1)}; errors {errors[0]:.0e} and {errors[1]:.0e}"
    )


def benchmark_maillard():
    return time_trajectory("BIOMD0000000052", 100)


def benchmark_repressilator():
    return time_trajectory("BIOMD0000000012", 1000)


def write_stiff_network(directory, size):
    """Write a ring of conversions with `size` random exchanges A + B -> C + D. The rate constants span five decades."""
    rng, document = np.random.default_rng(0), libsbml.SBMLDocument(2, 4)
    model = document.createModel()
    compartment = model.createCompartment()
    compartment.setId("cell")
    compartment.setSize(1)
    for index in range(size):
        species = model.createSpecies()
        species.setId(f"X{index}")
        species.setCompartment("cell")
        species.setInitialConcentration(rng.uniform(0.1, 1))
    for index in range(2 * size):
        indices = rng.choice(size, 4, replace=False) if index >= size else [index, (index + 1) % size]
        reactants, products = np.split(np.array([f"X{x}" for x in indices]), 2)
        reaction = model.createReaction()
        reaction.setId(f"r{index}")
        reaction.setReversible(False)
        for reactant, product in zip(reactants.tolist(), products.tolist(), strict=True):
            reaction.createReactant().setSpecies(reactant)
            reaction.createProduct().setSpecies(product)
        reaction.createKineticLaw().setFormula(" * ".join([str(10 ** rng.uniform(-2, 3)), *reactants]))
    libsbml.writeSBMLToFile(document, str(path := Path(directory) / "stiff.xml"))
    return path


def simulate_roadrunner(runner, times, tolerance):
    """Return the floating species at `times`, from the runner's current state."""
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = tolerance, 1e-4 * tolerance
    runner.integrator.maximum_num_steps = 10**5
    return np.array(runner.simulate(times=times))[:, 1:]


def match_accuracy(solve, exact, max_error=MAX_ERROR, tolerances=TOLERANCES):
    """Return `solve` at the largest tolerance at which it is within `max_error` of `exact`, or None."""
    limits = max_error * np.abs(exact).max(axis=0)
    return next((partial(solve, x) for x in tolerances if (np.abs(solve(x) - exact) <= limits).all()), None)


def time_cpu(*functions, repeats):
    """Return the minimum CPU time of each function. The runs are interleaved."""
    seconds = np.empty((repeats, len(functions)))
    for repeat, index in np.ndindex(seconds.shape):
        start = time.process_time()
        functions[index]()
        seconds[repeat, index] = time.process_time() - start
    return seconds.min(axis=0)


def benchmark_loaded():
    """Time the simulation of a loaded stiff network of 100 species at 101 times, at two levels of accuracy."""
    with tempfile.TemporaryDirectory() as directory:
        model, runner = md.load(path := write_stiff_network(directory, 100)), load_roadrunner(path)
    times, results = np.linspace(0, 100, 101), []

    def solve(tolerance):
        return model.simulate(times, tolerance=tolerance).to_numpy()[:, 2:]

    def solve_baseline(tolerance):
        runner.reset()
        return simulate_roadrunner(runner, times, tolerance)

    exact = solve_baseline(1e-13)
    for max_error in (1e-6, 1e-9):
        seconds = time_cpu(*(match_accuracy(f, exact, max_error) for f in (solve, solve_baseline)), repeats=10)
        results.append(f"error {max_error:g}: {format_speedup(*seconds, 'libRoadRunner', 1)}")
    return "; ".join(results)


def benchmark_pairs():
    """Time the derivatives of all pairs of 50 species at 20 horizons, beside central differences of equal accuracy."""
    with tempfile.TemporaryDirectory() as directory:
        model, runner = md.load(path := write_stiff_network(directory, 50)), load_roadrunner(path)
    horizons, start = np.geomspace(0.01, 100, 20), np.array(list(model.start.values()))
    is_pair = ~np.eye(len(start), dtype=bool)

    def solve(tolerance=None):
        table = md.effects(model, "average_causal_effect", horizons.tolist(), tolerance=tolerance)
        return table["value"].to_numpy()

    def solve_baseline(tolerance):
        step, paths = tolerance ** (1 / 3), []
        for factors in 1 + step * np.vstack([np.eye(len(start)), -np.eye(len(start))]):
            runner.reset()
            runner.model.setFloatingSpeciesConcentrations(start * factors)
            paths.append(simulate_roadrunner(runner, [0, *horizons], tolerance)[1:].T)
        return (np.subtract(*np.split(np.array(paths), 2)) / (2 * step * start[:, None, None]))[is_pair].ravel()

    exact = solve(1e-7)
    error = np.abs(solve() - exact).max() / np.abs(exact).max()
    if not (baseline := match_accuracy(solve_baseline, exact, max(error, MAX_ERROR), TOLERANCES[2:])):
        raise AssertionError("The derivatives differ from libRoadRunner's difference quotients.")
    speedup = format_speedup(*time_cpu(solve, baseline, repeats=3), "libRoadRunner", 2)
    return f"{speedup}; errors {error:.0e} and {np.abs(baseline() - exact).max() / np.abs(exact).max():.0e}"


def time_corpus_model(path):
    """Return the times of both programs from the file to 101 rows up to time 100, or None if one is not accurate."""
    times, model, runner = np.linspace(0, 100, 101), md.load(path), load_roadrunner(path)
    if not (names := list(runner.model.getFloatingSpeciesIds())):
        return None

    def solve(tolerance, reload=False):
        return (md.load(path) if reload else model).simulate(times, tolerance=tolerance)[names].to_numpy()

    def solve_baseline(tolerance, reload=False):
        current = load_roadrunner(path) if reload else runner
        current.resetAll()
        current.timeCourseSelections = ["time", *(f"[{name}]" for name in names)]
        return simulate_roadrunner(current, times, tolerance)

    exact = solve(1e-12)
    solvers = [match_accuracy(f, exact, tolerances=TOLERANCES[2:]) for f in (solve, solve_baseline)]
    return time_cpu(*(partial(f, reload=True) for f in solvers), repeats=2) if all(solvers) else None


def benchmark_corpus():
    """Time file to trajectory on each BioModel that both programs solve to `MAX_ERROR`."""
    roadrunner.Logger.disableLogging()
    rows = []
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        with tarfile.open(get_reference_path("corpora/biomodels.tar.xz")) as archive:
            archive.extractall(directory, filter="data")
        for path in sorted(Path(directory).rglob("*.xml")):
            try:
                rows.append(time_corpus_model(path))
            except md.Error, RuntimeError:
                rows.append(None)
    seconds = np.array([row for row in rows if row is not None])
    low, median, high = np.percentile(seconds[:, 1] / seconds[:, 0], [10, 50, 90])
    return (
        f"{len(seconds)} of {len(rows)} models; medians {np.median(seconds, axis=0).round(4).tolist()} s; median ratio "
        f"{median:.3g}x, goal 2x {'met' if median >= 2 else 'MISSED'}; deciles {low:.2g}x and {high:.2g}x"
    )


def benchmark_dimerisation():
    """Time loading the model and computing the mean and standard deviation of P at 51 times."""
    path = get_reference_path("sbml/stochastic/00030-sbml-l3v2.xml")

    def solve_master_equation():
        chain = md.discretize(md.load(path))
        distributions = (chain.propagate(chain.start, time) for time in range(51))
        return np.array([[distribution.mean("P"), distribution.variance("P") ** 0.5] for distribution in distributions])

    def estimate_by_sampling():
        runner, runs = load_roadrunner(path), np.empty((10_000, 51))
        runner.integrator, runner.selections = "gillespie", ["P"]
        runner.integrator.seed, runner.integrator.variable_step_size = 1, False
        for run in runs:
            runner.reset()
            run[:] = runner.simulate(0, 50, 51)[:, 0]
        return np.column_stack([runs.mean(axis=0), runs.std(axis=0)])

    (seconds, exact), (baseline_seconds, sampled) = time_functions(solve_master_equation, estimate_by_sampling)
    np.testing.assert_allclose(sampled, exact, atol=0.25)  # five standard errors
    return (
        f"{format_speedup(seconds, baseline_seconds, 'libRoadRunner', 10)}; its error {abs(sampled - exact).max():.2g}"
    )


if __name__ == "__main__":
    run_benchmarks(
        *(benchmark_maillard, benchmark_repressilator, benchmark_dimerisation),
        *(benchmark_loaded, benchmark_pairs, benchmark_corpus),
    )
