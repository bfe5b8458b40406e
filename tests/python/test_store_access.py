"""Credentials, signatures and certificates work as AWS's own do, and no secret is ever shown."""

import json
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest

import seedfeed as sf
from proxy import headers_of, proxy_for
from s3_server import KEY_ID, KEYS, PRIVATE, PUBLIC, SECOND_KEY_ID, client_for
from stored_sources import NAMES, loader_of, shards, stream, stream_of, tokens
from support import AUGMENT, cli, command_of, daemon, descendants, run

ODD_KEYS = ["a b", "a=b+c", "é/種🌱", "100%25 &?#", "~!*'(),;:@$", "a//b", "a/../b"]


@pytest.fixture
def profile(proxy, tmp_path, monkeypatch):
    """Writes AWS's two files, which then hold all the settings."""

    def write(config, credentials=""):
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL", "REGION"):
            monkeypatch.delenv(f"AWS_{name}", raising=False)
        monkeypatch.setenv("AWS_PROFILE", "work")
        head = "[default]\nendpoint_url = http://127.0.0.1:1\n"
        head += f"[profile work]\nendpoint_url={proxy.url}\n"
        for variable, text in (("CONFIG", head + config), ("SHARED_CREDENTIALS", credentials)):
            (tmp_path / variable).write_bytes(text.encode())
            monkeypatch.setenv(f"AWS_{variable}_FILE", str(tmp_path / variable))

    return write


def signers_in(seen):
    return [
        re.search("Credential=(.*?)/", headers_of(it)["authorization"])[1] for it in seen["log"]
    ]


def test_odd_keys_are_listed_and_read_from_a_server_that_checks_signatures(s3, roots):
    data = (roots.disk / "tokens0.bin").read_bytes()
    for key in ODD_KEYS[:5]:
        s3.put(PRIVATE, f"odd/{key}.bin", data)
        assert len(sf.Tokens(f"s3://{PRIVATE}/odd/{key}.bin", 1000, "uint16")) == 30
    assert len(sf.Tokens(f"s3://{PRIVATE}/odd/**", 1000, "uint16")) == 30 * 5


@pytest.mark.parametrize("key", ODD_KEYS)
def test_a_signature_with_a_session_token_is_the_one_that_botocore_makes(proxy, monkeypatch, key):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    monkeypatch.setenv("AWS_SESSION_TOKEN", token := "t+/=" * 300)
    monkeypatch.setenv("AWS_REGION", "ap-south-2")
    proxy.set(faults=["403"])
    for make in (sf.ImageList, sf.ImageFolder):
        with pytest.raises(sf.Error, match="denied"):
            make(f"s3://{PRIVATE}/{key}")
    targets = {lines[0].split()[1]: headers_of(lines) for lines in proxy.seen()["log"]}
    assert f"/{PRIVATE}/{quote(key)}" in targets and any("list-type=2" in it for it in targets)
    for target, headers in targets.items():
        names, signature = re.search(
            "SignedHeaders=(.*), *Signature=(.*)", headers["authorization"]
        ).groups()
        assert {"host", "x-amz-date", "x-amz-content-sha256", "x-amz-security-token"} <= {
            *names.split(";")
        }
        request = AWSRequest(
            "GET", proxy.url + target, {it: headers[it] for it in names.split(";")}
        )
        request.context["timestamp"] = headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials(KEY_ID, KEYS[KEY_ID], token), "s3", "ap-south-2")
        assert signature == signer.signature(
            signer.string_to_sign(request, signer.canonical_request(request)), request
        )


def test_a_profile_gives_the_keys_the_region_and_the_endpoint(roots, proxy, profile):
    keys = f"aws_access_key_id = {SECOND_KEY_ID}\r\naws_secret_access_key={KEYS[SECOND_KEY_ID]}\r\n"
    profile(
        "s3 =\n  region = nested\n# region = none\nregion = eu-west-3\n", f"\ufeff[work]\r\n{keys}"
    )
    assert stream_of(tokens(roots.s3)) == stream_of(tokens(roots.disk))
    seen = proxy.seen()
    assert {*signers_in(seen)} == {SECOND_KEY_ID}
    assert "/eu-west-3/s3/" in headers_of(seen["log"][0])["authorization"]


