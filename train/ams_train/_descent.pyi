from ams.arrays import Array

# As `ams_train.steps.advance`. The buffers are the arena's; all but `order` are float32.
def advance(
    instruction_set: str,
    widths: list[int],
    weights: Array,
    first: Array,
    second: Array,
    gradients: Array,
    rotated: Array,
    factors: Array,
    bases: Array,
    worst: Array,
    table: Array,
    order: Array,
    rates: Array,
    first_step: int,
    momentum: float,
    memory: float,
    knee: float,
    quantile: float,
    /,
) -> None: ...
