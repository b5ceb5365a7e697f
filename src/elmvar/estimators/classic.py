"""`ClassicELM`: the two papers, literally."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from elmvar.checks import check_choice, check_count, check_number
from elmvar.data.sources import Batch
from elmvar.data.survey import Survey, survey
from elmvar.estimators.base import Estimator
from elmvar.init import ActivationAware, EvenlySpaced, Fixed, _Initialiser, _Inputs
from elmvar.models.classic.fit import ClassicPlan, ClassicResult, check_memory, fit_classic
from elmvar.models.classic.model import ClassicEnsemble
from elmvar.models.classic.variance import FORMS
from elmvar.models.fitted import TargetStatistics, TrainingRecord
from elmvar.neurons.layer import ACTIVATIONS, Layer
from elmvar.prediction import Kind
from elmvar.runtime.backend import Array
from elmvar.runtime.resources import one_blas_thread
from elmvar.spacetime.columns import Placement
from elmvar.uncertainty.held_out import skill
from elmvar.updating.classic import check_updatable, update_classic, with_correlations

_MEMBERS, _NEURONS = 20, 100
_Runs = tuple[tuple[str, int], ...]  # each activation, and how many neurons in a row have it


class VarianceTerms(NamedTuple):
    """The three terms of the variance paper's equation (2), each shaped like ``y``."""

    within: Array
    between: Array
    weights: Array


