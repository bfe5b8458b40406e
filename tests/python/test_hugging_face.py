"""Hugging Face's datasets, Trainer and Accelerate, and TRL, run for real."""

import json
import os
import sys

import datasets
import numpy as np
import pytest
import tokenizers
import torch
import transformers

import seedfeed as sf
from seedfeed.integrations.transformers import TrainerMixin
from support import REPOSITORY, pull, run, script_on_ranks, torchrun

EXAMPLES = REPOSITORY / "client" / "examples" / "python"


@pytest.mark.slow
def test_accelerate_keeps_the_loader_and_resumes_it(tmp_path):
    def train(*arguments):
        command = torchrun(2, EXAMPLES / "with_accelerate.py", *arguments)
        return run(command, env={**os.environ, "ACCELERATE_USE_CPU": "1"}).stdout

    whole = train(tmp_path / "unused")
    assert whole.count("weights ") == 1
    assert "weights" not in train(tmp_path / "saved", 8)
    assert train(tmp_path / "saved").splitlines()[-1] == whole.splitlines()[-1]


@pytest.mark.slow
def test_the_hugging_face_trainer_keeps_the_loader_and_resumes_it(tmp_path):
    def train(*arguments):
        command = [sys.executable, EXAMPLES / "with_hf_trainer.py", tmp_path, *arguments]
        return run(command).stdout.splitlines()[-1]

    whole = train("0")
    assert whole.startswith("weights ")
    assert train("2", tmp_path / "checkpoint-8") == whole  # In mid-epoch.
    assert train("0", tmp_path / "checkpoint-12") == whole  # At an epoch's end.


def test_a_hugging_face_dataset(tmp_path):
    rows = {"text": [f"line {i}" for i in range(20)], "value": list(range(20))}
    datasets.Dataset.from_dict(rows).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path).with_transform(
        lambda rows: {**rows, "noise": np.random.rand(len(rows["text"]))}
    )
    expected = pull(sf.DataLoader(dataset, 3, True, seed=0), 2)
    assert len(set(expected)) == 40
    assert pull(sf.DataLoader(dataset, 5, True, num_workers=2, seed=0), 2) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_a_transform_that_pads_a_batch_gets_the_whole_batch(workers):
    def pad(rows):
        return {"ids": torch.nn.utils.rnn.pad_sequence([*map(torch.ones, rows["size"])], True)}

    dataset = datasets.Dataset.from_dict({"size": [3, 1, 2, 1]}).with_transform(pad)
    ours, theirs = (
        sf.DataLoader(dataset, 2, num_workers=workers),
        torch.utils.data.DataLoader(dataset, 2),
    )
    torch.testing.assert_close(list(ours), list(theirs))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_reordered_dataset_warns_at_a_resume_and_a_moved_one_does_not(tmp_path):
    dataset = datasets.Dataset.from_dict({"value": range(100)})
    dataset.save_to_disk(tmp_path)
    state = sf.DataLoader(dataset).state_dict()
    sf.DataLoader(datasets.load_from_disk(tmp_path).with_transform(lambda it: it)).load_state_dict(
        state
    )
    swapped = dataset.select([0, 2, 1, *range(3, 100)])
    for other in (swapped, dataset.shuffle(seed=1), dataset.shuffle(seed=1).flatten_indices()):
        with pytest.warns(UserWarning, match="their order"):
            sf.DataLoader(other).load_state_dict(state)


@pytest.fixture
def tokenizer():
    words = ["[PAD]", "[MASK]", "[EOS]", *map(str, range(40))]
    model = tokenizers.models.WordLevel({word: id for id, word in enumerate(words)}, "[PAD]")
    inner = tokenizers.Tokenizer(model)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="[PAD]", mask_token="[MASK]", eos_token="[EOS]"
    )


def test_a_collator_with_its_own_seed_masks_anew_and_alike_for_any_workers(tokenizer):
    def masks(workers, seed):
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, seed=seed)
        rows = [{"input_ids": [*range(3, 43)]}] * 8
        loader = sf.DataLoader(rows, 2, num_workers=workers, collate_fn=collator, seed=0)
        return [str(batch["labels"].tolist()) for _ in range(2) for batch in loader]

    assert len(set(masks(0, 7))) == 8
    assert masks(0, 7) == masks(1, 7) == masks(3, 7) != masks(0, 8)


