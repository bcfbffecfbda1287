from ams.arrays import Array

def supports(instruction_set: str, /) -> bool: ...

class Kernel:
    # `layers` holds (weight, bias, activation, parameter): `n_body` of the network, then those
    # of the critic and the whitening, if there is a gate.
    def __init__(
        self,
        instruction_set: str,
        inputs: bytes,
        outputs: bytes,
        layers: list[tuple[bytes, bytes, int, float]],
        n_body: int,
        limit: float,
        gain: float,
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