def process_printing(path):
    return f"credential_process = echo hush-stderr >&2; cat '{path}'\n"


def write_credentials(path, key_id, **more):
    path.write_text(
        json.dumps({"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": KEYS[key_id], **more})
    )


@pytest.mark.parametrize("noticed_by", ["the store", "the clock"])
def test_credential_process_renews_credentials_that_expire(
    roots, proxy, profile, tmp_path, noticed_by
):
    profile(process_printing(given := tmp_path / "given.json"))
    year = 2999 if noticed_by == "the store" else 2001
    write_credentials(given, KEY_ID, Expiration=f"{year}-01-01T00:00:00+00:00")
    source = sf.Tokens(f"{roots.s3}/tokens0.bin", 5, "uint16")
    with loader_of(source, 100, num_workers=1, prefetch_factor=1) as loader:
        batches = iter(loader)
        first = next(batches)
        write_credentials(given, SECOND_KEY_ID, Expiration="2999-01-01T00:00:00Z")
        proxy.set(delay=0.02, **{"faults": ["expired"], "only": KEY_ID} if year == 2999 else {})
        assert len(first.tokens) + sum(len(it.tokens) for it in batches) == len(source)
    signers = signers_in(proxy.seen())
    assert (signers[0], signers[-1]) == (KEY_ID, SECOND_KEY_ID)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            "role_arn = arn:aws:iam::1:role/r",
            "has role_arn, .*`credential_process = aws configure export",
        ),
        (
            "credential_process = echo hush; echo hush >&2; exit 3",
            "credential_process exited with status 3",
        ),
        ("credential_process = echo hush", "must print JSON with an AccessKeyId"),
    ],
)
def test_credentials_that_cannot_be_had_are_named(roots, profile, capfd, config, message):
    profile(config)
    with pytest.raises(sf.Error, match=message) as raised:
        tokens(roots.s3)
    assert "hush" not in str(raised.value) + capfd.readouterr().err


def test_certificates_are_verified(s3, roots, tmp_path, monkeypatch):
    def certified(name, address):
        pem = tmp_path / name
        options = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=test",
        ]
        options += ["-addext", f"subjectAltName=IP:{address}", "-keyout", pem, "-out", pem]
        # A slow trial preloads another libcurl and its OpenSSL, which this program cannot use.
        run(["env", "-u", "LD_PRELOAD", "openssl", "req", "-x509", *options])
        return pem

    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    expected, refusal = stream_of(tokens(roots.disk)), "the server's certificate cannot be verified"
    with proxy_for(s3.port, right := certified("right.pem", "127.0.0.1")) as secure:
        monkeypatch.setenv("AWS_ENDPOINT_URL", secure.url)
        for root, variable in (
            (f"{secure.url}/{PUBLIC}/data", "SSL_CERT_FILE"),
            (roots.s3, "AWS_CA_BUNDLE"),
        ):
            with pytest.raises(sf.Error, match=refusal):
                tokens(root)
            with monkeypatch.context() as inner:
                inner.setenv(variable, str(right))
                assert stream_of(tokens(root)) == expected
        monkeypatch.setenv("SSL_CERT_FILE", str(right))
        secure.set(faults=["redirect"], to=s3.url)
        with pytest.raises(sf.Error, match="redirects to a less safe protocol"):
            tokens(f"{secure.url}/{PUBLIC}/data")
    with proxy_for(s3.port, other := certified("other.pem", "127.0.0.2")) as misnamed:
        monkeypatch.setenv("SSL_CERT_FILE", str(other))
        with pytest.raises(sf.Error, match=refusal):
            tokens(f"{misnamed.url}/{PUBLIC}/data")


def signed(proxy, key, seconds=900):
    where = {"Bucket": PRIVATE, "Key": f"data/{key}"}
    return client_for(proxy.url).generate_presigned_url("get_object", where, seconds)


SIGNED = {
    "shards": lambda url: sf.TarShards(
        [url(f"shards/dt=1 +é {it}.tar") for it in range(3)], AUGMENT
    ),
    "images": lambda url: sf.Images([url(f"photos/{it}") for it in NAMES[:9]], AUGMENT),
    "pair": lambda url: sf.Packed(sf.Documents([url("web0.idx"), url("web0.bin")]), 64),
    "array": lambda url: sf.Arrays(image=url("images.npy")),
    "prepared": lambda url: sf.Documents(url("chat.parquet")),
}


