"""Groups of alike images among those that seem to be of no source class."""

from typing import NamedTuple

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from hf_fairda.fairem import Labelling, sample_rows

_MOST_GROUPS, _ROWS_PER_GROUP, _GROUPED_ROWS = 6, 12, 1500


class Group(NamedTuple):
    """Its share of the target, and some of its rows, the most typical first."""

    share: float
    rows: list[int]


def unknown_groups(labelling: Labelling) -> list[Group]:
    """The largest first."""
    assert labelling.witness
    places = labelling.unknown[labelling.witness.rows].nonzero()[:, 0]
    places = places[sample_rows(len(places), _GROUPED_ROWS)]
    rows, directions = labelling.witness.rows[places].numpy(), labelling.witness.directions[places].numpy()
    count = min(_MOST_GROUPS, len(rows) // _ROWS_PER_GROUP)
    labels = AgglomerativeClustering(count).fit_predict(directions) if count > 1 else np.zeros(len(rows), int)
    groups = []
    for members in (labels == label for label in np.unique(labels)):
        typical = np.argsort(-directions[members] @ directions[members].mean(0), kind="stable")
        groups.append(Group(float(members.mean() * labelling.unknown.float().mean()), rows[members][typical].tolist()))
    return sorted(groups, key=lambda group: -group.share)
