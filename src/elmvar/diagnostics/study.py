"""The variance paper's simulation study: estimated against true standard deviations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from elmvar.checks import check_choice, check_count
from elmvar.datasets import Simulated, seeded
from elmvar.estimators.base import Estimator
from elmvar.estimators.classic import ClassicELM
from elmvar.explanation.black_box import coded
from elmvar.init import Fixed
from elmvar.neurons.layer import with_ones
from elmvar.runtime.backend import Array, column_dots
from elmvar.runtime.resources import require_memory


def reseeded(estimator: Any, rng: Generator) -> Any:
    """An unfitted copy with new seeds, a pipeline's steps included."""
    copy = clone(estimator)
    names = [name for name in copy.get_params() if name.rpartition("__")[2] == "random_state"]
    return copy.set_params(**{name: int(rng.integers(2**31)) for name in names})


def variance_by_members(
    estimator: Any, train: Simulated, tables: Sequence[Any], rng: Generator, draws: Iterable[int]
) -> Array:
    """The variance of a fit at ``tables``, by equation (2) with the true f and Σ.

    Each of the ``draws`` fits one member. That predicts zᵀy, so no noise need be drawn. A mean of M
    has the variance (E[zᵀΣz] + Var[zᵀf]) / M + E[z₁ᵀΣz₂] · (M − 1)/M, and every pair of members
    serves the last term.
    """
    # One homoskedastic member is fitted without a variance pass.
    single = clone(estimator).set_params(n_members=1, variance="homoskedastic", jackknife=False)
    coder = reseeded(single, rng).fit(train.X, train.truth)
    fitted_at = with_ones(coded(coder, train.X))
    asked_at = with_ones(np.vstack([coded(coder, X) for X in tables]))
    shape = (asked_at.shape[1], fitted_at.shape[1])
    remedy = "Use fewer rows, or ground_truth='refits'."
    require_memory(2 * shape[0] * shape[1], "The ground truth", remedy)

    total, within, means = np.zeros(shape), np.zeros(shape[0]), []
    for _ in draws:
        (member,) = reseeded(single, rng).fit(train.X, train.truth)._ensembles[0].members
        ((_, _, _, basis),) = member.by_cell(fitted_at)
        ((_, _, noiseless, features),) = member.by_cell(asked_at)
        basis *= np.sqrt(train.noise_variance)
        total += features.T @ basis  # zᵀ√Σ
        within += column_dots(features, basis @ basis.T @ features)
        means.append(noiseless)
    count, members, spread = len(means), estimator.n_members, np.var(means, axis=0, ddof=1)
    between = (column_dots(total.T, total.T) - within) / (count * (count - 1))
    return np.asarray((within / count + spread + (members - 1) * between) / members)


@dataclass(frozen=True, eq=False)
class Scores:
    """Estimated and true standard deviations at one set of rows."""

    X: Any
    true_std: Array  # σ, (n,)
    std: Array  # σ̂, (repeats, n)

    @property
    def true_se(self) -> float:
        """The median of σ."""
        return float(np.median(self.true_std))

    @property
    def se(self) -> Array:
        """The median of σ̂, for each repeat."""
        return np.asarray(np.median(self.std, axis=1))

    @property
    def e(self) -> Array:
        """The median of |σ̂ − σ|, for each repeat."""
        return np.asarray(np.median(np.abs(self.std - self.true_std), axis=1))

    @property
    def re(self) -> Array:
        """The median of |σ̂ − σ| / σ, for each repeat."""
        return np.asarray(np.median(np.abs(self.std / self.true_std - 1), axis=1))


class Study(NamedTuple):
    """A simulation study's results at the training rows and at new rows. Print it for a table.

    Attributes
    ----------
    train : Scores
        At the training rows. It has ``X``, the true standard deviations ``true_std`` (n,), their
        median ``true_se``, the estimates ``std`` (repeats, n), and the paper's ``se``, ``e`` and
        ``re`` (repeats,).
    test : Scores
        The same at new rows.
    """

    train: Scores
    test: Scores

    def __str__(self) -> str:
        lines = [f"{'':8}{'mean':>10}{'std':>10}{'truth':>10}"]
        for rows, scores in self._asdict().items():
            for name in ("se", "e", "re"):
                values = getattr(scores, name)
                truth = f"{scores.true_se:10.3g}" * (name == "se")
                lines.append(f"{rows:6}{name:2}{values.mean():10.3g}{values.std():10.3g}{truth}")
        return "\n".join(lines)


