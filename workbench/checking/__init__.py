"""Checking derivatives against finite differences."""

from workbench.checking.functions import GradcheckError, gradcheck
from workbench.checking.one_op import check_node

__all__ = ["GradcheckError", "check_node", "gradcheck"]
