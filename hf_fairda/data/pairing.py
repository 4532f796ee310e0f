"""Which source and target rows make each batch: a pure function of the seed and the batch's number."""

import numpy as np


class RowStream:
    """An endless order of rows. With `groups`, every group is visited once before any is visited again."""

    def __init__(self, size: int, seed: tuple[int, ...], groups: np.ndarray | None = None) -> None:
        groups = np.zeros(size, np.int64) if groups is None else groups
        order = np.argsort(groups, kind="stable")
        self.members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        self.seed = seed
        self.visits = max(-(-size // len(self.members)), 64)
        self.block_size = self.visits * len(self.members)
        self._blocks: dict[int, np.ndarray] = {}

    def take(self, start: int, count: int) -> np.ndarray:
        first, last = start // self.block_size, (start + count - 1) // self.block_size
        pieces = [
            self._block(number)[max(0, start - number * self.block_size) : start + count - number * self.block_size]
            for number in range(first, last + 1)
        ]
        return np.concatenate(pieces)

    def _block(self, number: int) -> np.ndarray:
        if number not in self._blocks:
            rng = np.random.default_rng([*self.seed, number])
            columns = [
                rng.permuted(np.tile(rows, (-(-self.visits // len(rows)), 1)), axis=1).ravel()[: self.visits]
                for rows in self.members
            ]
            self._blocks = {key: block for key, block in self._blocks.items() if abs(key - number) == 1}
            self._blocks[number] = rng.permuted(np.stack(columns, axis=1), axis=1).ravel()
        return self._blocks[number]
