"""`FairEM`, the scikit-learn classifier. The method, the teacher and the estimates all go through it."""

from collections.abc import Sequence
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

from .geometry import as_directions
from .head import Affine, fit_head, fit_probe
from .member import Encoded
from .pseudo_labels import Labelling, pseudo_label
from .settings import FairEMSettings

_UNLABELLED = -1


class FairEM(ClassifierMixin, BaseEstimator, FairEMSettings):
    """Fit a linear classifier to a labelled source and a shifted target, with every class counting equally.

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

    Attributes:
        classes_: The classes, sorted.
        coef_: The weights, [classes, features].
        intercept_: The biases, [classes].
        label_distributions_: For each row given to `fit`, its label or its posterior, [rows, classes].

    Example:
        >>> X, y = np.vstack([X_source, X_target]), np.r_[y_source, np.full(len(X_target), -1)]
        >>> FairEM().fit(X, y).predict_proba(X_new)
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_domain: ArrayLike | None = None) -> Self:
        """Fit to both domains at once.

        Args:
            X: Features, [rows, features].
            y: Classes, as numbers or names, with -1 for a row without one.
            sample_domain: As in skada, above 0 for a source's rows and below 0 for the target's. Several sources are
                pooled, and a target row that has a class teaches it. By default, the rows at -1 are the target.

        Returns:
            This estimator.

        Example:
            >>> FairEM().fit(X, y, sample_domain=np.r_[np.ones(len(X_source)), -np.ones(len(X_target))])
        """
        self.check()
        features, classes = validate_data(self, X, y, dtype=np.float32)
        labelled = ~np.isin(classes.astype(str), (str(_UNLABELLED), str(float(_UNLABELLED))))
        in_target = ~labelled if sample_domain is None else _target_rows(sample_domain, classes)
        given = (
            np.array(classes[labelled].tolist())
            if classes.dtype == object and not labelled.all()
            else classes[labelled]
        )
        check_classification_targets(given)
        self.classes_, ids = np.unique(given, return_inverse=True)
        if len(self.classes_) < 2:
            raise FairDAError("FairEM needs labelled rows of two classes or more, and has one class or none.")

        # A target row with a label joins the source, and also holds its class's centre in the target.
        source, target, labels = torch.tensor(features[labelled]), torch.tensor(features[in_target]), torch.tensor(ids)
        known = np.full(len(features), _UNLABELLED)
        known[labelled] = ids
        self.label_distributions_ = np.zeros((len(features), len(self.classes_)), np.float32)
        self.label_distributions_[labelled, ids] = 1
        if len(target):
            encoded, taught = Encoded(*as_directions(source, target)), torch.tensor(known[in_target])
            labelling = self.label_target([encoded], labels, len(self.classes_), taught)
            self.label_distributions_[in_target] = labelling.posterior.numpy()
            head = self.fit_head(source, labels, target, labelling)
        else:
            head = fit_probe(source, labels, len(self.classes_), self.max_rows)
        self.coef_, self.intercept_ = (part.double().numpy() for part in head)
        return self

    def label_target(
        self, encoders: Sequence[Encoded], source_labels: Tensor, num_classes: int, taught: Tensor | None = None
    ) -> Labelling:
        """Label the target, the first half of `fit`, from the tensors of one encoder or several.

        Args:
            encoders: Both domains' features for each encoder.
            source_labels: Class ids, [N].
            num_classes: A class without source rows gets no probability.
            taught: A class id for each target row that is known, and -1 for the others.

        Returns:
            The target's `posterior` [M, C], with each encoder's weight.

        Example:
            >>> FairEM().label_target([Encoded(dino_s, dino_t), Encoded(clip_s, clip_t)], labels, 31).posterior
        """
        return pseudo_label(encoders, source_labels, num_classes, self, taught)

    def fit_head(self, source: Tensor, source_labels: Tensor, target: Tensor, labelling: Labelling) -> Affine:
        """Fit the linear layer, the second half of `fit`, on tensors.

        Args:
            source: fp32 features, [N, D].
            source_labels: Class ids, [N].
            target: fp32 features, [M, D].
            labelling: From `label_target`, which may have had other features.

        Returns:
            The weight [C, D] and the bias [C].

        Example:
            >>> weight, bias = FairEM().fit_head(resnet_s, labels, resnet_t, labelling)
        """
        return fit_head(source, source_labels, target, labelling.posterior, labelling.coverage, self)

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
        return softmax(validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_, axis=1)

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


def _target_rows(sample_domain: ArrayLike, classes: np.ndarray) -> np.ndarray:
    domains = column_or_1d(sample_domain)
    check_consistent_length(domains, classes)
    if not ((domains > 0) | (domains < 0)).all():
        raise FairDAError("sample_domain must be above 0 on a source's rows and below 0 on the target's, never 0.")
    return domains < 0
