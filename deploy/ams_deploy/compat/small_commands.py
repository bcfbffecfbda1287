"""`AMSBroker` and `AMSTrain`."""

import os
from dataclasses import replace
from pathlib import Path

from ams.errors import InputError
from ams_deploy.compat.flags import LlnlParser, entry_point
from ams_deploy.compat.native import run_native


@entry_point
def broker(words: list[str]) -> None:
    parser = LlnlParser(
        "AMSBroker -c creds.json -q requests -s hello",
        prog="AMSBroker",
        description="Send one message to a queue.",
    )
    parser.add_argument("-c", "--config", required=True, help="a credentials file")
    parser.add_argument("-t", "--certificate", help="connect with TLS, and trust this PEM file")
    parser.add_argument("-s", "--send", required=True, metavar="TEXT")
    parser.add_argument("-q", "--queue", required=True, help="it is made if need be")
    options = parser.parse_args(words)
    from ams.rabbit.address import Address
    from ams.rabbit.compat.control import Destination, send

    if not options.queue:
        raise InputError("--queue must not be empty")
    address = Address.of(options.config)
    if options.certificate:
        trusted = Path(options.certificate).absolute()
        address = replace(address, tls=True, certificate=trusted, check_host=False)
    send(address, Destination(options.queue), os.fsencode(options.send))


@entry_point
def train(words: list[str]) -> None:
    run_native("AMSTrain", "train", words)
