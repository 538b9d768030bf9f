"""Results on an S3-compatible server: rclone, on loopback. `make test-cluster` runs it."""

import signal
import socket
import subprocess

import pytest

import fedsweep
from launches import Launch, wait_until, write_study
from support import assert_same_results, cli

pytestmark = pytest.mark.cluster


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The URI of a bucket, and the folder in which the server keeps it."""
    (stored := tmp_path / "server/bucket").mkdir(parents=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    keys = {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in (keys | {"ENDPOINT_URL": f"http://127.0.0.1:{address[1]}"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    command = ["rclone", "serve", "s3", stored.parent, "--addr", f"127.0.0.1:{address[1]}", "--auth-key", "dummy,dummy"]
    with subprocess.Popen([*command, "--config", "", "--quiet"]) as server:
        try:
            wait_until(lambda: socket.socket().connect_ex(address) == 0)
            yield (
                f"s3://bucket/study?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{address[1]}",
                stored / "study",
            )
        finally:
            server.kill()


def test_launch_resume_edit_and_analyse_on_s3(bucket, tmp_path):
    (uri, stored), sweep = bucket, write_study(tmp_path)
    undisturbed = fedsweep.launch(sweep, tmp_path / "undisturbed", in_process=True)
    with Launch(sweep, "--out", uri, HOLD="/") as launch:
        launch.wait_for_progress(stored)
        second = cli("launch", sweep, "--out", uri, "--in-process")
        assert second.returncode == 2 and "another launch is writing here" in second.stderr
        launch.process.send_signal(signal.SIGKILL)
        launch.finish()
    assert fedsweep.plan(sweep, uri).reason[0].startswith("resumes after round")
    assert len(fedsweep.launch(sweep, uri, set={"method": "afl"}, in_process=True).rounds) == 60
    results = fedsweep.launch(sweep, uri, in_process=True)
    assert_same_results(stored, undisturbed)
    assert results.model(results.trials.trial_id[0])[1].weight.shape == (128, 64)
    for metric in "final_accuracy", "stability":
        there, here = (cli("table", place, "--metric", metric) for place in (uri, undisturbed.location))
        assert there.returncode == 0 and there.stdout == here.stdout
    assert "3 done" in cli("status", uri).stdout
