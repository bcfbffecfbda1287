from ams.arrays import Array

def supports(instruction_set: str, /) -> bool: ...

class Kernel:
    # `layers` holds (weight, bias, activation, parameter): `n_body` of the network, then those
    # of the critic and the whitening if there is a gate, or those of an ensemble's second member.
    # `refinement` is for a model with an ensemble or constraints: a float64 table of each output's
    # rtol, atol and two bounds; the laws; the second member's number of layers; the number of
    # neighbours; and their radius.
    def __init__(
        self,
        instruction_set: str,
        inputs: bytes,
        outputs: bytes,
        layers: list[tuple[bytes, bytes, int, float]],
        n_body: int,
        limit: float,
        gain: float,
        refinement: tuple[bytes, bytes, int, int, float] | None,
        /,
    ) -> None: ...
    def predict(
        self,
        inputs: list[Array],
        outputs: list[Array],
        threshold: float,
        verdicts: Array,
        scores: Array,
        /,
    ) -> int: ...
    def remember(self, inputs: Array, outputs: Array, /) -> None: ...

SPARE_ROWS: int

Shapes = tuple[tuple[tuple[int, ...], ...], ...]  # of a row of each field of ins, inouts and outs

# None unless they are plain float32 or float64 arrays of those shapes, with equally many rows.
def fuse(shapes: Shapes, ins: object, inouts: object, outs: object, /) -> FusedCall | None: ...

class FusedCall:
    rows: int
    tally: tuple[int, ...]  # of the batch, by verdict
    # `room` is two buffers: 13 bytes a row, and 8 for each answer with `SPARE_ROWS` more rows.
    # It returns the misses.
    def predict(self, kernel: Kernel, threshold: float, room: tuple[Array, ...], /) -> int: ...
    # Refuses the accepted rows in `ExclusionZones.boxes`, and returns how many.
    def exclude(self, boxes: Array, /) -> int: ...
    # These two make a batch and return its size: the misses with the drawn rows, or the others.
    def choose(self, misses: int, rate: float, seed: int, /) -> int: ...
    def choose_rest(self) -> int: ...
    # The batch's rows of all fields, in one buffer each.
    def pack(self, buffers: tuple[Array, ...], /) -> list[Array]: ...
    def matrix(self, of_outputs: bool, /) -> Array: ...
    # `bounds` is float64: every rtol, then every atol. It returns the number of violations, and
    # a row for each audit with its inputs, its predictions and the physics' outputs.
    def judge(self, bounds: bytes, /) -> tuple[int, Array]: ...
    # The batch as `Comparison.rows` describes it.
    def compare(self, bounds: bytes, /) -> Array: ...
    # `whole` says that every row of the call is stored.
    def provenance(self, call: int, model: int, rate: float, whole: bool, /) -> bytearray: ...
    # From the batch to the answers, and from the answers to the caller's arrays.
    def scatter(self) -> None: ...
    def write_back(self) -> None: ...
