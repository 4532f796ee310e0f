"""No adaptation: the baseline."""

from typing import ClassVar

from hf_fairda.methods.base import TUNING, Method, Schedule, Task
from hf_fairda.models.heads import Head, MLPHead


class SourceOnly(Method):
    name: ClassVar[str] = "source_only"
    uses_target: ClassVar[bool] = False

    #: 0 is one linear layer, as in TLlib; 256 gives the head that CDAN and centroIDA have.
    bottleneck_dim: int = 0

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(steps=600) if frozen else TUNING

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes, self.bottleneck_dim)
