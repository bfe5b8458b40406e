"""A process that turns chunks of rows into tokens. It reads and writes pickles.

It is run by its path and imports nothing of Seedfeed's, since that would load torch in each.
"""

import json
import os
import pickle
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A row that gives no document has one of these in place of its length.
EMPTY, NULL, BLANK_LINE = 0, -1, -2

_Lists = tuple[NDArray[np.int64], NDArray[Any]]  # It is each row's length, and all their values.
_BLANK: Any = object()


class _BadRow(Exception):
    """Its arguments are the row's place in the chunk, and what is wrong with it."""


def _parse_lines(lines: list[bytes], names: list[str]) -> list[list[Any]]:
    """Returns the values of each named column."""
    columns: list[list[Any]] = [[] for _ in names]
    for row, line in enumerate(lines):
        try:
            text = line.decode("utf-8-sig").rstrip()
            record = json.loads(text) if text else dict.fromkeys(names, _BLANK)
        except UnicodeDecodeError as error:
            raise _BadRow(row, f"byte {error.start + 1} is not UTF-8") from None
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
            if "\r" in text:
                cause = "it has a carriage return within it, but only a line feed ends a line"
            elif text.startswith("["):
                cause = "it starts a JSON array; write each of the array's objects on a line"
            raise _BadRow(row, f"it is not one whole JSON object: {cause}") from None
        except (ValueError, RecursionError) as error:
            raise _BadRow(row, f"its JSON cannot be read: {error}") from None
        if not isinstance(record, dict):
            raise _BadRow(row, f"each line must be one JSON object, not {text!r:.60}")
        for name, column in zip(names, columns, strict=True):
            if name not in record:
                raise _BadRow(row, f"it has no column {name!r}; its columns are {[*record]!r:.400}")
            column.append(record[name])
    return columns


def _row_of(lengths: NDArray[np.int64], place: int) -> int:
    return int(np.searchsorted(np.cumsum(np.maximum(lengths, 0)), place, "right"))


def _lists_of_values(values: list[Any], name: str, kinds: str) -> _Lists:
    lengths, arrays = np.zeros(len(values), np.int64), [np.empty(0, np.int64)]
    for row, value in enumerate(values):
        if value is None or value is _BLANK:
            lengths[row] = NULL if value is None else BLANK_LINE
        elif isinstance(value, str):
            raise _BadRow(row, f"{name!r} holds text, so it needs a tokenizer")
        elif type(value) is not list or not {*map(type, value)} <= (
            {int, bool} if "b" in kinds else {int}
        ):
            raise _BadRow(row, f"{name!r} must be a list of integers, not {value!r:.60}")
        else:
            try:
                arrays.append(np.array(value, np.int64))
            except OverflowError:
                raise _BadRow(row, f"{name!r} has a number that is too large for int64") from None
            lengths[row] = len(value)
    return lengths, np.concatenate(arrays)


def _lists_of(column: Any, name: str, kinds: str) -> _Lists:
    """`kinds` has NumPy's letters for the types that the values may have."""
    if not isinstance(column, list):
        import pyarrow as pa
        import pyarrow.compute as pc

        if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            values = pc.list_flatten(column).to_numpy()
            if values.dtype.kind in kinds:  # A null among the values makes them floats.
                lengths = pc.list_value_length(column).fill_null(NULL).to_numpy()
                return lengths.astype(np.int64), values
        column = column.to_pylist()
    return _lists_of_values(column, name, kinds)


