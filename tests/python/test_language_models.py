"""Packed rows under real models and trainers, and under the command line."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import torch

import reference_text
import seedfeed as sf
from corpora import corpus, small_model, tokenizer, write_lines, write_pair
from support import REPOSITORY, cli, descendants, run, script_on_ranks, torchrun

EXAMPLE = REPOSITORY / "client" / "examples" / "python" / "language_model.py"


def chats(folder, count=30):
    """Returns documents with loss masks, and the examples that a collator would take for them."""
    rng = np.random.default_rng(0)
    tokens = [rng.integers(1, 99, rng.integers(2, 33)) for _ in range(count)]
    masks = [np.arange(len(it)) >= rng.integers(len(it)) for it in tokens]
    records = [
        {"input_ids": a.tolist(), "mask": b.tolist()} for a, b in zip(tokens, masks, strict=True)
    ]
    examples = [
        {"input_ids": a, "labels": np.where(b, a, -100)} for a, b in zip(tokens, masks, strict=True)
    ]
    return sf.Documents(write_lines(folder / "chat.jsonl", records), loss_mask="mask"), examples


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_the_transformers_style_equals_the_flattening_collator(tmp_path, output):
    from transformers import DataCollatorWithFlattening

    documents, examples = chats(tmp_path)
    pieces = reference_text.packed(documents.lengths.tolist(), 32, "best_fit", "split")
    collate = DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_tensors="pt" if output == "torch" else "np"
    )
    loader = sf.DataLoader(sf.Packed(documents, 32, style="transformers"), 4, True, output=output)
    for batch in loader:
        listed = []
        for row in loader.batch_info.indices:
            listed += [examples[document] for document, _, _ in pieces[row]]
            room = 32 - sum(count for _, _, count in pieces[row])
            listed += [{"input_ids": [0] * room, "labels": [-100] * room}] * (room > 0)
        expected = collate(listed)
        assert [*batch] == [*expected]
        for name, value in expected.items():
            assert (type(batch[name]), getattr(batch[name], "dtype", None)) == (
                type(value),
                getattr(value, "dtype", None),
            )
            assert np.array_equal(batch[name], value)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_model_has_the_same_loss_on_a_packed_batch_as_on_its_documents(tmp_path, kind):
    documents, examples = chats(tmp_path)
    rows, model = sf.Packed(documents, 32, style="transformers"), small_model(kind).eval()
    (batch,) = sf.DataLoader(rows, len(rows))
    total = count = 0
    for example in examples:
        alone = {name: torch.tensor(it)[None] for name, it in example.items()}
        counted = int((alone["labels"][0, 1:] != -100).sum())
        total, count = total + counted * model(**alone).loss.item(), count + counted
    assert model(**batch, use_cache=False).loss.item() == pytest.approx(total / count, rel=1e-5)
    unpacked = model(
        input_ids=batch["input_ids"],
        labels=batch["labels"],
        position_ids=torch.arange(len(rows) * 32)[None] % 1024,
        use_cache=False,
    )
    assert unpacked.loss.item() != pytest.approx(total / count, rel=1e-3)


@pytest.mark.parametrize("mixed", [False, True])
def test_the_trainer_trains_from_packed_rows_and_resumes(tmp_path, mixed):
    from transformers import DataCollatorWithFlattening, Trainer, TrainingArguments

    from seedfeed.integrations.transformers import TrainerMixin

    documents, _ = chats(tmp_path, 60)
    rows = sf.Packed(documents, 32, style="transformers")
    dataset = sf.Mix({"a": rows[:9], "b": rows[9:]}, {"a": 1, "b": 1}) if mixed else rows
    seen = []

    class Ours(TrainerMixin, Trainer):
        def compute_loss(self, model, inputs, **options):
            seen.append(
                (inputs["input_ids"].tolist(), inputs["max_length_q"], model.config.use_cache)
            )
            return super().compute_loss(model, inputs, **options)

    def train(dataset, checkpoint=None):
        arguments = TrainingArguments(
            tmp_path / "out",
            max_steps=14,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            save_steps=5,
            learning_rate=0.01,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        trainer = Ours(small_model(), arguments, train_dataset=dataset, eval_dataset=rows)
        before = trainer.evaluate()["eval_loss"]
        trainer.train(checkpoint)
        assert trainer._seedfeed_loader.stats()["steps"]["python"] == []
        assert trainer.evaluate()["eval_loss"] < before
        return trainer.model.lm_head.weight

    Ours.prediction_step = lambda self, model, inputs, *_, **__: (
        model(**inputs).loss.detach(),
        None,
        None,
    )
    weights = train(dataset)
    unbroken, seen[:] = seen[:], []
    assert torch.equal(train(dataset, str(tmp_path / "out" / "checkpoint-5")), weights)
    assert seen == unbroken[10:]
    assert (len(seen[0][0]), seen[0][2]) == (1, False)
    trainer = Ours(
        small_model(),
        TrainingArguments(tmp_path, use_cpu=True),
        DataCollatorWithFlattening(),
        dataset,
    )
    with pytest.raises(sf.Error, match="DataCollatorWithFlattening would overwrite them"):
        trainer.get_train_dataloader()
    with pytest.raises(sf.Error, match=r"needs Packed.style='transformers'., not 'plain'"):
        train(sf.Packed(documents, 32))


def samples_in(output):
    return {int(position): digest for position, digest in re.findall(r"sample (\d+) (\w+)", output)}


def test_the_example_is_killed_and_resumed_on_another_plan_and_world_size(tmp_path):
    rng, paths = np.random.default_rng(0), {}
    for name, first in (("web", 0), ("code", 80), ("books", 160)):
        documents = [
            first + (rng.integers(80) + np.arange(it)) % 80 for it in rng.integers(1, 150, 60)
        ]
        paths[name] = write_pair(tmp_path / name, documents, "uint8")
    plan = {
        "sources": {it: paths[it] for it in ("web", "code")},
        "stages": {0: {"web": 0.7, "code": 0.3}},
        "steps": 10**6,
    }

    def command(ranks, checkpoints):
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        return torchrun(ranks, EXAMPLE, tmp_path / "plan.json", tmp_path / checkpoints)

    first = ""
    with subprocess.Popen(command(2, "broken"), stdout=subprocess.PIPE, text=True) as process:
        try:
            while "step 12 " not in first:
                first += (line := process.stdout.readline())
                assert line
        finally:
            for pid in [process.pid, *descendants(process.pid)]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        first += process.stdout.read()

    step = int(max(tmp_path.glob("broken/*/.metadata")).parent.name)
    plan["stages"][8 * step + 13] = {"web": 0.2, "code": 0.3, "books": 0.5}
    plan.update(sources=paths, skips={step + 4: 10}, steps=step + 15)
    second, unbroken = (run(command(*it)).stdout for it in ((1, "broken"), (2, "whole")))
    kept = {position: it for position, it in samples_in(first).items() if position < 8 * step}
    assert min(samples_in(second)) == len(kept) == 8 * step
    assert kept | samples_in(second) == samples_in(unbroken)
    assert sorted(samples_in(unbroken)) == [
        *range(8 * (step + 4)),
        *range(8 * (step + 14), 8 * (step + 25)),
    ]
    resumed, whole = ([*map(float, re.findall(r"step \d+ (\S+)", it))] for it in (second, unbroken))
    assert resumed == pytest.approx(whole[step:], abs=0.01)
    assert whole[step - 1] < whole[0] - 0.5


RANKS = """
    import sys, warnings, accelerate, seedfeed as sf
    from seedfeed.integrations.accelerate import prepare

    accelerator, documents = accelerate.Accelerator(cpu=True), sf.Documents(sys.argv[1])
    rows, buckets = sf.Packed(documents, 8, style="transformers"), sf.Buckets(documents.lengths, 8)
    for name, loader in {
        "odd": prepare(accelerator, sf.DataLoader(rows, 2, num_workers=1)),
        "even": prepare(accelerator, sf.DataLoader(rows[1:], 2, num_workers=1)),
        "unshared": sf.DataLoader(range(7), batch_sampler=buckets),
        "shared": sf.DataLoader(range(7), batch_sampler=buckets, shard_sampler=True),
        "prepared": prepare(accelerator, sf.DataLoader(range(7), batch_sampler=buckets)),
    }.items():
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            steps = len([*loader])
        if accelerator.is_main_process:
            print(name, steps, *(" ".join(str(it.message).split()[:4]) for it in said))
    accelerator.end_training()
