"""`ams broker`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ams.errors import BrokerError
from ams.settings import DEFAULT_NAMESPACE
from ams_deploy.commands.options import NamespaceOption, RequiredBroker
from ams_deploy.streams import print_for_shell

app = typer.Typer(
    help="""Start or stop a private RabbitMQ, check a broker, or send a message.

    Example: ams broker start --dir ams-broker
    """,
    no_args_is_help=True,
    rich_markup_mode=None,
)

FolderOption = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The broker's folder.")]
DEFAULT_FOLDER = Path("ams-broker")
_SEND_SECONDS = 20


@app.command()
def start(
    folder: FolderOption = DEFAULT_FOLDER,
    host: Annotated[
        str | None, typer.Option(help="A name or address of this machine. Default: loopback.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: a free one.")] = None,
    tls: Annotated[bool | None, typer.Option(help="With a generated certificate.")] = None,
    config: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="More lines for rabbitmq.conf.")
    ] = None,
) -> None:
    """Start a broker in the background, and print the path of its credentials file.

    Started again in the same folder, it has the same address, password and queues.

    Example: export AMS_BROKER=$(ams broker start --tls)
    """
    from ams_deploy.broker.private import PrivateBroker
    from ams_deploy.broker.setup import BrokerOptions

    broker = PrivateBroker(folder, outlive=True)
    broker.start(BrokerOptions(host, port, tls, config))
    print_for_shell(str(broker.credentials))


@app.command()
def stop(folder: FolderOption = DEFAULT_FOLDER) -> None:
    """Stop a private broker. Its queues stay in the folder.

    Example: ams broker stop
    """
    from ams_deploy.broker.private import PrivateBroker

    broker = PrivateBroker(folder)
    running = broker.running
    broker.stop()
    print(f"stopped the broker in {folder}" if running else f"no broker was running in {folder}")


@app.command()
def check(broker: RequiredBroker) -> None:
    """Log in to a broker, or say in one line why that fails.

    Example: ams broker check --broker ams-broker/credentials.json
    """
    from ams.rabbit.address import Address
    from ams_deploy.broker import private

    address = Address.of(broker)
    private.check(address)
    print(f"the broker {address} is up and takes the login")


@app.command()
def send(
    message: Annotated[str, typer.Argument(help="A type, such as `terminate`, or a JSON object.")],
    broker: RequiredBroker,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
) -> None:
    """Broadcast a control message to the services of a namespace that are listening.

    Example: ams broker send --broker ams-broker/credentials.json terminate
    """
    from ams.rabbit.address import Address
    from ams.rabbit.publisher import Publisher
    from ams.rabbit.topology import CONTROL, Topology

    body = message if message.lstrip().startswith("{") else json.dumps({"type": message})
    with closing(Publisher(Address.of(broker), Topology(namespace), quiet=True)) as publisher:
        publisher.wait_until_ready(_SEND_SECONDS)
        publisher.put(CONTROL, body.encode(errors="replace"))
        if not publisher.flush(_SEND_SECONDS):
            raise publisher.problem or BrokerError("the broker did not confirm the message")
