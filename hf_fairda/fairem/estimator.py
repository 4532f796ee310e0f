"""`FairEM`, the scikit-learn classifier. The method, the teacher and the estimates all go through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from hf_fairda.errors import FairDAError

from .earlier import Earlier
from .geometry import as_directions
from .head import Affine, fit_head, fit_probe
from .labelling import Labelling
from .member import Encoded
from .pseudo_labels import pseudo_label
from .settings import FairEMSettings
from .sources import GUESSED, TAUGHT, SourceRows

_UNLABELLED = -1
_UNKNOWN = "unknown"


@dataclass(eq=False, repr=False, kw_only=True)
class FairEM(ClassifierMixin, BaseEstimator, FairEMSettings):
    """Fit a linear classifier to labelled sources and a shifted target, with every class counting equally.

    It is made for embeddings, and takes any matrix of numbers. Put a `StandardScaler` before columns of unlike units.

    Args:
        rounds: EM rounds. With 0, the clusters are the source's classes.
        dimensions: Principal directions kept, or 1.5 for each class where that is more.
        max_rows: Rows of each domain that the estimates use. Every target row is still labelled.
        shrinkage: How far a covariance moves towards a multiple of the identity. 1 turns whitening off.
        source_share: The source's share of the head's logistic regression.
        zero_shot_weight: The weight of an encoder's reading of the class names, as far as that proves meaningful.
        density_start: Start from a shift between the domains that weighs clusters, not rows, equally.
        discount_drift: Whiten away the directions in which class centres differ between the domains.
        adapt_shares: Even out class shares that are nearly even, and treat clearly uneven ones as a prior.
        lift_doubtful: Raise the bias of the classes whose target rows the regression is least sure of.
        mute_absent: Narrow the model, so that it rarely predicts the classes that the target clearly lacks.
        shift_test: Fall back on the source-only regression as the shift sinks into sampling noise.
        open_set: Add a last class for rows of no source class: `"unknown"`, or -1 where the classes are numbers.

    Attributes:
        classes_: The classes, sorted.
        coef_: The weights, [classes, features].
        intercept_: The biases, [classes].
        label_distributions_: For each row given to `fit`, its label or its posterior, [rows, classes].
        unknown_share_: The share of the target that seems to be of no source class, and was not learnt as one.
        source_weights_: Each source's share in labelling the target, in the order of their numbers.

    Example:
        >>> X, y = np.vstack([X_source, X_target]), np.r_[y_source, np.full(len(X_target), -1)]
        >>> FairEM().fit(X, y).predict_proba(X_new)
    """

    open_set: bool = False

    def fit(self, X: ArrayLike, y: ArrayLike, sample_domain: ArrayLike | None = None) -> Self:
        """Fit to both domains at once.

        Args:
            X: Features, [rows, features].
            y: Classes, as numbers or names, with -1 for a row without one.
            sample_domain: As in skada, above 0 for a source's rows and below 0 for the target's. Each source has
                its own number, and a target row that has a class teaches it. By default, the rows at -1 are the target.

        Returns:
            This estimator.

        Example:
            >>> FairEM().fit(X, y, sample_domain=np.r_[np.ones(len(X_source)), -np.ones(len(X_target))])
        """
        self.check()
        features, classes = validate_data(self, X, y, dtype=np.float32)
        labelled, given = _given_classes(classes)
        numbers = np.where(labelled, 1, -1) if sample_domain is None else _checked_domains(sample_domain, classes)
        if len(np.unique(given)) < 2 or not (labelled & (numbers > 0)).any():
            raise FairDAError("FairEM needs a source with labelled rows of two classes or more, not one class or none.")
        ids = np.full(len(features), _UNLABELLED)
        ids[labelled] = self._name_classes(given)
        in_source, in_target = labelled & (numbers > 0), numbers < 0
        domains = np.unique(numbers[in_source], return_inverse=True)[1]
        source, labels, target, taught = (
            torch.tensor(x[rows]) for rows in (in_source, in_target) for x in (features, ids)
        )
        posterior = self._fit(source, labels, torch.tensor(domains), target, taught)
        self.label_distributions_ = np.zeros((len(features), len(self.classes_)), np.float32)
        self.label_distributions_[labelled, ids[labelled]] = 1
        self.label_distributions_[in_target] = posterior
        return self

    def adapt(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Adapt the fitted classifier to a new target, without the rows that it was fitted to.

        Args:
            X: The new target's features, [rows, features].
            y: Classes that teach, with -1 for the other rows.

        Returns:
            This estimator.

        Example:
            >>> FairEM().fit(X_source, y_source).adapt(X_target).predict(X_target)
        """
        check_is_fitted(self)
        target = torch.tensor(validate_data(self, X, reset=False, dtype=np.float32))
        classes = np.full(len(target), _UNLABELLED) if y is None else column_or_1d(y)
        check_consistent_length(target, classes)
        (labelled, given), before, taught = _given_classes(classes), self.classes_, np.full(len(target), _UNLABELLED)
        head = torch.tensor(self.coef_).float(), torch.tensor(self.intercept_).float()
        is_named = before != _UNLABELLED if before.dtype.kind in "iuf" else np.ones(len(before), bool)
        ids = self._name_classes(
            np.append(before[is_named], given) if len(given) else before[is_named], not is_named.all()
        )
        places = torch.full((len(before),), self._unknown_class or 0)
        places[torch.from_numpy(is_named)] = torch.tensor(ids[: is_named.sum()])
        taught[labelled] = ids[is_named.sum() :]
        earlier = Earlier.among(len(self.classes_), places, head, self._unknown_class)
        source, labels = self.summary_.drawn() if self.summary_ else (target[:0], places[:0])
        labels = places[labels]
        self.label_distributions_ = self._fit(source, labels, 0 * labels, target, torch.tensor(taught), earlier)
        return self

    def _name_classes(self, given: np.ndarray, opened: bool = False) -> np.ndarray:
        """Set `classes_`, and give the ids of these classes."""
        self.classes_, ids = np.unique(given, return_inverse=True)
        name = _UNLABELLED if given.dtype.kind in "biuf" else _UNKNOWN
        if (self.open_set or opened) and name not in self.classes_.tolist():
            self.classes_ = np.append(self.classes_, name)
        self._unknown_class = self.classes_.tolist().index(name) if name in self.classes_.tolist() else None
        return ids

    def _fit(
        self,
        source: Tensor,
        labels: Tensor,
        domains: Tensor,
        target: Tensor,
        taught: Tensor,
        earlier: Earlier | None = None,
    ) -> np.ndarray:
        """Set the fitted attributes, and give the target's posterior."""
        classes, lessons = len(self.classes_), (taught >= 0).nonzero()[:, 0]
        borrowed = [(lessons, taught[lessons], TAUGHT)]
        borrowed += [(*earlier.guesses(target, labels, taught), GUESSED)] if earlier else []
        for rows, their_labels, mark in borrowed:
            source, labels = torch.cat([source, target[rows]]), torch.cat([labels, their_labels])
            domains = torch.cat([domains, torch.full_like(rows, mark)])
        if len(target):
            encoded = Encoded(*as_directions(source, target))
            labelling = self.label_target([encoded], labels, classes, taught, domains, self._unknown_class)
            head = self.fit_head(source, labels, target, labelling, domains, earlier)
        else:
            labelling, head = Labelling.given(taught, classes), fit_probe(source, labels, classes, self.max_rows)
        self.coef_, self.intercept_ = (part.double().numpy() for part in head)
        self.unknown_share_ = float(labelling.unknown.sum()) / max(len(target), 1)
        self.source_weights_ = np.array(labelling.source_weights)
        self.summary_ = labelling.summary(source, labels, domains, target)
        return labelling.posterior.numpy()

    def label_target(
        self,
        encoders: Sequence[Encoded],
        source_labels: Tensor,
        num_classes: int,
        taught: Tensor | None = None,
        domains: Tensor | None = None,
        unknown_class: int | None = None,
    ) -> Labelling:
        """Label the target, the first half of `fit`, from the tensors of one encoder or several.

        Args:
            encoders: Both domains' features for each encoder.
            source_labels: Class ids, [N].
            num_classes: A class without source rows gets no probability.
            taught: A class id for each target row that is known, and -1 for the others.
            domains: Each source row's source, from 0, or -1 for a copy of a taught row. By default, one source.
            unknown_class: The id for rows of no source class. Without one they are only marked.

        Returns:
            The target's `posterior` [M, C], with each encoder's weight.

        Example:
            >>> FairEM().label_target([Encoded(dino_s, dino_t), Encoded(clip_s, clip_t)], labels, 31).posterior
        """
        return pseudo_label(encoders, source_labels, num_classes, self, taught, domains, unknown_class)

    def fit_head(
        self,
        source: Tensor,
        source_labels: Tensor,
        target: Tensor,
        labelling: Labelling,
        domains: Tensor | None = None,
        earlier: Earlier | None = None,
    ) -> Affine:
        """Fit the linear layer, the second half of `fit`, on tensors.

        Args:
            source: fp32 features, [N, D].
            source_labels: Class ids, [N].
            target: fp32 features, [M, D].
            labelling: From `label_target`, which may have had other features.
            domains: As for `label_target`.
            earlier: The head to fall back on, where a model is adapted again.

        Returns:
            The weight [C, D] and the bias [C].

        Example:
            >>> weight, bias = FairEM().fit_head(resnet_s, labels, resnet_t, labelling)
        """
        return fit_head(source, SourceRows.every(source_labels, domains), target, labelling, self, earlier)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Give each class's probability.

        Args:
            X: Features, [rows, features].

        Returns:
            [rows, classes], in the order of `classes_`.

        Example:
            >>> model.predict_proba(X_new).max(1)
        """
        check_is_fitted(self)
        features = validate_data(self, X, reset=False)
        logits = features @ self.coef_.T + self.intercept_
        if self._unknown_class is not None and self.summary_:
            familiarity = self.summary_.familiarity(self._unknown_class)
            logits = familiarity.tempered(torch.tensor(logits), torch.tensor(features)).numpy()
        return softmax(logits, axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each row's most likely class.

        Args:
            X: Features, [rows, features].

        Returns:
            One of `classes_` for each row.

        Example:
            >>> model.predict(X_new)
        """
        most_likely = self.predict_proba(X).argmax(1)
        return self.classes_[most_likely]


def _given_classes(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a class, and those classes."""
    labelled = ~np.isin(classes.astype(str), (str(_UNLABELLED), str(float(_UNLABELLED))))
    given = (
        np.array(classes[labelled].tolist()) if classes.dtype == object and not labelled.all() else classes[labelled]
    )
    check_classification_targets(given)
    return labelled, given


def _checked_domains(sample_domain: ArrayLike, classes: np.ndarray) -> np.ndarray:
    domains = column_or_1d(sample_domain)
    check_consistent_length(domains, classes)
    if not ((domains > 0) | (domains < 0)).all():
        raise FairDAError("sample_domain must be above 0 on a source's rows and below 0 on the target's, never 0.")
    return domains
