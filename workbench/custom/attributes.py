"""The attributes of `self`, kept so that each call's `backward` sees what its `forward` left."""

from collections.abc import Callable
from typing import Any

from workbench.core.trees import Path
from workbench.core.versions import snapshot
from workbench.custom.buffers import Origin, Received, is_array, same_bits
from workbench.custom.containers import copied, leaves_by_path, rebuilt

# Values that cannot change, and through which no derivative can pass.
DISCRETE = frozenset({type(None), bool, int, str, bytes, slice, range, type(...)})
IMMUTABLE = DISCRETE | {float, complex}
# A list of these is a log, which calls may share.
_LABELS = frozenset({type(None), bool, str})


class Setting:
    """An attribute that can be changed in place, such as an array or a dict, as it once was."""

    __slots__ = ("containers", "leaves", "live", "snapshots")

    def __init__(self, live: Any) -> None:
        self.live = live
        self.containers = copied(live)
        self.leaves = _content(live)
        self.snapshots = {
            path: snapshot(leaf) for path, leaf in self.leaves.items() if is_array(leaf)
        }

    def is_intact(self, may_grow: bool) -> bool:
        now = _content(self.live)
        return (
            (may_grow or len(now) == len(self.leaves))
            and all(now.get(path) is leaf for path, leaf in self.leaves.items())
            and all(same_bits(now[path], earlier) for path, earlier in self.snapshots.items())
        )

    def as_it_was(self) -> Any:
        def restored(leaf: Any, path: Path) -> Any:
            return self.snapshots[path].copy() if path in self.snapshots else leaf

        return rebuilt(restored, self.containers)


def _content(tree: Any) -> dict[Path, Any]:
    return {path: leaf for path, leaf in leaves_by_path(tree).items() if type(leaf) not in _LABELS}


class Attributes:
    """An instance's attributes before one call of `forward`, and what that call made of them."""

    __slots__ = ("before", "received", "saved", "settings")

    def __init__(self, instance: Any) -> None:
        self.before: dict[str, Any] = instance.__dict__.copy()
        self.settings = {
            name: Setting(value)
            for name, value in self.before.items()
            if type(value) not in IMMUTABLE
        }
        self.saved: dict[str, Any] = {}  # what forward set, with `Received` leaves
        self.received: dict[int, Received] = {}  # those leaves, once each

    def capture(
        self, after: dict[str, Any], ports: dict[int, Received], others: Any, rewritten: set[str]
    ) -> None:
        """Take what `forward` left on `self`.

        `ports` has its inputs and outputs by `id`, and `others` its other arguments. `rewritten`
        names the settings that this class has ever changed in place. It is remembered because a
        buffer that is refilled with the same values looks untouched.
        """
        constants = {id(leaf) for leaf in leaves_by_path(others).values()} if others else set()
        for name, value in self.before.items():
            setting = self.settings.get(name)
            if setting is None:
                constants.add(id(value))
            elif name in rewritten or not setting.is_intact(may_grow=False):
                rewritten.add(name)
            else:
                constants.update(map(id, setting.leaves.values()))
        received = self.received

        def receive(leaf: Any, _path: Path) -> Any:
            if type(leaf) in DISCRETE:
                return leaf
            key = id(leaf)
            if key not in received:
                origin = Origin.CONSTANT if key in constants else Origin.COMPUTED
                received[key] = ports.get(key) or Received(leaf, origin)
            return received[key]

        for name, value in after.items():
            if name in rewritten or name not in self.before or value is not self.before[name]:
                self.saved[name] = rebuilt(receive, value)

    def for_backward(self, present: Callable[[Received, Path], Any]) -> dict[str, Any]:
        """The attributes as `forward` left them, with each saved value passed through `present`."""

        def restored(leaf: Any, path: Path) -> Any:
            value = present(leaf, path) if type(leaf) is Received else leaf
            # A scratch buffer from the constructor is there to be written to.
            return value.copy() if path[0] in self.settings and is_array(value) else value

        attributes = self.before.copy()
        for name, setting in self.settings.items():
            if name not in self.saved and not setting.is_intact(may_grow=True):
                attributes[name] = setting.as_it_was()
        for name, tree in self.saved.items():
            attributes[name] = rebuilt(restored, tree, (name,))
        return attributes

    def for_rerun(self) -> dict[str, Any]:
        """Copies of the attributes as `forward` found them."""
        return self.before | {name: each.as_it_was() for name, each in self.settings.items()}
