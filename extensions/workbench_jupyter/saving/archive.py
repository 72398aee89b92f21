"""The data of a saved page: JSON values by key, compressed, within limits of size and time."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from time import monotonic

Key = tuple[str | int, ...]


class Archive:
    """`static/saved-model.js` reads it."""

    def __init__(self, characters: int, seconds: float) -> None:
        self._limit = characters * 3 // 4  # Base 64 takes four characters for three bytes.
        self._deadline = monotonic() + seconds
        self._compressor = zlib.compressobj()
        self._bytes = bytearray()
        self._shared: dict[str, int] = {}
        self._refused = False
        self.view_numbers = count()
        self.omissions: dict[str, None] = {}  # What the page says is missing, each thing once.

    @property
    def room(self) -> int:
        """In compressed bytes."""
        return self._limit - len(self._bytes)

    @property
    def is_full(self) -> bool:
        return self._refused or self.room <= 0 or monotonic() > self._deadline

    @contextmanager
    def portion(self, share: float) -> Iterator[None]:
        """Give one part of the page at most this share of the room and time that are left."""
        before, now = (self._limit, self._deadline, self._refused), monotonic()
        self._limit = len(self._bytes) + int(share * self.room)
        self._deadline = now + share * (self._deadline - now)
        try:
            yield
        finally:
            self._limit, self._deadline, self._refused = before

    def omit(self, sentence: str) -> None:
        self.omissions[sentence] = None

    def put(self, key: Key, value: object, *, needed: bool = False) -> bool:
        """Keep `value` if it fits or is `needed`, and say whether it was kept."""
        line = f"{json.dumps(key)}\t{json.dumps(value, separators=(',', ':'))}\n"
        trial = self._compressor.copy()
        packed = trial.compress(line.encode()) + trial.flush(zlib.Z_SYNC_FLUSH)
        if len(packed) > self.room and not needed:
            self._refused = True
            return False
        self._compressor = trial
        self._bytes += packed
        return True

    def put_state(
        self, key: Key, at: Mapping[str, object], traits: Mapping[str, object], *, needed: bool
    ) -> bool:
        """Keep a widget's traits as they are `at` some choices. States share equal traits."""
        numbers = {}
        for name, value in traits.items():
            text = json.dumps(value)
            if text not in self._shared:
                if not self.put(("trait", len(self._shared)), value, needed=needed):
                    return False
                self._shared[text] = len(self._shared)
            numbers[name] = self._shared[text]
        return self.put(key, {"at": at, "traits": numbers}, needed=needed)

    def packed(self) -> str:
        return base64.b64encode(self._bytes + self._compressor.flush()).decode()
