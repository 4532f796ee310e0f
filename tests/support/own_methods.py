"""A method as a user would write it."""

from hf_fairda import Method


class Entropy(Method):
    name = "entropy"
    weight: float = 0.1

    def adaptation_losses(self, batch):
        log_p = batch.target.logits.log_softmax(1)
        return {"entropy": -self.weight * (log_p.exp() * log_p).sum(1).mean()}
