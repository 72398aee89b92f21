"""Cached methods."""

import types
from typing import TYPE_CHECKING, Any

from workbench.graph.ir import Graph

if TYPE_CHECKING:
    from workbench.cached.op import CachedOp


class BoundCachedOp:
    """A cached method of one instance. All instances share the cache, each with its own entries."""

    def __init__(self, op: "CachedOp", instance: Any) -> None:
        self.op, self.__self__ = op, instance
        self.__wrapped__ = types.MethodType(op.__wrapped__, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.op(self.__self__, *args, **kwargs)

    def invoke(self, *args: Any, **options: Any) -> Any:
        return self.op.invoke(self.__self__, *args, **options)

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        return self.op.graph(*self._with_self(args, kwargs), **kwargs)

    def optimized_graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        return self.op.optimized_graph(*self._with_self(args, kwargs), **kwargs)

    def _with_self(self, args: Any, kwargs: Any) -> tuple[Any, ...]:
        return (self.__self__, *args) if args or kwargs else ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.op, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundCachedOp, (self.op, self.__self__)

    def _ipython_display_(self) -> None:
        self.op._ipython_display_()
