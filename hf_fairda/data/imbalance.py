"""The long-tail protocol of the centroIDA paper."""

import numpy as np
from datasets import Dataset

from hf_fairda.data.labels import UNLABELLED, class_key, label_ids, row_classes
from hf_fairda.data.storage import take_rows
from hf_fairda.errors import FairDAError, unknown_name

TAILS = ("natural", "reversed")


def make_imbalanced(
    dataset: Dataset, ratio: float, tail: str = "natural", seed: int = 0, reference: Dataset | None = None
) -> Dataset:
    """Subsample classes to a long tail: of C classes, rank j keeps at most `largest * ratio ** (j / (C - 1))` rows.

    Args:
        dataset: A labelled domain.
        ratio: The smallest class's quota over the largest class, above 0 and at most 1.
        tail: `natural` ranks the classes by their own counts; `reversed` takes the ranking of `reference` backwards.
        seed: Picks the images.
        reference: The domain whose ranking a reversed tail reverses. By default, `dataset` itself.

    Returns:
        The kept rows, in their order. Every class keeps a row, and unlabelled rows all stay.

    Example:
        >>> tail = make_imbalanced(load_domain("office31/amazon"), ratio=0.05)
    """
    check_imbalance(ratio, tail)
    members = _rows_by_class(dataset)
    ranked_by = _rows_by_class(reference) if tail == "reversed" and reference is not None else members
    if members and not members.keys() & ranked_by.keys():
        raise FairDAError("The reference shares no class with the dataset, so it cannot rank them. Leave it out.")
    ranking = sorted(members, key=lambda key: (-len(ranked_by.get(key, ())), key))
    if tail == "reversed":
        ranking.reverse()

    largest = max(map(len, members.values()), default=0)
    priority = np.random.default_rng(seed).permutation(len(dataset))
    keep = np.ones(len(dataset), dtype=bool)
    for rank, key in enumerate(ranking):
        quota = max(1, round(largest * ratio ** (rank / max(1, len(ranking) - 1))))
        rows = members[key]
        keep[rows[np.argsort(priority[rows])[quota:]]] = False
    return take_rows(dataset, np.flatnonzero(keep))


def check_imbalance(ratio: float | None, tail: str) -> None:
    if tail not in TAILS:
        raise unknown_name("tail", tail, TAILS)
    if ratio is not None and not 0 < ratio <= 1:
        raise FairDAError(
            f"The imbalance ratio is the smallest class over the largest, above 0 and at most 1, not {ratio}. "
            "For 20 to 1, use 0.05."
        )


def _rows_by_class(dataset: Dataset) -> dict[str, np.ndarray]:
    ids, classes = label_ids(dataset), row_classes(dataset)
    order = np.argsort(ids, kind="stable")
    present, starts = np.unique(ids[order], return_index=True)
    groups = zip(present, np.split(order, starts[1:]), strict=False)
    return {class_key(str(classes[rows[0]])): rows for label, rows in groups if label > UNLABELLED}
