import random
import threading

import numpy as np
import torch

import seedfeed as sf
import support
from support import Made

NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]


class Flawed(Made):
    calls = 0

    def __getitem__(self, index):
        self.calls += 1
        return {
            "fine": (torch.rand(2), np.random.rand(), random.random(), {"a", "b", "c"}),
            "unseeded": np.random.default_rng().random(),
            "state": [index, self.calls],
            "set": next(iter(set(NAMES))),
            "worker": torch.utils.data.get_worker_info().id,
        }


def test_each_flaw_is_named_with_its_cause():
    report = sf.audit(Flawed(40))
    causes = {finding.field: finding.cause for finding in report.findings}
    expected = {
        "sample['unseeded']": "an unseeded generator",
        "sample['state'][1]": "state kept between calls",
        "sample['set']": "the order of a set",
        "sample['worker']": "the worker's id",
    }
    assert not report.ok
    assert {
        field: cause[: len(expected.get(field, ""))] for field, cause in causes.items()
    } == expected
    assert "sample['set'] is not reproducible" in str(report)


def test_a_file_list_taken_from_a_set_is_found_in_the_building():
    def build():
        files = list(set(NAMES))
        return Made(8, lambda index: (files[index], random.random()))

    (finding,) = sf.audit(build).findings
    assert finding.field == "sample[0]"
    assert "the order of a set while building" in finding.cause


def test_a_setting_in_an_imported_module_is_a_finding_only_for_clean_processes(monkeypatch):
    monkeypatch.setattr(support, "SIDE", 384, raising=False)
    dataset = Made(4, lambda index: getattr(support, "SIDE", 224))
    (finding,) = sf.audit(dataset, multiprocessing_context="spawn").findings
    assert "set in an imported module" in finding.cause
    report = sf.audit(dataset)
    assert report.ok
    assert "would differ under multiprocessing_context='spawn'" in str(report)


def test_a_dataset_that_cannot_be_pickled_is_audited_in_forks():
    dataset = Flawed(40)
    dataset.lock = threading.Lock()
    report = sf.audit(dataset)
    assert (len(report.findings), dataset.calls) == (3, 0)
    assert "other hash seeds were not tried" in report.notes[0]
    assert "dataset.lock" in report.notes[0]
