"""Gradients that may turn out not to exist.

In eager code the untaken side of a branch gets no gradient at all. A graph must give it one, of
zeros with an empty mask. Masks end at ops such as `matmul`, where 0 times infinity would then be
NaN. So a flag for the whole array, true if the gradient exists, travels on beside the mask.
"""

from typing import Any

import numpy as np

from workbench.core.array import raw
from workbench.core.node import Node
from workbench.core.op import Value
from workbench.core.shares import Selected


def presence_of(share: Any) -> Value:
    """None if it certainly exists."""
    if type(share) is not Selected:
        return None
    flag = raw(share.mask).any()
    return None if type(flag) is np.bool_ and flag else flag


class Doubts(dict[Node, Value]):
    """The flag of each pending gradient that has one."""

    def note(self, node: Node, flag: Value, is_first: bool) -> None:
        """For a share that is about to be delivered. The sum exists if any of its shares does."""
        if flag is None:
            self.pop(node, None)
        elif is_first and node.parents:
            self[node] = flag
        elif node in self:
            self[node] = self[node] | flag