def simulation_study(
    estimator: Any,
    generator: Callable[..., Simulated],
    *,
    n_train: int | None = None,
    n_test: int = 1000,
    n_repeats: int = 100,
    n_truth: int = 1000,
    ground_truth: Literal["auto", "refits"] = "auto",
    random_state: int | Generator | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Study:
    """Compare an estimator's own standard deviation with the true spread of its fits.

    The inputs are drawn once. Each repeat draws new noise and new random weights.

    Parameters
    ----------
    estimator : scikit-learn regressor or pipeline
        From elmvar's, √``model_variance`` is scored. From others, ``predict(X, return_std=True)``.
        It is left unchanged.
    generator : callable
        ``generator(n, random_state=rng)`` returns an `elmvar.datasets.Simulated`.
    n_train : int, optional
        Without it, the generator is called with no ``n``.
    n_test : int
        The number of new rows.
    n_repeats : int
        The number of estimates scored.
    n_truth : int
        The number of draws behind the ground truth.
    ground_truth : {"auto", "refits"}
        "refits" takes the variance of ``n_truth`` whole fits, as the paper does. "auto" does too,
        except for a `ClassicELM` with random weights and one ``alpha``. There it evaluates equation
        (2) with the true function and noise over ``n_truth`` single members, which is far cheaper.
    random_state : int or NumPy generator, optional
        One seed gives every estimator the same inputs and the same noise.
    progress : callable, optional
        Called as ``progress(done, total)`` after every fit.

    Returns
    -------
    Study
        The true and the estimated standard deviations. Print it for a table.

    References
    ----------
    F. Guignard, M. Laib and M. Kanevski, "Model variance for Extreme Learning Machine", ESANN 2020.

    Examples
    --------
    >>> from elmvar import ClassicELM, datasets, init
    >>> model = ClassicELM(20, 6, init=init.Uniform(), variance="homoskedastic")
    >>> study = simulation_study(
    ...     model, datasets.experiment_a, n_repeats=20, n_truth=100, random_state=0
    ... )
    >>> round(float(study.test.re.mean()), 1)
    0.1
    """
    check_choice("ground_truth", ground_truth, ("auto", "refits"))
    if not callable(generator):
        raise TypeError("generator must be a function, such as datasets.experiment_a, not data.")
    sizes = [] if n_train is None else [check_count("n_train", n_train)]
    total = check_count("n_repeats", n_repeats) + check_count("n_truth", n_truth, at_least=2)
    # Separate streams: one seed gives every estimator the same inputs and the same noise.
    train_rng, test_rng, noise_rng, seed_rng, truth_rng = seeded(random_state).spawn(5)
    train = generator(*sizes, random_state=train_rng)
    if not all(hasattr(train, name) for name in ("X", "y", "truth", "noise_variance", "redraw")):
        raise TypeError(
            f"generator returned a {type(train).__name__}. Build its result with datasets.simulate."
        )
    tables = (train.X, generator(check_count("n_test", n_test), random_state=test_rng).X)
    require_memory(total * (len(train.y) + n_test), "The study", "Use fewer rows or draws.")

    def counted(start: int, stop: int) -> Iterator[int]:
        for done in range(start, stop):
            yield done
            if progress is not None:
                progress(done + 1, total)

    def refit(seeds: Generator, noise: Generator) -> Any:
        return reseeded(estimator, seeds).fit(train.X, train.redraw(noise).y)

    models = (refit(seed_rng, noise_rng) for _ in counted(0, n_repeats))
    std = np.array([np.hstack([_model_std(model, X) for X in tables]) for model in models])
    draws = counted(n_repeats, total)
    # Equation (2) assumes that the members are independent draws, each linear in y.
    linear = type(estimator) is ClassicELM and np.ndim(estimator.alpha) == 0
    if ground_truth == "auto" and linear and not isinstance(estimator.init, Fixed):
        variance = variance_by_members(estimator, train, tables, truth_rng, draws)
    else:
        models = (refit(truth_rng, truth_rng) for _ in draws)
        means = [np.hstack([np.ravel(model.predict(X)) for X in tables]) for model in models]
        variance = np.var(np.subtract(means, means[0]), axis=0, ddof=1)  # exactly 0 if none differ
    if not np.median(variance) > 0:
        raise ValueError(
            "The fits do not vary, so there is no spread to compare with. Give the data some noise."
        )
    true_std, n = np.sqrt(variance.clip(0, None)), len(train.y)
    return Study(
        Scores(tables[0], true_std[:n], std[:, :n]), Scores(tables[1], true_std[n:], std[:, n:])
    )


def _model_std(model: Any, X: Any) -> Array:
    if isinstance(model, Pipeline):
        return _model_std(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if isinstance(model, Estimator):
        return np.sqrt(model.predict_distribution(X).model_variance)
    try:
        _, std = model.predict(X, return_std=True)
    except TypeError as error:
        raise TypeError(
            f"{type(model).__name__} gives no standard deviation to study. It needs "
            "predict(X, return_std=True)."
        ) from error
    return np.ravel(std)
