from workbench.core.numpy_calls import LAYOUT_ONLY, NumpyCall, numpy_call

__all__ = ["LAYOUT_ONLY", "NumpyCall", "numpy_call"]
