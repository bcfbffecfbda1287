import json
from pathlib import Path

import pytest

import ams
from ams.rabbit.address import Address
from ams.rabbit.client import backoff_seconds

URL = "amqps://me:s3%2Fcret@rabbit.example:1234/a%2Fb"


def test_a_url():
    address = Address.of(f"{URL}?heartbeat=5&verify=verify_none")
    assert address == Address("rabbit.example", 1234, "me", "s3/cret", "a/b", True, None, False, 5)
    assert address.secret_url() == URL and "cret" not in f"{address} {address!r}"
    assert Address.of("amqp://[::1]") == Address("::1", 5672, "guest", "guest", "/")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_credentials_file_as_people_save_it(tmp_path, encoding):
    Path("etc").mkdir()
    text = json.dumps({"url": URL, "certificate": "ca.pem"}, indent=2)
    Path("etc/login").write_text(f"\n{text}\n", encoding, newline="\r\n")
    assert Address.of("etc/login").certificate == tmp_path / "etc" / "ca.pem"
    Path("etc/login").write_text(f"{URL}\n", encoding, newline="\r\n")
    assert Address.of("etc/login") == Address.of(URL)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("http://me:s3cret@host", "must look like amqp"),
        ("amqp://me:s3cret/x@host", "percent-encoded"),
        ("amqp://me:123?s3cret@host", "percent-encoded"),
        ("amqp://me:s3cret@host:port", "must look like amqp"),
        ("me:s3cret@host", "neither a URL"),
        ("amqp://me:s3cret@host?hearbeat=1", "takes cacertfile, heartbeat, verify"),
        ("amqp://me:s3cret@host?cacertfile=ca.pem", "must begin with amqps"),
        ("missing.json", "'missing.json' is neither a URL"),
        ("broken.json", "broken.json: line 1 is not JSON"),
        ("other.json", 'with the key "url"'),
    ],
)
def test_a_refusal_never_shows_the_password(text, problem):
    Path("broken.json").write_text('{"url": "amqp://me:s3cret@host"')
    Path("other.json").write_text('{"password": "s3cret"}')
    with pytest.raises(ams.AMSError, match=problem) as caught:
        Address.of(text)
    assert "s3cret" not in str(caught.value)


def test_the_back_off_grows_to_five_seconds_and_is_spread():
    waits = [backoff_seconds(failures, 1.0) for failures in range(2000)]
    assert waits == sorted(waits) and waits[0] <= 0.1 and waits[-1] == 5
    assert backoff_seconds(99, 0.0) == 2.5
