import os
import signal

import pytest

import seedfeed as sf
from support import AUGMENT, noise, save

# The frameworks under test stay on this machine.
os.environ.update(
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    NO_ALBUMENTATIONS_UPDATE="1",
)
os.environ.pop("SEEDFEED_SOCKET", None)
# A shell starts background jobs with Ctrl-C ignored, and the trainers here would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("SEEDFEED_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    root = tmp_path / "photos"
    for i in range(23):
        path = root / f"class{i % 3}" / f"{i:02}.{'png' if i % 4 == 0 else 'jpg'}"
        save(noise(30 + i, 60 - i, i), path)
    return root


@pytest.fixture
def source(photos):
    return sf.ImageFolder(photos, AUGMENT)


@pytest.fixture
def socket(tmp_path_factory):
    return tmp_path_factory.mktemp("s") / "socket"