"""


def test_rows_that_two_ranks_would_repeat_draw_a_warning(tmp_path):
    index = write_pair(tmp_path / "a", [[1] * 8] * 7)
    assert run([*script_on_ranks(2, tmp_path, RANKS), index]).stdout.splitlines()[-5:] == [
        "odd 2 the epoch's last step",
        "even 2",
        "unshared 7 every rank gets the",
        "shared 4",
        "prepared 4",
    ]


def job_of(folder, source, size=2):
    (folder / "job.json").write_text(sf.DataLoader(source, size).job_json())
    return folder / "job.json"


def test_explain_gives_each_rows_documents_and_their_text(tmp_path):
    column = ["a seed", None, "", 'say "café"\n\x1b[2J', "0123456789abcdefghijklmn"]
    path = write_lines(tmp_path / "web.jsonl", [{"text": it} for it in column])
    tokenizer().save(str(tmp_path / "tokenizer.json"))
    with pytest.warns(UserWarning, match="1 null and 1 empty"):
        documents = sf.Documents(path, tokenizer=tmp_path, eos=0)
    environment = {**os.environ, "SEEDFEED_PYTHON": sys.executable}
    job = job_of(tmp_path, sf.Packed(documents, 24, "concat"), 3)
    done = cli("explain", job, "--tokenizer", tmp_path, env=environment)
    assert done.stdout.replace(str(path), "web").splitlines()[1:] == [
        "row 0  sample 0 (packed row 0 of documents web)",
        "  0 to 5: document 0 of web (line 1)",
        '    "a seed<eos>"',
        "  6 to 22: document 1 of web (line 4)",
        r'    "say \"café\"\n\u001b[2J<eos>"',
        "  23 to 23: document 2 of web (line 5), tokens 0 to 0 of its 25",
        '    "0"',
        "row 1  sample 1 (packed row 1 of documents web)",
        "  0 to 23: document 2 of web (line 5), tokens 1 to 24 of its 25",
        '    "123456789abcdefghijklmn<eos>"',
    ]
    assert "48 tokens are kept" in done.stderr
    job = job_of(tmp_path, sf.Packed(sf.Documents(write_pair(tmp_path / "a", [[], [65, 999]])), 4))
    assert cli("explain", job, "--tokenizer", tmp_path, env=environment).stdout.splitlines()[
        2:
    ] == [
        f"  0 to 1: document 1 of {tmp_path}/a.bin",
        '    "a<token 999>"',
        "  2 to 3: padding",
    ]
    assert (
        '\n    "a seed<eos>"\n'
        in cli(
            "explain", job_of(tmp_path, documents), "--tokenizer", tmp_path, env=environment
        ).stdout
    )
    assert (
        "cannot use the tokenizer"
        in cli("explain", job, "--tokenizer", path, env=environment).stderr
    )


def test_check_finds_tokens_outside_the_vocabulary_and_an_index_that_disagrees(tmp_path):
    web, code = corpus(tmp_path / "web", [3] * 600), corpus(tmp_path / "code", [9, 0, 9])
    mix = sf.Mix(
        {"web": sf.Packed(web, 8), "code": sf.Packed(code, 8, pad=1799)}, {"web": 1, "code": 1}
    )
    job = job_of(tmp_path, mix)
    done = cli("check", job, "--vocabulary", 1801)
    assert (done.returncode, done.stdout) == (0, "0 of 603 samples are bad\n")
    done = cli("check", job, "--vocabulary", 1799)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        f"sample 599 (document 599 of {tmp_path}/web.bin): token 1 is 1799, "
        "which is outside the vocabulary of 1799",
        "pad is 1799, which is outside the vocabulary of 1799",
        "1 of 603 samples are bad",
    ]
    windows = job_of(tmp_path, sf.Tokens(tmp_path / "web.bin", 7, stride=8))
    assert "token 7 is 1800" in cli("check", windows, "--vocabulary", 1800).stdout
    with open(tmp_path / "web.idx", "r+b") as file:
        file.seek(34 + 4 * 300)
        file.write(b"\4")
    done = cli("check", tmp_path / "web.idx")
    assert (done.returncode, done.stdout.splitlines()[1]) == (1, "1 of 600 samples are bad")
    assert "web.idx: sequence 300, of document 300, has 4 tokens" in done.stdout
    assert (
        "needs a job of tokens"
        in cli("check", job_of(tmp_path, sf.Arrays(x=[1])), "--vocabulary", 9).stderr
    )
