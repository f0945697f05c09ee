"""The readers of a call's input texts: one synchronous, and one that prefetches."""

import threading
from collections.abc import Iterator
from itertools import islice
from typing import Protocol

# The number of texts that one call passes to the extension module.
_CHUNK_SIZE = 4096
# The capacity of the prefetch buffer in characters, and the fixed cost that each text adds to its length.
_PREFETCH_CAPACITY, _TEXT_OVERHEAD = 1 << 18, 128


class TextReader(Protocol):
    def read_chunk(self, block: bool) -> list[str] | None:
        """Returns the next texts, or None at the end of the input. With `block`, the list is not empty."""


class SynchronousReader:
    """Reads on the calling thread."""

    def __init__(self, texts: Iterator[str]) -> None:
        self._texts = texts

    def read_chunk(self, block: bool) -> list[str] | None:
        return list(islice(self._texts, _CHUNK_SIZE)) or None


class PrefetchReader:
    """Reads on a background thread, so that a blocked iterator delays no result."""

    error: BaseException | None = None
    """The exception that the iterator raised, if any."""

    def __init__(self, texts: Iterator[str]) -> None:
        self._buffer: list[str] = []
        self._buffer_size, self._is_closed = 0, False
        self._condition = threading.Condition()
        threading.Thread(target=self._fill_buffer, args=[texts], name="tolka-reader", daemon=True).start()

    def read_chunk(self, block: bool) -> list[str] | None:
        with self._condition:
            self._condition.wait_for(lambda: self._buffer or self._is_closed or not block)
            texts, self._buffer, self._buffer_size = self._buffer, [], 0
            self._condition.notify_all()
            return None if self._is_closed and not texts else texts

    def close(self) -> None:
        """Stops the thread, at the latest when the iterator yields its next text."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _fill_buffer(self, texts: Iterator[str]) -> None:
        try:
            for text in texts:
                with self._condition:
                    self._buffer.append(text)
                    self._buffer_size += len(text) + _TEXT_OVERHEAD
                    self._condition.notify_all()
                    self._condition.wait_for(lambda: self._buffer_size < _PREFETCH_CAPACITY or self._is_closed)
                    if self._is_closed:
                        return
        except BaseException as error:
            self.error = error
        finally:
            self.close()
