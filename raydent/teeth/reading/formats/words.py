"""Splitting a text mesh into lines and words, and reading words as numbers, with no Python loop."""

import numpy as np
import pyarrow as pa

from raydent.compiled import kernel
from raydent.teeth.reading.formats.checks import Damaged

_TAB, _LINE_FEED, _RETURN, _SPACE, _HASH, _PLUS, _SLASH, _BACKSLASH = b"\t\n\r #+/\\"


class Words:
    r"""The words of a text of under 2 GiB, which are addressed by their index.

    A line ends in LF, CR or both. A backslash at its end continues it, and `#` starts a comment.

    >>> words = Words(b"v 1.5 -2 # a comment\n\nf 7/1 \\\n 8/2\n")
    >>> words.line_starts.tolist(), words.line_lengths.tolist()
    ([0, 3], [3, 3])
    >>> words.numbers(np.array([1, 2, 4, 5])).tolist()
    [1.5, -2.0, 7.0, 8.0]
    """

    def __init__(self, content: bytes, start: int = 0) -> None:
        self._text = np.frombuffer(content, np.uint8, offset=start)
        self._starts, self._ends, line_starts = _split(self._text)
        self.line_starts: np.ndarray = line_starts[:-1]
        """The index of the first word of each line that has any."""
        self.line_lengths: np.ndarray = np.diff(line_starts)
        """The number of words in each of those lines."""

    def __len__(self) -> int:
        return len(self._starts)

    def letters(self, indices: np.ndarray) -> np.ndarray:
        """Return the byte of each word that is one letter long, and 0 for longer words."""
        starts = self._starts[indices]
        return self._text[starts] * (self._ends[indices] - starts == 1)

    def numbers(self, indices: np.ndarray | slice, dtype: type = np.float64) -> np.ndarray:
        """Read these words as numbers. A slash ends a number, as in OBJ's `vertex/texture/normal`."""
        offsets, characters = _pack(self._text, self._starts[indices], self._ends[indices])
        count = len(offsets) - 1
        strings = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(characters))
        try:  # Arrow rounds as Python's `float` does, and is several times faster than NumPy
            numbers = strings.cast(pa.from_numpy_dtype(dtype), memory_pool=pa.system_memory_pool())
        except (pa.ArrowInvalid, UnicodeDecodeError):
            raise Damaged("it has something else where a number should be") from None
        return np.frombuffer(numbers.buffers()[1], dtype, count).copy()  # `to_numpy` would import pandas

    def positions(self, first_words: np.ndarray) -> np.ndarray:
        """Return (n, 3) float64: the three numbers that start at each of these words."""
        return self.numbers((first_words[:, None] + np.arange(3)).ravel()).reshape(-1, 3)


@kernel()
def _split(text: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where each word starts and ends, and each line's first word, followed by the number of words."""
    most_words = 1
    most_lines = 1
    for index in range(1, len(text)):
        most_words += _is_space(text[index - 1]) & (not _is_space(text[index]))
        most_lines += _is_line_break(text[index - 1])
    starts = np.empty(most_words, np.int32)
    ends = np.empty(most_words, np.int32)
    line_starts = np.empty(min(most_lines, most_words) + 1, np.int32)

    words = lines = at = 0
    on_new_line = True
    while at < len(text):
        if _is_space(text[at]):
            on_new_line |= _is_line_break(text[at])
            at += 1
        elif text[at] == _HASH:
            while at < len(text) and not _is_line_break(text[at]):
                at += 1
        else:
            start = at
            while at < len(text) and not (_is_space(text[at]) | (text[at] == _HASH)):
                at += 1
            continues = text[at - 1] == _BACKSLASH and at < len(text) and _is_line_break(text[at])
            if at - continues > start:
                if on_new_line:
                    line_starts[lines] = words
                    lines += 1
                    on_new_line = False
                starts[words] = start
                ends[words] = at - continues
                words += 1
            if continues:
                is_crlf = text[at] == _RETURN and at + 1 < len(text) and text[at + 1] == _LINE_FEED
                at += 2 if is_crlf else 1
    line_starts[lines] = words
    return starts[:words], ends[:words], line_starts[: lines + 1]


@kernel()
def _pack(text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copy words end to end, as Arrow's offsets and characters, each without a plus sign and up to any slash."""
    offsets = np.zeros(len(starts) + 1, np.int32)
    characters = np.empty(np.sum(ends - starts), np.uint8)
    size = 0
    for word in range(len(starts)):
        for at in range(starts[word] + (text[starts[word]] == _PLUS), ends[word]):
            character = text[np.uint64(at)]  # an unsigned index needs no test for counting from the end
            if character == _SLASH:
                break
            characters[np.uint64(size)] = character
            size += 1
        offsets[word + 1] = size
    return offsets, characters


@kernel(inline="always")
def _is_space(character: int) -> bool:
    return (character == _SPACE) | ((character >= _TAB) & (character <= _RETURN))


@kernel(inline="always")
def _is_line_break(character: int) -> bool:
    return (character == _LINE_FEED) | (character == _RETURN)