class _Encoder:
    def __init__(self, recipe: dict[str, Any]) -> None:
        self._column, self._mask_column = recipe["column"], recipe["loss_mask"]
        self._eos, self._dtype = recipe["eos"], np.dtype(recipe["dtype"]).newbyteorder("<")
        self._tokenizer = None
        if recipe["tokenizer"] is not None:
            from tokenizers import Tokenizer

            self._tokenizer = Tokenizer.from_str(recipe["tokenizer"])
            self._tokenizer.encode_special_tokens = recipe["splits_special_tokens"]

    def __call__(self, data: list[bytes] | bytes) -> tuple[NDArray[np.int64], bytes, bytes]:
        """Returns each row's length, and the bytes of the tokens and of the mask."""
        names = [self._column, *([] if self._mask_column is None else [self._mask_column])]
        if isinstance(data, list):
            columns = _parse_lines(data, names)
        else:
            import pyarrow as pa

            columns = [*map(pa.ipc.open_stream(data).read_all().column, names)]
        if self._tokenizer is None:
            lengths, tokens = _lists_of(columns[0], self._column, "iu")
        else:
            lengths, tokens = self._tokenize(columns[0])
        self._check_range(lengths, tokens)
        tokens = tokens.astype(self._dtype)
        mask = None if self._mask_column is None else self._mask_of(columns[1], lengths)
        if self._eos is not None:
            rows = np.flatnonzero(lengths > 0)
            ends = np.cumsum(lengths[rows])
            lacking = tokens[ends - 1] != self._eos
            lengths[rows[lacking]] += 1
            ends = ends[lacking]
            tokens = np.insert(tokens, ends, self._eos)
            mask = None if mask is None else np.insert(mask, ends, mask[ends - 1])
        return lengths, tokens.tobytes(), b"" if mask is None else mask.tobytes()

    def _tokenize(self, column: Any) -> _Lists:
        assert self._tokenizer is not None
        values = column if isinstance(column, list) else self._texts_of(column)
        lengths, tokens = np.zeros(len(values), np.int64), list[int]()
        for row, text in enumerate(values):
            if text is None or text is _BLANK:
                lengths[row] = NULL if text is None else BLANK_LINE
            elif not isinstance(text, str):
                raise _BadRow(row, f"a tokenizer needs text, but {self._column!r} is {text!r:.60}")
            elif text:
                try:
                    text.encode()  # JSON can spell half of a surrogate pair, which is no character.
                    ids = self._tokenizer.encode_batch_fast([text])[0].ids
                except Exception as error:  # The library raises Exception itself.
                    raise _BadRow(row, f"its text cannot be tokenized: {error}") from None
                lengths[row] = len(ids)
                tokens += ids
        return lengths, np.array(tokens, np.int64)

    @staticmethod
    def _texts_of(column: Any) -> list[Any]:
        texts = []
        for row in range(len(column)):
            try:
                texts.append(column[row].as_py())
            except UnicodeDecodeError as error:
                raise _BadRow(row, f"byte {error.start + 1} is not UTF-8") from None
        return texts

    def _check_range(self, lengths: NDArray[np.int64], tokens: NDArray[Any]) -> None:
        highest = np.iinfo(self._dtype).max
        if len(tokens) and (int(tokens.min()) < 0 or int(tokens.max()) > highest):
            place = next(at for at, it in enumerate(tokens.tolist()) if not 0 <= it <= highest)
            fault = "negative" if tokens[place] < 0 else f"too large for {self._dtype.name}"
            raise _BadRow(_row_of(lengths, place), f"the token {tokens[place]} is {fault}")
        if len(lengths) and lengths.max() >= 2**31 - 4:
            raise _BadRow(int(lengths.argmax()), "a document must have fewer than 2^31 - 4 tokens")

    def _mask_of(self, column: Any, lengths: NDArray[np.int64]) -> NDArray[np.uint8]:
        name = self._mask_column
        own, values = _lists_of(column, name, "iub")
        own, wanted = np.maximum(own, 0), np.maximum(lengths, 0)
        if (unequal := np.flatnonzero(own != wanted)).size:
            row = int(unequal[0])
            raise _BadRow(row, f"{name!r} has {own[row]} values for {wanted[row]} tokens")
        if (odd := np.flatnonzero((values != 0) & (values != 1))).size:
            raise _BadRow(
                _row_of(own, int(odd[0])), f"{name!r} must hold 0 and 1, not {values[odd[0]]}"
            )
        return values.astype(np.uint8)


def _serve() -> None:
    """Answers each chunk with what _Encoder returns, or with the arguments of a _BadRow."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints stays out of the answers.
    try:
        encode = _Encoder(pickle.load(sys.stdin.buffer))
        while True:
            data = pickle.load(sys.stdin.buffer)
            try:
                answer: tuple[Any, ...] = encode(data)
            except _BadRow as fault:
                answer = fault.args
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    except (EOFError, pickle.UnpicklingError, BrokenPipeError):
        os._exit(0)  # The process that wants the answers has ended.


if __name__ == "__main__":
    _serve()
