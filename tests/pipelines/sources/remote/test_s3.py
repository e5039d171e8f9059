"""Shards and Parquet on a real S3 server, and a whole run on them."""

import json
import threading
import uuid

import pytest

from fastaug.cli.main import main
from fastaug.pipelines import open_source, splits
from tests.pipelines.sources.remote.data import assert_holds, cached, parquet, shard


class Faulty:
    """Stands before the server's application, and spoils the next downloads."""

    def __init__(self, application):
        self.application, self.faults, self.ranges = application, [], []

    def __call__(self, environ, start):
        is_download = environ["REQUEST_METHOD"] == "GET" and environ["PATH_INFO"].endswith(".tar")
        fault = self.faults.pop(0) if is_download and self.faults else None
        self.ranges += [environ.get("HTTP_RANGE")] * is_download
        replies = []
        body = b"".join(self.application(environ, lambda *reply: replies.extend(reply)))
        status, headers = replies[0], dict(replies[1])
        body = body[: len(body) // 2] if fault else body
        start(
            status, list((headers | ({"Content-Length": str(len(body))} if fault == "short" else {})).items())
        )
        return [body]


@pytest.fixture
def s3(cache, extra, monkeypatch, tmp_path):
    s3fs, moto = extra("s3fs"), extra("moto.server")
    application = Faulty(moto.create_backend_app("s3"))
    server = extra("werkzeug.serving").make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
        "AWS_ACCESS_KEY_ID": "fake",
        "AWS_SECRET_ACCESS_KEY": "fake",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "AWS_MAX_ATTEMPTS": "1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    s3fs.S3FileSystem.clear_instance_cache()
    application.client = s3fs.S3FileSystem(
        endpoint_url=variables["AWS_ENDPOINT_URL"], key="fake", secret="fake"
    )
    application.url = f"s3://{uuid.uuid4().hex}"
    application.client.mkdir(application.url)
    application.put = lambda name, write, indices: application.client.pipe(
        f"{application.url}/{name}", write(tmp_path / "file", indices).read_bytes()
    )
    application.stop = lambda: (server.shutdown(), server.server_close())
    yield application
    application.stop()
    s3fs.S3FileSystem.clear_instance_cache()


def test_folders_patterns_faults_changes_and_a_lost_server(s3, cache, caplog):
    for name, indices in (("train-0", [0, 1]), ("train-1", [2, 3]), ("val-0", [4])):
        s3.put(f"my set/{name}.tar", shard, indices)
    s3.faults = ["drop", "short"] * 3
    folder = f"{s3.url}/my set"
    for source in (s3.url, folder, f"{folder}/train-{{0..1}}.tar", f"{folder}/train-?.tar", f"{s3.url}/*/t*"):
        assert_holds(source, range(4))
    assert not s3.faults and any(not each.startswith("bytes=0-") for each in s3.ranges)
    assert cached(cache) == ["train-0.tar", "train-1.tar"]
    assert_holds(folder, [4], split="val")
    for missing in (f"{folder}/train-{{0..2}}.tar", f"{s3.url}/nothing", f"{s3.url}-not"):
        with pytest.raises(FileNotFoundError):
            open_source(missing)
    s3.put("my set/train-1.tar", shard, [6, 7])
    assert_holds(folder, [0, 1, 6, 7])
    s3.stop()
    type(s3.client).clear_instance_cache()  # and with it the connections that are still open
    assert_holds(folder, [0, 1, 6, 7])
    assert "out of reach" in caplog.text


def test_parquet_and_a_signed_url(s3, extra):
    extra("pyarrow")
    s3.put("set.parquet/train-00000-of-00001.parquet", parquet, range(4))
    s3.put("set.parquet/test-00000-of-00001.parquet", parquet, [4, 5])
    s3.put("a+b.tar", shard, [6])
    assert splits(f"{s3.url}/set.parquet") == ("train", "test")
    assert_holds(f"{s3.url}/set.parquet", range(4))
    assert_holds(f"{s3.url}/set.parquet", [4, 5], split="test")
    assert_holds(s3.client.url(f"{s3.url}/a+b.tar"), [6])


def test_a_whole_run(s3, tmp_path):
    s3.put("train-0.tar", shard, range(8))
    s3.put("val-0.tar", shard, range(4))
    options = "--method standard --model wrn-10-1 --epochs 1 --batch-size 4 --size 16 --device cpu"
    assert not main(["train", "--data", s3.url, "--out", str(tmp_path / "run"), *options.split()])
    assert s3.url in json.dumps(json.loads((tmp_path / "run/config.json").read_text()))
    assert len(s3.ranges) == 2
