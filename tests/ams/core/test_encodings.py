"""The core's JSON and checksums, against Python's own."""

import hashlib
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core_parts import ffi, lib, written

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))


def parsed(text):
    found = lib.json_parse(text, len(text))
    return ffi.gc(found, lib.json_free) if found else None


@given(st.binary(max_size=300), st.integers(0, 300))
def test_checksums(data, split):
    digest, head, tail = ffi.new("uint8_t[32]"), data[:split], data[split:]
    lib.sha256(data, len(data), digest)
    assert bytes(digest) == hashlib.sha256(data).digest()
    assert lib.update_crc32(lib.update_crc32(0, head, len(head)), tail, len(tail)) == zlib.crc32(
        data
    )


@pytest.mark.parametrize("size", [55, 56, 63, 64, 119, 120])
def test_sha_256_at_the_edges_of_its_padding(size):
    lib.sha256(bytes(size), size, digest := ffi.new("uint8_t[32]"))
    assert bytes(digest) == hashlib.sha256(bytes(size)).digest()


@given(TEXT, st.booleans())
def test_strings_go_both_ways(text, ascii_only):
    assert json.loads(written(lib.append_json_string, text.encode())) == text
    value = parsed(json.dumps(text, ensure_ascii=ascii_only).encode())
    assert ffi.string(value.string).decode() == text


@given(st.floats())
def test_numbers_go_both_ways(number):
    assert repr(json.loads(written(lib.append_number, number))) == repr(number)
    assert repr(parsed(json.dumps(number).encode()).number) == repr(number)


@pytest.mark.parametrize(
    "text", [b"", b"[1,]", b'{"a"}', b'"open', b'"\\u12"', b'"\\', b"1 2", b"[]\0", b"[" * 10**5]
)
def test_malformed_json_is_refused(text):
    assert parsed(text) is None and b"malformed" in ffi.string(lib.last_error())