@pytest.mark.parametrize(
    ("kind", "strategy"),
    [("Trainer", it) for it in ("random", "group_by_length", "batch_rebalance")]
    + [("SFTTrainer", "random")],
)
def test_the_mixin_keeps_the_trainers_sampling_and_resumes_it(tmp_path, tokenizer, kind, strategy):
    import trl

    texts = [" ".join([str(row)] * (2 + row % 7)) for row in range(24)]
    dataset = datasets.Dataset.from_dict({"text": texts, "unused": [None] * 24})
    base, config, options = trl.SFTTrainer, trl.SFTConfig, {}
    if kind == "Trainer":
        dataset = dataset.map(lambda row: tokenizer(row["text"]))
        base, config = transformers.Trainer, transformers.TrainingArguments
        options["data_collator"] = transformers.DataCollatorForLanguageModeling(
            tokenizer, mlm=False
        )

    class Mixed(TrainerMixin, base):
        def training_step(self, model, inputs, *rest):
            assert isinstance(self.callback_handler.train_dataloader, sf.DataLoader)
            self.seen.append((inputs["input_ids"][:, 0] - 3).tolist())
            return super().training_step(model, inputs, *rest)

    class Peeking(transformers.TrainerCallback):
        def on_train_begin(self, *arguments, train_dataloader, **others):
            next(iter(train_dataloader), None)

    def train(workers, checkpoint=None, size=3):
        torch.manual_seed(0)
        sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": 43, "n_positions": 16}
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
        arguments = config(
            tmp_path,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=2,
            num_train_epochs=2,
            save_steps=1 if checkpoint is None else 99,
            train_sampling_strategy=strategy,
            dataloader_num_workers=workers,
            use_cpu=True,
            bf16=False,
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Mixed(
            model, arguments, train_dataset=dataset, processing_class=tokenizer, **options
        )
        trainer.seen = []
        trainer.add_callback(Peeking())
        trainer.train(checkpoint and str(tmp_path / f"checkpoint-{checkpoint}"))
        return trainer.seen, torch.nn.utils.parameters_to_vector(model.parameters()).tolist()

    seen, weights = train(0)
    assert sorted(row for batch in seen for row in batch) == sorted([*range(24)] * 2)
    assert seen[:8] != seen[8:]
    if strategy == "group_by_length":
        groups = [[row % 7 for row in seen[at] + seen[at + 1]] for at in range(0, 16, 2)]
        assert groups[0][0] == 6
        assert all(group[1:] == sorted(group[1:], reverse=True) for group in groups)
    assert json.loads((tmp_path / "checkpoint-5/seedfeed_state.json").read_text())["epoch"] == "1"
    for step in (1, 4, 5):
        assert train(2, step) == (seen[2 * step :], weights)
    with pytest.raises(sf.Error, match="cannot resume"):
        train(0, 1, size=2)
    (tmp_path / "checkpoint-5/seedfeed_state.json").unlink()
    with pytest.warns(UserWarning, match="has no seedfeed_state.json"):
        assert train(0, 5)[0] == seen[10:]


ACCELERATE = """
    import pytest, torch, seedfeed as sf
    from accelerate import Accelerator
    from torch.utils import data

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = accelerator.prepare(torch.nn.Linear(1, 1))
    torch.manual_seed(accelerator.process_index)

    def epoch(loader):
        rows, syncs = [], []
        for batch in loader:
            with accelerator.accumulate(model):
                syncs.append(accelerator.sync_gradients)
            rows += accelerator.gather_for_metrics(batch).tolist()
            next(iter(loader)) if len(syncs) == 1 else None
        assert not accelerator.gradient_state.in_dataloader
        return rows, syncs

    for size in (24, 25, 28, 29):
        values = torch.arange(size)
        for order in (
            {"batch_size": 2},
            {"batch_size": 2, "drop_last": True},
            {"batch_size": 2, "sampler": range(size - 1, -1, -1), "num_workers": 1},
            {"batch_sampler": data.BatchSampler(range(size), 2, False)},
        ):
            ours = sf.integrations.accelerate.prepare(accelerator, sf.DataLoader(values, **order))
            theirs = accelerator.prepare(data.DataLoader(values, **order))
            steps = len(theirs)
            expected = [row for it in theirs for row in accelerator.gather_for_metrics(it).tolist()]
            syncs = [step % 3 == 2 or step == steps - 1 for step in range(steps)]
            assert (len(ours), *epoch(ours)) == (steps, expected, syncs), (size, order)
        shuffled = sf.integrations.accelerate.prepare(accelerator, sf.DataLoader(values, 2, True))
        assert accelerator.prepare(shuffled) is shuffled
        assert sorted(epoch(shuffled)[0]) == values.tolist()
    with pytest.raises(sf.Error, match="load_state has already"):
        accelerator.skip_first_batches(shuffled, 1)
    accelerator.end_training()
"""


@pytest.mark.slow
def test_accumulate_and_gather_for_metrics_are_right_on_the_last_batch(tmp_path):
    run(script_on_ranks(3, tmp_path, ACCELERATE))
