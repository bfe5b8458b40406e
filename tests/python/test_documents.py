"""Documents from Megatron pairs and from token files."""

import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch

import seedfeed as sf
from corpora import corpus, lists_of, megatron, numbered, write_index, write_pair

pytestmark = pytest.mark.filterwarnings("error::UserWarning:seedfeed", "error::UserWarning:test_")


@pytest.mark.parametrize(
    ("dtype", "multimodal"), [("uint16", False), ("int32", True), ("int64", False)]
)
def test_a_pair_that_megatron_wrote_gives_what_megatron_reads(tmp_path, dtype, multimodal):
    indexed = megatron("indexed_dataset")
    prefix, rng = str(tmp_path / "web_text_document"), np.random.default_rng(0)
    builder = indexed.IndexedDatasetBuilder(prefix + ".bin", getattr(np, dtype), multimodal)
    for sequences in [1, 3, 0, 2, 1, 7, 1]:
        for _ in range(sequences):
            builder.add_item(torch.from_numpy(rng.integers(0, 60000, rng.integers(0, 9))))
        builder.end_document()
    builder.finalize(prefix + ".idx")
    theirs = indexed.IndexedDataset(prefix, multimodal)
    sequences = [
        (it[0] if multimodal else it).tolist() for it in map(theirs.__getitem__, range(15))
    ]
    bounds = theirs.document_indices.tolist()
    expected = [sum(sequences[a:b], []) for a, b in zip(bounds, bounds[1:], strict=False)]  # noqa: RUF007, RUF017
    for name in (prefix, prefix + ".idx", prefix + ".bin", tmp_path / "web*"):
        documents = sf.Documents(name)
        assert lists_of(documents) == expected
    assert documents.lengths.tolist() == [*map(len, expected)]


def test_documents_run_on_through_their_files_and_can_be_sliced_and_pickled(tmp_path):
    expected = numbered([3, 0, 5, 1, 2, 4])
    for number, (part, dtype) in enumerate(
        [(expected[:2], "uint8"), ([], "int32"), (expected[2:], "uint16")]
    ):
        write_pair(tmp_path / str(number), part, dtype)
    documents = sf.Documents(tmp_path / "*.idx")
    assert lists_of(documents) == lists_of(pickle.loads(pickle.dumps(documents))) == expected
    assert documents[-1].tokens.dtype == torch.int64
    assert lists_of(documents[::-2]) == expected[::-2]
    assert documents[1:-1].lengths.tolist() == [0, 5, 1, 2]
    padded = sf.DataLoader(documents, 3, collate_fn=lambda it: [len(one.tokens) for one in it])
    assert [*padded] == [[3, 0, 5], [1, 2, 4]]


def test_an_index_with_no_document_bounds_gives_its_sequences(tmp_path):
    with pytest.warns(UserWarning, match="marks no documents"):
        documents = sf.Documents(write_pair(tmp_path / "a", [[1, 2], [3]], bounds=[0]))
    assert lists_of(documents) == [[1, 2], [3]]


@pytest.mark.parametrize("kind", ["raw", "npy", "big-endian", "llm.c"])
def test_a_token_file_is_cut_after_each_eos(tmp_path, kind):
    expected = [[300], [1, 2, 300], [300], [*range(301, 999)] * 100 + [300], [5, 6]]
    tokens, path = np.concatenate(expected).astype(np.uint16), tmp_path / "tokens"
    with open(path, "wb") as file:
        if kind == "llm.c":
            file.write(struct.pack("<256i", 20240520, 1, len(tokens), *[0] * 253))
        if kind in ("raw", "llm.c"):
            file.write(tokens)
        else:
            np.save(file, tokens.astype(">u2" if kind == "big-endian" else "<u2"))
    with pytest.warns(UserWarning, match="its documents come again"):
        assert lists_of(sf.Documents([path, path], dtype="uint16", eos=300)) == expected * 2


