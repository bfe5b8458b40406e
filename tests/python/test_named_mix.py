"""The Mix of named sources: its stages, and what a resume may change."""

import json
import pickle
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import reference_text
import seedfeed as sf
from support import AUGMENT, Made, cli, daemon, rows_of

FIRSTS = {"web": 0, "code": 10_000, "books": 20_000}
SIZES = {"web": 1500, "code": 40, "books": 7}


def sources(*names):
    return {name: sf.Arrays(x=FIRSTS[name] + np.arange(SIZES[name])) for name in names}


def loader_of(parts, weights, size=10, length=None, **options):
    return sf.DataLoader(sf.Mix(parts, weights, length), size, True, **{"seed": 5, **options})


def take(loader, steps):
    return [it for batch in islice(loader.forever(), steps) for it in batch.x.tolist()]


def expected(stages, count):
    return [FIRSTS[name] + it for name, it in reference_text.staged(5, SIZES, stages, count)]


def test_stages_follow_the_specification_whatever_the_order_of_the_names_and_the_length():
    stages = {
        0: {"web": 0.7, "code": 0.3},
        1111: {"web": 7, "code": 3},
        2500: {"code": 1, "books": 2},
        2507: {"web": 1, "books": 0.01},
    }
    stream = expected(stages, 5000)
    assert take(loader_of(sources("web", "code", "books"), stages), 500) == stream
    assert take(loader_of(sources("books", "code", "web"), stages, 50, length=250), 100) == stream
    counts = Counter(it // 10_000 for it in stream[:2048])
    assert counts == {0: 1434, 1: 614}
    code = [it for it in stream if it // 10_000 == 1]
    assert all(len({*code[at : at + 40]}) == 40 for at in range(0, len(code) - 40, 40))


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_rank_sees_every_source_and_the_ranks_together_get_the_stream():
    halves, ranks = {"web": 0.5, "code": 0.5}, []
    for rank in range(4):
        ranks.append(
            take(loader_of(sources("web", "code"), halves, 64, rank=rank, world_size=4), 4)
        )
        assert 100 < sum(it < 10_000 for it in ranks[-1]) < 156
    assert np.ravel(ranks, "F").tolist() == expected({0: halves}, 1024)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("length", [None, 330])
def test_a_resume_may_add_stages_and_sources_and_each_source_carries_on(length):
    rng = random.Random(length)
    stages, stream, state = {0: {"web": 1, "code": 3}, 99_999: {"code": 1}}, [], None
    for names in (["web", "code"], ["books", "web", "code"], ["web", "code", "books"], [*FIRSTS]):
        loader = loader_of(sources(*names), stages, length=length)
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        stream += take(loader, rng.randrange(20, 130))
        state, before = loader.state_dict(), stages
        stages = {start: it for start, it in stages.items() if start < len(stream)}
        stages[len(stream) + rng.choice([0, 3])] = {name: rng.random() for name in FIRSTS}
    assert stream == expected(before, len(stream))
    assert len(json.dumps(state)) < 1200


def test_a_change_that_would_rewrite_the_past_is_refused_with_where_it_could_apply():
    first = {"web": 0.7, "code": 0.3}
    loader = loader_of(sources("web", "code"), {0: first, 100: {"web": 1}})
    take(loader, 25)
    longer = {**sources("web"), "code": sf.Arrays(x=np.arange(41))}
    other = {**sources("web"), "code": sf.Arrays(x=np.arange(40))}
    for parts, weights, message in [
        (
            sources("web", "code"),
            {"web": 0.5, "code": 0.5},
            "from sample 0 on .*'code' had 30% and would have 50%",
        ),
        (sources("web", "code"), {0: first, 249: {"web": 1}}, "from sample 100 on"),
        (sources("web", "code"), {0: first, 100: {"web": 1}, 249: first}, "from sample 249 on"),
        (sources("web"), {"web": 1}, "'code' had 30% and would have 0%"),
        (sources(*FIRSTS), {**first, "books": 1}, "'books' had 0% and would have 50%"),
        (
            longer,
            {0: first, 100: {"web": 1}},
            "'code' has changed .it had 40 samples and has 41.*another name",
        ),
        (other, {0: first, 100: {"web": 1}}, "'code' has changed .it has other contents"),
    ]:
        refusing = loader_of(parts, weights)
        with pytest.raises(sf.Error, match=f"{message}.*at sample 250 or later"):
            refusing.load_state_dict(loader.state_dict())
        assert refusing.state_dict()["position"] == "0"
    listed = sf.DataLoader(sf.Mix([*sources("web", "code").values()], [0.7, 0.3]), 10, True)
    with pytest.raises(sf.Error, match="it was a Mix of named sources and is Mix"):
        listed.load_state_dict(loader.state_dict())


def test_a_source_that_has_not_been_used_may_change_and_so_may_a_first_epochs_length():
    stages = {0: {"web": 1}, 500: {"code": 1}}
    loader = loader_of(sources("web", "code"), stages, length=100)
    stream = take(loader, 5)
    resumed = loader_of({**sources("web"), "code": sf.Arrays(x=np.arange(3))}, stages)
    resumed.load_state_dict(loader.state_dict())
    assert stream + take(resumed, 20) == expected(stages, 250)
    take(loader, 10)
    with pytest.raises(sf.Error, match="only in the first epoch; keep it at 100"):
        resumed.load_state_dict(loader.state_dict())


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_mix_with_no_length_has_no_end_and_every_iterator_goes_on_with_it():
    weights = {"code": 1, "books": 1}
    loader, stream = loader_of(sources("code", "books"), weights, rank=0, world_size=1), []
    with pytest.raises(TypeError, match="no len"):
        len(loader)
    for epoch in range(3):
        loader.set_epoch(epoch)
        for step, batch in enumerate(loader):
            stream += batch.x.tolist()
            next(iter(loader))  # A peek within the loop leaves it alone.
            if step == 9:
                break
    assert stream == expected({0: weights}, 300)
    assert (loader.epoch, loader.get_batch(0, 7).x.tolist()) == (0, stream[70:80])
    assert take(pickle.loads(pickle.dumps(loader)), 3) == expected({0: weights}, 330)[300:]
    assert len(loader.get_batch(0, 10**12).x) == 10


def test_slices_and_subsets_stay_native_and_can_be_written_as_a_job(tmp_path):
    (web,) = sources("web").values()
    weights, picks = {"a": 1, "b": 1}, [1499, 3, 77]
    loader = loader_of({"a": web[10:50:2], "b": Subset(web[::-1], picks)}, weights, length=60)
    plain = {"a": sf.Arrays(x=np.arange(10, 50, 2)), "b": sf.Arrays(x=1499 - np.array(picks))}
    control = loader_of(plain, weights, length=60)
    assert take(loader, 12) == take(control, 12)
    digests = set()
    for it in (loader, control):
        (tmp_path / "job.json").write_text(it.job_json())
        digests.add(cli("run", tmp_path / "job.json").stdout.split()[-1])
    assert len(digests) == 1
    (tmp_path / "job.json").write_text(loader_of(plain, weights).job_json())
    assert "no end" in cli("run", tmp_path / "job.json").stderr


class Noisy:
    def __init__(self, size):
        self.size, self.rng = size, np.random.default_rng()

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"x": index + 10**6 * int(self.rng.integers(1, 1000) + random.randrange(1000))}


@pytest.mark.filterwarnings("error::UserWarning")
def test_python_datasets_are_seeded_and_batched_with_native_sources():
    def make(parts=(), stages=(), **options):
        return loader_of(
            {**sources("web"), "own": Noisy(9), **dict(parts)},
            {0: {"web": 1, "own": 1}, **dict(stages)},
            **options,
        )

    stream = take(make(num_workers=0), 30)
    assert len({*stream}) > 290
    assert take(make(num_workers=1, multiprocessing_context="spawn"), 30) == stream
    loader = make(num_workers=2)
    assert take(loader, 10) == stream[:100]
    assert loader.stats()["steps"]["reasons"] == ["the Mix has a Python dataset"]
    resumed = make(sources("code"), {300: {"code": 1}})
    resumed.load_state_dict(loader.state_dict())
    assert take(resumed, 20) == stream[100:]
    with pytest.raises(sf.Error, match="cannot run Python"):
        loader.job_json()
    moved = loader_of({"own": Noisy(9), **sources("web")}, {"web": 1, "own": 1})
    with pytest.warns(UserWarning, match="'own' has moved"):
        moved.load_state_dict(loader.state_dict())


def test_python_datasets_alone_and_samples_of_another_form(source):
    mix = sf.Mix({"a": ["x", "y"], "b": Made(3, "b{}".format)}, {"a": 2, "b": 3}, 1024)
    (batch,) = sf.DataLoader(mix, 1024)
    assert Counter(batch) == {"x": 205, "y": 205, "b0": 205, "b1": 205, "b2": 204}
    images = Made(4, lambda index: (torch.zeros(3, 16, 16, dtype=torch.uint8), 7))
    batch = next(iter(loader_of({"photos": source, "own": images}, {"photos": 1, "own": 1}, 40)))
    assert torch.equal(batch.label == 7, batch.image.flatten(1).amax(1) == 0)
    assert 0 < (batch.label == 7).sum() < 40
    for sample, message in [({"y": 1}, r"the fields \['y'\], but"), (0.5, "int64.* cannot hold")]:
        with pytest.raises(sf.Error, match=message):
            take(loader_of({**sources("web"), "own": [sample]}, {"web": 1, "own": 9}), 1)
    loader = loader_of({"own": (growing := [1, 2])}, {"own": 1})
    growing.append(3)
    with pytest.raises(sf.Error, match=r"had 2 samples .* and has 3"):
        next(iter(loader))


@pytest.mark.parametrize("python", [False, True])
def test_a_substitute_comes_from_the_bad_samples_own_source(photos, python):
    for path in sorted((photos / "class0").iterdir())[:4]:
        path.write_bytes(b"broken")
    source = sf.ImageFolder(photos, [*AUGMENT, *[lambda image: image] * python])
    stages = {0: {"first": 1}, 10**6: {"rest": 1}}
    loader = loader_of({"rest": source[8:], "first": source[:8]}, stages, 64, on_error="replace")
    assert {*next(iter(loader)).label.tolist()} == {0}
    assert loader.batch_info.valid.sum() == 32


def test_a_new_source_leaves_the_augmentations_of_the_others(source):
    loader = loader_of({"a": source[:9], "b": source[9:]}, {"a": 1, "b": 1})
    stages = {0: {"a": 1, "b": 1}, 50: {"c": 1}}
    wider = loader_of({"a": source[:9], "b": source[9:], "c": source}, stages)
    assert rows_of(loader.get_batch(0, 4)) == rows_of(wider.get_batch(0, 4))


def test_the_status_has_each_sources_share_and_passes(socket):
    stages = {0: {"web": 3, "code": 1}, 1024: {"web": 1, "code": 1}}
    with daemon(socket):
        loader = loader_of(sources("web", "code"), stages, 512, socket=socket)
        take(loader, 4)
        shown = cli("status", "--socket", socket).stdout
        (job,) = json.loads(cli("status", "--json", "--socket", socket).stdout)["daemons"][0][
            "jobs"
        ]
        assert loader.stats()["sources"] == job["sources"]
    assert job["sources"][1] == {
        "name": "code",
        "weight": 0.5,
        "share": 0.375,
        "samples": 768,
        "passes": 19.2,
    }
    assert "source web: weight 50%, 62.5% of the run so far, gone through 0.85 times" in shown


def test_what_would_be_ignored_or_makes_no_sense_is_refused():
    two = sources("web", "code")
    mix = sf.Mix(two, {"web": 1, "code": 1})
    for parts, weights, message in [
        (two, {"web": 1}, "'code' has no weight in any stage"),
        (two, {"web": 1, "cod": 1}, "a weight for 'cod'"),
        (two, [1, 1], "take weights such as"),
        ([*two.values()], {0: {0: 1}}, "need the sources in a dict"),
        (two, {5: {"web": 1, "code": 1}}, "starts at sample 0"),
        (two, {0: {"web": 1, "code": 1}, 9: {"web": 0}}, "stage from sample 9: .*not all zero"),
        (two, {0: {"web": 1, "code": 1}, "0": {"web": 1}}, "must start later"),
        (two, {0: {"web": 1, "code": 1}, 0.5: {"web": 1}}, "start of a stage"),
        (two, {"web": 1, "code": -1}, "weight of 'code'"),
        ({"a\nb": [1]}, {"a\nb": 1}, "one line"),
        ({"a": mix}, {"a": 1}, "cannot hold a Mix"),
        ({"a": Subset(mix, [0])}, {"a": 1}, "holds a Mix"),
        ({"a": "web.idx"}, {"a": 1}, "must be a dataset"),
        (
            {**two, "y": sf.Arrays(x=[1], y=[1])},
            {"web": 1, "code": 1, "y": 1},
            "source 'y' .* which another lacks",
        ),
    ]:
        with pytest.raises(sf.Error, match=message):
            loader_of(parts, weights)
    for dataset, options in [
        (Subset(mix, [0]), {}),
        (mix, {"sampler": [0, 1]}),
        (mix, {"sampler": torch.utils.data.WeightedRandomSampler([1] * len(mix), 5)}),
        (mix, {"batch_sampler": sf.Buckets([1] * len(mix), 5)}),
    ]:
        with pytest.raises(sf.Error, match="would ignore the weights of the Mix"):
            sf.DataLoader(dataset, **options)


def test_other_rows_in_a_python_source_draw_a_warning_at_a_resume():
    import datasets

    table = datasets.Dataset.from_dict({"x": range(9)})
    for was, now in [
        (Subset(range(9), [1, 2]), Subset(range(9), [1, 3])),
        (table, table.shuffle(0)),
        (ConcatDataset([range(2), range(3)]), ConcatDataset([range(3), range(2)])),
    ]:
        next(iter(loader := loader_of({"own": was}, {"own": 1})))
        with pytest.warns(UserWarning, match="the rows of 'own', or their order, have changed"):
            loader_of({"own": now}, {"own": 1}).load_state_dict(loader.state_dict())


def test_a_concatenation_of_native_sources_is_one_native_source():
    web, code = sources("web", "code").values()
    joined = sf.Arrays(x=np.r_[np.arange(1500), 10_000 + np.arange(40)])
    loader = loader_of({"all": web + code}, {"all": 1}, 154)
    assert take(loader, 10) == take(loader_of({"all": joined}, {"all": 1}, 154), 10)
    assert "concat" in loader.job_json()
    with pytest.raises(sf.Error, match="'all' has changed"):
        loader_of({"all": code + web}, {"all": 1}).load_state_dict(loader.state_dict())
    with pytest.raises(sf.Error, match="both a Subset and a ConcatDataset"):
        loader_of({"all": Subset(web + code, [0])}, {"all": 1})


def test_changes_after_the_mix_was_made_are_honoured_or_named(source):
    subset = Subset(source, [1, 2])
    loader = loader_of({"a": subset}, {"a": 1})
    loader.skip(1)
    with pytest.warns(UserWarning, match="no next epoch"):
        source.transform = sf.Resize((5, 5))
    assert next(iter(loader)).image.shape == (10, 3, 5, 5)
    loader.batch_sampler.sampler = [0, 1]
    with pytest.raises(sf.Error, match="would ignore the weights"):
        next(iter(loader))
    subset.indices[0] = 7
    with pytest.raises(sf.Error, match="the indices of the source 'a' have changed"):
        sf.DataLoader(loader.dataset)
    listed = sf.DataLoader(sf.Mix([source, source], [1, 1]), sampler=[0, 1])
    next(iter(listed))
    assert "sources" not in listed.stats()


def test_reading_a_mix_by_index_draws_a_warning():
    mix = sf.Mix(sources("web", "code"), {0: {"web": 1}, 5e6: {"code": 1}})
    with pytest.warns(UserWarning, match="ignores its weights"):
        assert next(iter(torch.utils.data.DataLoader(mix, 2))).x.tolist() == [0, 1]
