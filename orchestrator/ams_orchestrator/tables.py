"""The pydantic models of the tables in which users describe a job or a domain's training."""

import datetime
import difflib
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from ams.data.names import check_name
from ams.data.tolerance import DEFAULT_RISK, Tolerance
from ams_orchestrator.schedulers.interface import JobSpec, Resources

PLACEHOLDERS = ("store", "domain", "input", "output")

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def did_you_mean(word: str, valid: list[str]) -> str:
    """A hint for an error message: the nearest of the `valid` words, or else all of them."""
    close = sorted((each for each in valid if each.startswith(word)), key=len)
    close = close or difflib.get_close_matches(word.lower(), valid, 1, 0.5)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(valid) or 'none'}"


def _seconds(value: Any) -> Any:
    if not isinstance(value, str | datetime.time):
        return value
    text = str(value).strip()
    if clock := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text):
        return sum(int(n or 0) * s for n, s in zip(clock.groups(), _UNITS.values(), strict=True))
    if not re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)? ?[dhms] ?)+", text):
        raise ValueError(f'{text!r} is not a time such as 90, "20m", "1.5h" or "01:30:00"')
    return sum(float(n) * _UNITS.get(u, 1) for n, u in re.findall(r"([\d.]+) ?([dhms]?)", text))


def _split_command(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("text must not hold a NUL character")
    return value


def _relative_to_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", _text(str(path.expanduser()))).resolve()


Text = Annotated[str, AfterValidator(_text)]
Count = Annotated[int, Field(ge=1, le=1 << 24)]
Seconds = Annotated[float, Field(gt=0, le=1e8), BeforeValidator(_seconds, float | str)]
Command = Annotated[
    list[Text], Field(min_length=1), BeforeValidator(_split_command, list[str] | str)
]
# Relative to the folder that is the validation's context.
FilePath = Annotated[Path, AfterValidator(_relative_to_file)]
DomainName = Annotated[str, AfterValidator(check_name)]


class ConfigTable(BaseModel):
    """A table of a configuration file. An unknown key is an error that suggests a known one."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in valid:
                raise ValueError(f"there is no key {key!r}; {did_you_mean(str(key), valid)}")
        return {} if data is None else data  # YAML's empty table


class JobTable(ConfigTable):
    """A job: its command, which no shell sees, and its resources."""

    command: Command | None = None
    nodes: Count | None = None
    tasks: Count | None = Field(default=None, description="In all. Default: one for each node.")
    cores_per_task: Count = 1
    gpus_per_task: int = Field(default=0, ge=0)
    time_limit: Seconds | None = None
    environment: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Text] = {}
    directory: FilePath = Field(default=Path(), validate_default=True)
    stdout: FilePath | None = None
    stderr: FilePath | None = None

    @model_validator(mode="after")
    def _a_task_on_each_node(self) -> Self:
        if self.resources.tasks < (self.nodes or 1):
            raise ValueError(f"{self.nodes} nodes need as many tasks, but there are {self.tasks}")
        return self

    @property
    def resources(self) -> Resources:
        tasks = self.tasks or self.nodes or 1
        return Resources(
            self.nodes, tasks, self.cores_per_task, self.gpus_per_task, self.time_limit
        )

    def spec(self, folder: Path, output: Path, values: Mapping[str, object] = {}) -> JobSpec:
        """The job to submit. `output` is the default log, and `values` fill the placeholders."""
        command = tuple(
            _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word)
            for word in self.command or ()
        )
        return JobSpec(
            command,
            folder,
            self.stdout or output,
            self.stderr,
            self.resources,
            self.environment,
            self.directory,
        )


class TrainingTable(JobTable):
    """A step of training. Its command may hold {store}, {domain}, {input} and {output}."""

    @model_validator(mode="after")
    def _placeholders(self) -> Self:
        if self.command is None:
            if self.resources.tasks > 1:
                raise ValueError("the built-in trainer is one task; several need a `command`")
            return self
        used = {name for word in self.command for name in _PLACEHOLDER.findall(word)}
        for name in sorted(used - set(PLACEHOLDERS)):
            if close := difflib.get_close_matches(name.lower(), PLACEHOLDERS, 1, 0.75):
                raise ValueError(f"there is no placeholder {{{name}}}; did you mean {close[0]!r}?")
        if "output" not in used:
            raise ValueError("the command must hold {output}, the file that it is to write")
        return self


class DomainTable(ConfigTable):
    """A domain's tolerance, and the jobs that select its rows and train its models."""

    rtol: float | list[float] | None = None
    atol: float | list[float] | None = None
    risk: float = DEFAULT_RISK
    select: TrainingTable | None = None
    train: TrainingTable = Field(default_factory=TrainingTable)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.select and not self.select.command:
            raise ValueError("`select` needs a `command`; the built-in selection needs no table")
        self.tolerance()
        return self

    def tolerance(self) -> Tolerance | None:
        if self.rtol is None and self.atol is None:
            return None
        return Tolerance.of(self.rtol or 0, self.atol or 0, self.risk)
