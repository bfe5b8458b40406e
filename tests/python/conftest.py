import os
import signal
from types import SimpleNamespace

import pytest

import seedfeed as sf
from proxy import proxy_for
from s3_server import PRIVATE, PUBLIC, WEED, S3Server, environment_for
from support import AUGMENT, noise, save

# The frameworks under test stay on this machine.
os.environ.update(
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    NO_ALBUMENTATIONS_UPDATE="1",
)
os.environ.pop("SEEDFEED_SOCKET", None)
# No test may reach the user's own account. Nothing listens on port 1.
for name in [it for it in os.environ if it.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:1", AWS_EC2_METADATA_DISABLED="true")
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


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    """A folder with a dataset of each kind. No test may change it."""
    from stored_sources import write_all

    write_all(root := tmp_path_factory.mktemp("datasets"))
    return root


@pytest.fixture(scope="session")
def s3(tmp_path_factory, datasets):
    """An S3 server, which has those datasets in both of its buckets."""
    if not WEED.exists():
        pytest.skip("SeaweedFS is not installed; `./run test` installs it")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    try:
        for bucket in (PRIVATE, PUBLIC):
            server.upload(datasets, bucket, "data")
        yield server
    finally:
        server.kill()


@pytest.fixture
def proxy(s3, monkeypatch):
    """A proxy in front of that server, to which this process's settings lead."""
    with proxy_for(s3.port) as running:
        for name, value in environment_for(running.url).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def roots(datasets, proxy):
    """The three places of the datasets."""
    return SimpleNamespace(
        disk=datasets, s3=f"s3://{PRIVATE}/data", http=f"{proxy.url}/{PUBLIC}/data"
    )


@pytest.fixture(scope="session")
def streamed(tmp_path_factory):
    """A folder of Parquet files and tar shards. Each kind has the items 0 to 399."""
    from streams import write_parquet, write_shards

    write_parquet(root := tmp_path_factory.mktemp("streamed"))
    write_shards(root)
    return root
