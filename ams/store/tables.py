"""The catalog's tables, as SQLAlchemy definitions."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

FORMAT_VERSION = 1

metadata = MetaData()


def _domain() -> Column[str]:
    return Column("domain", ForeignKey("domains.name"), primary_key=True)


about = Table("about", metadata, Column("format", Integer, primary_key=True, autoincrement=False))

domains = Table(
    "domains",
    metadata,
    Column("name", String(255), primary_key=True),
    Column("schema", JSON, nullable=False),
    Column("tolerance", JSON),
    Column("run", String(64), nullable=False),  # the run that stated the tolerance
)

entries = Table(
    "entries",
    metadata,
    _domain(),
    Column("type", String(16), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("path", Text, nullable=False, unique=True),  # relative to the store
    Column("rows", BigInteger, nullable=False),
    Column("misses", BigInteger, nullable=False),  # rows that are not audits
    Column("metadata", JSON, nullable=False),
    Column("created", Double, nullable=False),
)

# The highest version ever given out, so that none is used twice.
versions = Table(
    "versions",
    metadata,
    _domain(),
    Column("type", String(16), primary_key=True),
    Column("last", Integer, nullable=False),
)

# Frame ids stay after their shard is deleted, so that a redelivered frame is always recognised. A
# row stands for a producer's sequence numbers from `low` to `high`.
frames = Table(
    "frames",
    metadata,
    Column("producer", String(32), primary_key=True),
    Column("high", BigInteger, primary_key=True),
    Column("low", BigInteger, nullable=False),
)

MONITORS = ""  # the `domain` under which the users' own timers and counters are kept
ALL_RUNS = ""  # the `run` under which the totals over all runs are kept

# The last report of each process. `began` and `heard` are by its clock, `received` by a stager's.
reports = Table(
    "reports",
    metadata,
    Column("domain", String(255), primary_key=True),
    Column("producer", String(32), primary_key=True),
    Column("sequence", BigInteger, nullable=False),
    Column("run", String(64), nullable=False, index=True),
    Column("rank", BigInteger, nullable=False),
    Column("host", String(64), nullable=False),
    Column("began", Double, nullable=False),
    Column("heard", Double, nullable=False),
    Column("received", Double, nullable=False),
    Column("seconds", Double, nullable=False),  # in the domain's calls
    Column("counts", JSON, nullable=False),
)

# The sums of the reports, over each run and over all.
totals = Table(
    "totals",
    metadata,
    Column("domain", String(255), primary_key=True),
    Column("run", String(64), primary_key=True, index=True),
    Column("counts", JSON, nullable=False),
    Column("timeline", JSON, nullable=False),
    Column("steps", LargeBinary, nullable=False),  # of the timeline
    Column("processes", BigInteger, nullable=False),
    Column("forgotten", Double, nullable=False),  # the last `heard` of a report that was deleted
)

runs = Table(
    "runs",
    metadata,
    Column("id", String(64), primary_key=True),
    Column("began", Double, nullable=False),
    Column("heard", Double, nullable=False),
    Column("received", Double, nullable=False),
    Column("facts", JSON, nullable=False),
)

services = Table(
    "services",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("role", String(16), nullable=False),
    Column("host", String(64), nullable=False),
    Column("began", Double, nullable=False),
    Column("heard", Double, nullable=False),
    Column("stopped", Boolean, nullable=False),
    Column("waiting", BigInteger),
    Column("meter", JSON, nullable=False),
)

# The rounds of training that have ended.
rounds = Table(
    "rounds",
    metadata,
    _domain(),
    Column("number", Integer, primary_key=True),
    Column("facts", JSON, nullable=False),
)

# The last training of each domain: what the orchestrator needs to go on after a restart.
trainings = Table("trainings", metadata, _domain(), Column("state", JSON, nullable=False))

# Named JSON values: the orchestrator's lease, tolerances and jobs; the models in use and the pinned
# ones; the order of the runs; and the shards that training has skipped.
notes = Table(
    "notes", metadata, Column("name", String(32), primary_key=True), Column("content", JSON)
)
