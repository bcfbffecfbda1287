from ams.arrays import Array

# The C form of `ams_train.steps.advance`. Every array but `order` is float32.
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
    beta1: float,
    beta2: float,
    knee: float,
    quantile: float,
    /,
) -> None: ...
