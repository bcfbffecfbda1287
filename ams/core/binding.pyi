# The C core, as Python sees it. The sources of this module are in csrc/python/.
# Paths go in as bytes. Times are in the nanoseconds of `time.perf_counter_ns`.

from collections.abc import Callable
from types import ModuleType
from typing import Any

from _typeshed import ReadableBuffer, WriteableBuffer

from ams.arrays import Array

INSTRUCTION_SETS: list[str]  # that this machine runs, the fastest first
STEPS: list[str]  # of a call with a model, in order
BET_SIZES: list[float]
ERROR_EDGES: list[float]
MIN_RATE: float
ACCEPT_NOTHING: float
LARGEST_ERROR: float
GRACE: int
ERROR_COLUMNS: int
TIMING_SUMS: int
MAX_TAGS: int
DRAWN: int
SPLIT_WORLD_VARIABLE: str

# The members of `Settings`, in order, with the mode as its number.
CoreSettings = tuple[bytes, bytes, bytes, bytes, bytes, bytes, float, float, int, int, int]

def settings_from_environment() -> CoreSettings: ...
def detect_rank() -> int: ...
def read_amount(variable: str, default: float, /) -> float: ...
def spool_folder(store: bytes, /) -> str: ...
def domain_name_problem(name: bytes, /) -> str | None: ...
def check_namespace(name: bytes, /) -> None: ...
def folder_name(domain: bytes, /) -> str: ...
def check_kernel(name: bytes, /) -> None: ...
def user_folder() -> str: ...
def make_private_folder(folder: bytes, /) -> None: ...
def relay_folder(broker: bytes, namespace: bytes, /) -> str: ...

# With a `world_size` of 0, it asks the MPI that the program is linked to.
def check_world(rank: int, ranks: int, world_size: int, /) -> None: ...

# Fills in the envelope at the start of a frame whose header and payload are in place.
def seal_frame(
    frame: WriteableBuffer,
    kind: int,
    producer: bytes,
    sequence: int,
    rank: int,
    header_bytes: int,
    /,
) -> None: ...

# Checks a frame, and returns what `seal_frame` was given.
def open_frame(frame: ReadableBuffer, limit: int, /) -> tuple[int, bytes, int, int, int]: ...
def write_frame(folder: bytes, frame: bytes, /) -> None: ...

# ams/executor/process.py has these five functions.
def set_hooks(
    log: Callable[[int, bytes], None],
    client_started: Callable[[int, int, int], None],
    find_python: Callable[[], tuple[bytes, bytes]],
    allocate: Callable[[int, str], Array],
    call_physics: Callable[[Any, list[Array], list[Array], list[Array]], None],
    /,
) -> None: ...
def deliver() -> None: ...
def allocators_changed() -> None: ...

# A loaded model. It is a `NativeBackend`, unless it is `external`: a user's torch model.
class Model:
    file: bytes
    @staticmethod
    def decode(file: bytes, kernel: str, /) -> Model: ...
    @staticmethod
    def external(identity: int, /) -> Model: ...
    def predict(
        self,
        inputs: list[Array],
        outputs: list[Array],
        threshold: float,
        verdicts: Array,
        scores: Array,
        smooth: bool = False,
        /,
    ) -> int: ...
    def remember(self, inputs: Array, outputs: Array, /) -> None: ...

# A model as one executor uses it.
class ActiveModel:
    model: Model
    serial: int  # no other load in the process has it
    version: int
    sequence: int  # of its publication
    withdrawn: bool
    external: bool
    # The count of rows that have corrected the model so far, and as float64 the inputs and the
    # outputs of those after the first `known`. None if there are none.
    def exact_rows(self, known: int, /) -> tuple[int, bytes, bytes] | None: ...

class Executor:
    in_debt: bool  # calls are to go straight to the physics
    closed: bool
    gate_changes: int  # how often a hold has had to change
    has_shipped_model: bool  # from AMS_MODELS
    def __new__(
        cls,
        domain: str,
        settings: CoreSettings,
        tolerance_json: str | None,
        threshold: float,  # or NaN
        given: Model | None,
        given_name: str | None,
        store_data: bool,
        smooth: bool,
        may_skip: bool,
        native: bool,  # whether `execute` may make calls
        /,
    ) -> Executor: ...
    def bind(self, schema_json: str, /) -> None: ...
    # Makes a call of plain float arrays with the bound fields, or else returns False.
    def execute(
        self, physics: Any, ins: object, inouts: object, outs: object, began: int = ..., /
    ) -> bool: ...
    # While `in_debt`. It returns NotImplemented if no positional argument is an array of rows.
    def call_directly(self, function: Any, args: Any, kwargs: Any, /) -> Any: ...
    def count_direct_call(self, rows: int, nanoseconds: int, skipped: bool, /) -> None: ...
    def counters(self) -> str: ...  # as JSON
    def stored_schema(self) -> str | None: ...
    def drop_given_model(self) -> None: ...
    def release_buffers(self) -> None: ...
    def hold(self, smooth: bool, /) -> None: ...
    def release_hold(self) -> bool: ...  # whether this thread had one
    def close(self) -> None: ...

# A call whose array operations are the functions of a Python module.
class Call:
    rows: int
    serving: ActiveModel | None
    collecting: bool
    smooth: bool
    threshold: float
    misses: int
    excluded: int
    rate: float
    audits: int
    violations: int
    failed: bool
    predict_ns: int
    physics_ns: int
    def begin(
        self,
        executor: Executor,
        operations: ModuleType,
        rows: int,
        began: int,
        precomputed: bool,
        on_device: bool,
        corrects: bool,
        balanced: bool,
        /,
    ) -> None: ...
    def step(self, name: str, /) -> None: ...
    # The matrices are float64, and a side that is `single` is stored as float32.
    def store(
        self, inputs: Array, outputs: Array, provenance: bytes, single_in: bool, single_out: bool, /
    ) -> None: ...
    def end(self, failed: bool, /) -> None: ...

class Monitors:
    def __new__(cls, settings: CoreSettings, /) -> Monitors: ...
    def add(self, is_timer: bool, tag: bytes, amount: float, /) -> None: ...

class Spool:
    def __new__(cls, root: bytes, /) -> Spool: ...
    def put(self, frame: bytes, /) -> None: ...
    def take(self) -> tuple[bytes, bytes] | None: ...  # the path and the frame
    def give_back(self, path: bytes, size: int, /) -> None: ...
    def waiting(self) -> tuple[int, int]: ...  # frames and bytes
    def adopt(self) -> None: ...
    def heartbeat(self) -> None: ...
    def close(self) -> None: ...

# Detects that audits violate more often than calibration aims at.
class Cusum:
    def __new__(cls, risk: float, /) -> Cusum: ...
    def update(self, audits: int, violations: int, /) -> bool: ...  # whether they raise the alarm