@pytest.mark.parametrize("name", SIGNED)
def test_signed_urls_give_the_stream_and_a_state_outlives_their_signatures(roots, proxy, name):
    with loader_of(SIGNED[name](lambda key: signed(proxy, key))) as first:
        state, rows = first.state_dict(), stream(first)
    assert rows == stream_of(SIGNED[name](lambda key: f"{roots.disk}/{key}"))
    with loader_of(SIGNED[name](lambda key: signed(proxy, key, 901))) as second:
        second.load_state_dict(state)
        assert stream(second) == rows


def command_lines():
    return [command_of(pid).decode() for pid in descendants("self")]


@pytest.mark.parametrize("name", [*SIGNED, "password", "query on root", "keys"])
def test_no_output_has_a_secret(
    roots, proxy, socket, monkeypatch, tmp_path, capfd, recwarn, cache_dir, name
):
    monkeypatch.setenv("SEEDFEED_MAX_OUTAGE_SECONDS", "2")
    make = {
        **{it: lambda it=it: SIGNED[it](lambda key: signed(proxy, key)) for it in SIGNED},
        "password": lambda: shards(roots.http.replace("//", "//user:hush@")),
        "query on root": lambda: sf.Images(NAMES, AUGMENT, f"{roots.http}/photos?sig=hush"),
        "keys": lambda: shards(roots.s3),
    }[name]
    proxy.set(unsent=["authorization"] * (name == "password"))
    source, shown = make(), []

    def show_error(action):
        with pytest.raises(sf.Error) as raised:
            action()
        shown.append(str(raised.value))

    with suppress(sf.Error):
        source.save_index(tmp_path / "index")
        assert name in ("query on root", "keys", "prepared")
    job = tmp_path / "job.json"
    job.write_text(json.dumps({"source": source._current_spec(True), "batch_size": 4}))
    shown += [cli("explain", job), cli("run", job, "--state", tmp_path / "state")]
    assert [it.returncode for it in shown] == [0, 0]
    with daemon(socket) as served, loader_of(source, socket=socket) as loader:
        shown += [repr(source), loader.job_json(), loader.state_dict()]
        for fault in ["403", "expired"] * (name != "prepared"):
            proxy.set(faults=[fault])
            show_error(lambda: next(iter(loader)))
            shown += [loader.stats(), cli("status", "--socket", socket), command_lines()]
        proxy.set(faults=["403"])
        show_error(make)
        shown += [cli(it, job) for it in ("run", "check", "explain")]
        served.terminate()
        shown += [served.stderr.read(), capfd.readouterr(), [str(it.message) for it in recwarn]]
    files = [*tmp_path.glob("[is]*"), *filter(Path.is_file, cache_dir.rglob("*"))]
    shown += [it.read_bytes() for it in files]
    assert "127.0.0.1" in str(shown) and len(files) > 0
    assert not re.findall(r"(?i).{0,80}(?:hush|signature=).{0,20}", str(shown))
    assert name in ("keys", "prepared") or "the job leaves out the queries" in str(shown)


@pytest.mark.parametrize("end", ['" "', '",,', "\n", '"]}, "batch_size": 4'])
@pytest.mark.parametrize("slashes", ["//", r"\/\/"])
def test_the_error_for_a_malformed_job_quotes_no_secret(tmp_path, end, slashes):
    url = f"http:{slashes}127.0.0.1:1/a.tar?sig={'hush' * 20}"
    job = tmp_path / "job.json"
    job.write_text(f'{{"source":\n{{"tar_shards": {{"paths": ["{url}{end}hush"]}}}}}}')
    refusal = cli("run", job)
    assert re.search("invalid job.*line [12]|takes no connection", refusal.stderr)
    assert "hush" not in refusal.stderr


def test_a_job_that_is_too_large_is_also_told_of_its_secrets(roots, monkeypatch):
    with loader_of(sf.Images(NAMES, AUGMENT, f"{roots.http}/photos?sig=hush")) as loader:
        monkeypatch.setenv("SEEDFEED_MAX_JOB_BYTES", "100")
        with pytest.warns(UserWarning) as caught:
            loader.job_json()
    assert re.search("will not read this job.*leaves out", str([it.message for it in caught]))