def test_a_large_token_file_is_cut_once_and_again_when_it_changes(tmp_path, cache_dir):
    tokens, path = np.ones(9_000_000, np.uint16), tmp_path / "tokens.bin"
    tokens[999::1000] = 0
    tokens.tofile(path)
    assert len(sf.Documents(path, dtype="uint16", eos=0)) == 9000
    (cuts,) = cache_dir.glob("*.cuts")
    made = cuts.stat().st_mtime_ns
    assert sf.Documents(path, dtype="uint16", eos=0)[8999].tokens.tolist() == [1] * 999 + [0]
    assert cuts.stat().st_mtime_ns == made
    os.truncate(cuts, 5000)
    assert len(sf.Documents(path, dtype="uint16", eos=0)) == 9000
    tokens[4_000_500], before = 0, path.stat()
    tokens.tofile(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(sf.Documents(path, dtype="uint16", eos=0)) == 9001
    with pytest.raises(sf.Error, match=r"cannot write .*tokens.bin/.*another cache_dir"):
        sf.Documents(path, dtype="uint16", eos=0, cache_dir=path)


def test_an_eos_that_never_comes_draws_a_warning(tmp_path):
    np.arange(9, dtype=np.uint16).tofile(tmp_path / "a.bin")
    with pytest.warns(UserWarning, match=r"eos \(50256\) cuts nothing"):
        assert len(sf.Documents(tmp_path / "a.bin", dtype="uint16", eos=50256)) == 1


def test_a_pair_that_is_cut_anywhere_is_refused_by_name(tmp_path):
    index = Path(write_pair(tmp_path / "web", numbered([2, 3, 4])))
    for path, place in (
        (index, "cut short at byte {}"),
        (index.with_suffix(".bin"), "has {} bytes"),
    ):
        whole = path.read_bytes()
        for size in range(0, len(whole), 3):
            path.write_bytes(whole[:size])
            with pytest.raises(sf.Error, match=f"{path.name}: it (is )?{place.format(size)}"):
                sf.Documents(index)
        path.write_bytes(whole)
    path.write_bytes(whole[:12])
    with pytest.raises(sf.Error, match="cut short within document 1"):
        sf.Documents(index)
    path.write_bytes(whole + b"more")
    with pytest.raises(sf.Error, match="another version"):
        sf.Documents(index)
    path.unlink()
    with pytest.raises(sf.Error, match=r"web\.bin: cannot open"):
        sf.Documents(index)


def test_an_index_that_contradicts_itself_is_refused_where_it_does(tmp_path):
    index = Path(write_pair(tmp_path / "web", numbered([2, 3, 4])))
    data = bytearray(index.read_bytes())
    data[38] = 9  # This is the second sequence's size.
    index.write_bytes(data)
    fault = "web.idx: sequence 1, of document 1, has 9 tokens from byte 8, but .* at byte 20"
    with pytest.raises(sf.Error, match=fault):
        sf.Packed(sf.Documents(index), 8)
    with pytest.raises(sf.Error, match=fault):
        lists_of(sf.Documents(index))
    write_index(tmp_path / "web", [2, 3, 4], bounds=[0, 1, 2])
    with pytest.raises(sf.Error, match="from sequence 0 up to 2, but it has 3"):
        sf.Documents(index)


def test_arguments_that_do_not_suit_the_files_are_refused(tmp_path):
    index = write_pair(tmp_path / "web", numbered([2, 3]))
    np.arange(9, dtype=np.uint16).tofile(raw := tmp_path / "raw.bin")
    for paths, options, message in [
        (index, {"eos": 3}, "leave out eos"),
        (index, {"dtype": "uint16"}, "holds int32, but dtype is uint16"),
        (index, {"loss_mask": "mask"}, "web.idx cannot be prepared"),
        (raw, {"dtype": "uint16"}, "raw.bin: it is no Megatron pair.*needs eos"),
        (raw, {"eos": 3}, "needs a dtype"),
        (tmp_path, {}, "is a folder"),
        (tmp_path / "*.parquet", {}, "there is no file"),
        ([], {}, "at least one path"),
        ([[1, 2]], {}, "from paths or from one Hugging Face Dataset"),
        (write_pair(tmp_path / "none", []), {}, "no documents"),
    ]:
        with pytest.raises(sf.Error, match=message):
            sf.Documents(paths, **options)


def test_a_state_follows_a_corpus_that_has_moved_and_refuses_one_that_has_changed(tmp_path):
    loader = sf.DataLoader(sf.Packed(corpus(tmp_path / "a", [5] * 9), 8), 2, True, seed=0)
    next(iter(loader))
    for suffix in (".idx", ".bin"):
        shutil.copy(tmp_path / f"a{suffix}", tmp_path / f"b{suffix}")

    def resume(documents, *settings):
        sf.DataLoader(sf.Packed(documents, *settings), 1, True).load_state_dict(loader.state_dict())

    resume(sf.Documents(tmp_path / "b.idx"), 8, "best_fit", "split", "megatron")
    with pytest.raises(sf.Error, match="other contents"):
        resume(corpus(tmp_path / "c", [5] * 9, first=2), 8)
    with pytest.raises(sf.Error, match=r"seq_len 8.*seq_len 9"):
        resume(sf.Documents(tmp_path / "b.idx"), 9)


def test_tokens_that_change_under_a_run_are_an_error(tmp_path):
    rows = sf.Packed(corpus(tmp_path / "a", [5] * 9), 8)
    write_pair(tmp_path / "a", numbered([5] * 9, first=2))
    with pytest.raises(sf.Error, match=r"a\.bin: the file has been replaced"):
        next(iter(sf.DataLoader(rows, 2)))