class ClassicELM(Estimator):
    """An ensemble of Extreme Learning Machines with the variance estimators of Guignard et al.

    Inputs are numeric, there is no intercept, and nothing is tuned unasked. For a model that
    chooses its own settings, use `ELMRegressor`.

    Parameters
    ----------
    n_members : int
        M, the number of ELMs averaged. With one, ``weight_variance`` cannot be estimated and is 0.
    n_neurons : int
        N, the hidden neurons of each.
    activation : str or list of str
        "sigmoid", "gaussian", "triangular", "hard-limit", "sine", "tanh", "relu" or
        "multiquadric". A list shares each layer among them in equal, consecutive runs.
    init : an initialiser from `elmvar.init`, optional
        How weights and biases are drawn. The default is ``ActivationAware()``.
    alpha : float or list of float
        The ridge penalty. From a list, the one with the least leave-one-out error is used.
    variance : str
        "pooled-heteroskedastic", "pooled-homoskedastic", "homoskedastic", "heteroskedastic",
        "bias-reduced", "S1", "S2" or "S3".
    jackknife : bool
        Use the jackknife's noise matrix, in "heteroskedastic", "S1", "S2" and "S3".
    variance_tol : float
        The relative error allowed in a standard deviation, for speed. 0 is exact.
    rcond : float, optional
        Without ridge, singular values under this share of the largest are dropped. The default
        is √eps, about 1.5e-8.
    std, n_jobs, device, random_state
        As for `ELMRegressor`.

    Attributes
    ----------
    alpha_ : float, or an array with one per target
    summary_ : dict
        Rows, columns, held-out error and settings, as plain JSON values.

    References
    ----------
    Guignard, Laib and Kanevski (2020), Model variance for Extreme Learning Machine.

    Dudek, Extreme Learning Machine as a function approximator: initialization of input weights and
    biases.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 200)
    >>> model = ClassicELM(n_neurons=12, random_state=0).fit(X, y)
    >>> lower, upper = model.predict_distribution([[3.0]]).interval(0.9)
    >>> bool(lower[0] < np.sin(3.0) < upper[0])
    True
    """

    _stored_as = "classic"
    _ensembles: tuple[ClassicEnsemble, ...]

    def __init__(
        self,
        n_members: int = _MEMBERS,
        n_neurons: int = _NEURONS,
        *,
        activation: str | Sequence[str] = "sigmoid",
        init: _Initialiser | Fixed | None = None,
        alpha: float | Sequence[float] = 0.0,
        variance: str = "pooled-heteroskedastic",
        jackknife: bool = False,
        variance_tol: float = 1e-3,
        rcond: float | None = None,
        std: Kind = "prediction",
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.n_members = n_members
        self.n_neurons = n_neurons
        self.activation = activation
        self.init = init
        self.alpha = alpha
        self.variance = variance
        self.jackknife = jackknife
        self.variance_tol = variance_tol
        self.rcond = rcond
        self.std = std
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the hidden layers, and fit their output weights and variance.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Numbers, without gaps.
        y : array or frame of shape (n,) or (n, t)
            Or the target's column, for a lazy or Dask frame.

        Returns
        -------
        ClassicELM
            This model.

        Examples
        --------
        >>> from elmvar import datasets
        >>> data = datasets.sinc(100, random_state=0)
        >>> ClassicELM(5, 6).fit(data.X, data.y).summary_["rows"]
        100
        """
        n_members, n_neurons = self._size()
        runs, plan, seed = self._runs(n_neurons), self._plan(n_members), self._seed()
        source, layout = self._open(Batch(X, y), numeric_only=True)
        shape = (len(layout.kinds), len(layout.target_names))
        with one_blas_thread():
            seen = survey(source, sum(shape), max(1000, 3 * n_neurons), with_targets=False)
            check_memory(n_members, n_neurons, seen.n_rows, shape, source.workers)
            weights = self._draw(np.random.default_rng(seed), n_members, runs, seen)
            results = fit_classic(source, seen, [Layer(w[None], runs) for w in weights], plan)
            ensembles = [replace(result.ensemble, alpha=result.alpha) for result in results]
            record = TrainingRecord.of([seen], True, Placement())
            record = with_correlations(record, ensembles, source)
        variance = self.variance + " with jackknife" * bool(self.jackknife)
        asked = {"init": repr(self.init or ActivationAware()), "variance": variance}
        targets = [
            {"held_out": _held_out(model, target), "chosen": model.describe(layout.labels) | asked}
            for model, target in zip(ensembles, record.targets, strict=True)
        ]
        return self._adopt_fit(layout, ensembles, record, seen, targets, [])

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn more rows, without the earlier ones. The first call is a `fit`.

        That call draws the hidden layers and chooses ``alpha``. The mean then always equals that
        of one fit to all the rows with those layers, and a `recalibrate` is undone.

        The variance is exact for "homoskedastic", "pooled-homoskedastic" and "bias-reduced". With
        "pooled-heteroskedastic", each row keeps the noise that was estimated when it was learnt.
        The other forms need every row's residuals again, and are refused.

        Parameters
        ----------
        X, y
            As for `fit`, with the same columns in each call.

        Returns
        -------
        ClassicELM
            This model.

        References
        ----------
        Liang, Huang, Saratchandran and Sundararajan (2006), A fast and accurate online sequential
        learning algorithm for feedforward networks.

        Examples
        --------
        >>> import numpy as np
        >>> from elmvar import init
        >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
        >>> y = X.prod(axis=1)
        >>> settings = dict(n_neurons=10, init=init.Uniform(), random_state=0)
        >>> in_steps = ClassicELM(**settings).fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
        >>> np.allclose(in_steps.predict(X), ClassicELM(**settings).fit(X, y).predict(X))
        True
        """
        plan = self._plan(self._size()[0])
        check_updatable(plan, getattr(self, "_ensembles", ()))
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        with one_blas_thread():
            source, seen = self._survey_more(Batch(X, y))
            shape = seen.n_inputs, len(self._ensembles)
            check_memory(*self._size(), self._record.n_rows + seen.n_rows, shape, source.workers)
            old = [ClassicResult(ensemble, ensemble.alpha) for ensemble in self._ensembles]
            results = update_classic(old, source, seen, plan)
            ensembles = [replace(result.ensemble, alpha=result.alpha) for result in results]
            record = with_correlations(self._record, ensembles, source)
        pairs = zip(ensembles, self._record.after([seen]).targets, strict=True)
        targets = [{"held_out": _held_out(*pair)} for pair in pairs]
        return self._adopt_update(ensembles, record, [seen], targets, self._outranged(ensembles[0]))

    @property
    def _screens(self) -> bool:
        return False  # the papers' estimator learns every row as it is given

    def _outranged(self, new: ClassicEnsemble) -> list[str]:
        """A caution where neurons that were placed on the first rows now cover little of them."""
        old = self._ensembles[0]
        grown = new.highest - new.lowest > 2 * (old.highest - old.lowest)
        if not grown.any() or not isinstance(self.init, ActivationAware | EvenlySpaced | None):
            return []
        return [
            f"The range of {self._layout.labels[grown.argmax()]!r} has more than doubled, and the "
            "neurons stay where the first rows placed them. A full refit would do better."
        ]

    def variance_terms(self, X: Any) -> VarianceTerms:
        """Equation (2)'s terms, which sum to ``model_variance``.

        Parameters
        ----------
        X : array or frame of shape (n, d)

        Returns
        -------
        VarianceTerms
            ``within`` is the mean over m = l, over M. ``between`` is the mean over m ≠ l, times
            (M − 1)/M. ``weights`` is the rest; under the m ≠ l forms it can be negative.

        Examples
        --------
        >>> from elmvar import datasets
        >>> data = datasets.sinc(100, random_state=0)
        >>> ClassicELM(5, 6).fit(data.X, data.y).variance_terms(data.X).within.shape
        (100,)
        """
        blocks = self._map_blocks(X, lambda ensemble, rows: ensemble.terms(rows))
        targets = [np.hstack(parts) for parts in zip(*blocks, strict=True)]
        return VarianceTerms(*(self._like_y(term) for term in zip(*targets, strict=True)))

    @property
    def alpha_(self) -> float | Array:
        """The penalty that was used: a number, or one for each target."""
        alphas = [ensemble.alpha for ensemble in self._ensembles]
        return float(alphas[0]) if self._layout.flat else np.array(alphas)

    def _size(self) -> tuple[int, int]:
        size = check_count("n_members", self.n_members), check_count("n_neurons", self.n_neurons)
        if not isinstance(self.init, Fixed):
            return size
        members, neurons = np.shape(self.init.biases)
        if size[0] not in (members, _MEMBERS) or size[1] not in (neurons, _NEURONS):
            raise ValueError(
                f"The Fixed weights have {members} members of {neurons} neurons, but n_members is "
                f"{size[0]} and n_neurons is {size[1]}. Match them, or leave those two unset."
            )
        return members, neurons

    def _runs(self, n_neurons: int) -> _Runs:
        several = isinstance(self.activation, list | tuple | np.ndarray)
        names = list(self.activation) if several else [self.activation]
        for name in names:
            check_choice("activation", name, ACTIVATIONS)
        if not 0 < len(names) <= n_neurons:
            raise ValueError(
                f"activation lists {len(names)} functions. List from 1 to n_neurons ({n_neurons})."
            )
        counts = Counter(index % len(names) for index in range(n_neurons))
        return tuple((str(name), counts[index]) for index, name in enumerate(names))

    def _plan(self, n_members: int) -> ClassicPlan:
        check_choice("variance", self.variance, FORMS)
        check_choice("jackknife", self.jackknife, (False, True))
        form = FORMS[self.variance]
        if n_members < form.min_members:
            raise ValueError(
                f"variance={self.variance!r} needs at least {form.min_members} members, not "
                f"{n_members}. Raise n_members, or use 'pooled-heteroskedastic'."
            )
        if self.jackknife and not form.member_noise:
            usable = ", ".join(repr(name) for name, other in FORMS.items() if other.member_noise)
            raise ValueError(
                f"jackknife does not apply to variance={self.variance!r}. Use one of {usable}."
            )
        alphas: Any = self.alpha if np.ndim(self.alpha) else [self.alpha]
        if not len(alphas):
            raise ValueError("alpha is an empty list. Give a number, or numbers to choose from.")
        rcond = np.finfo(float).eps ** 0.5 if self.rcond is None else self.rcond
        return ClassicPlan(
            tuple(sorted({check_number("alpha", alpha, at_least=0) for alpha in alphas})),
            check_number("rcond", rcond, at_least=0, below=1),
            check_number("variance_tol", self.variance_tol, at_least=0, below=1),
            self.variance,
            bool(self.jackknife),
        )

    def _draw(self, rng: np.random.Generator, n_members: int, runs: _Runs, seen: Survey) -> Array:
        """Every member's weights and biases, (M, N, d + 1)."""
        init, d = ActivationAware() if self.init is None else self.init, seen.n_inputs
        if isinstance(init, Fixed):
            if (given := np.shape(init.weights)[1]) != d:
                raise ValueError(f"The Fixed weights are for {given} inputs, but X has {d}.")
            return init._joined()
        if not isinstance(init, _Initialiser):
            raise ValueError(
                f"init must come from elmvar.init, such as init.Uniform(), not {init!r}."
            )
        inputs = _Inputs(seen.lowest[:d], seen.highest[:d], seen.sampled_rows()[0])
        parts = [init._draw(rng, (n_members, count), name, inputs) for name, count in runs]
        return np.concatenate(parts, axis=1)


def _held_out(ensemble: ClassicEnsemble, target: TargetStatistics) -> dict[str, Any]:
    history = ensemble.history
    if history is None or (squares := history.held_out_squares) is None:
        return {}
    return {
        "rmse": (squares / history.n_rows) ** 0.5,
        "r2": skill(squares, history.n_rows * target.std**2) or 0.0,
        "method": "leave-one-out",
    }
