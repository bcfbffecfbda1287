"""Translates a workflow file of LLNL AMS into a native one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ams.compat.documents import Section, document, nearest
from ams.data.names import check_name
from ams.errors import InputError
from ams_deploy.compat.job_runner import STEPS
from ams_deploy.compat.jobs import CLI_KEYS, JOB_KEYS, arguments, job_table
from ams_deploy.compat.stores import recorded_store
from ams_orchestrator.tables import JobTable

_LISTS = dict(zip(STEPS, ("sub-select-jobs", "train-jobs"), strict=True))
_STAGE_KEYS = (
    *("type", "instances", "db_type", "update_models", "prune_module_path", "prune_class"),
    *("cli_args", "cli_kwargs", "store", "environ", "stdout", "stderr"),
)


@dataclass(frozen=True)
class TranslatedWorkflow:
    """The native workflow's `tables`, and the settings for which it has no keys."""

    tables: dict[str, Any]
    url: str  # of the database; the files of 2024 have none
    application: str
    job_domains: list[list[str]]
    stage_options: list[str]
    requests: list[dict[str, Any]]  # as a job file holds them
    programs: dict[str, JobTable]  # those of the requests, by their keys in the file


def translate(path: Path, store: Path | None) -> TranslatedWorkflow:
    """Translate a file, which may also have the native key `domains`. `store` overrides its own."""
    with document(path) as data:
        top = Section(data).only(("db", "domain-jobs", "stage-job", *_LISTS.values(), "domains"))
        url, application, folder = _database(top.section("db"))
        store = (store or (url and recorded_store(url, application)) or folder).absolute()
        programs: dict[str, JobTable] = {}
        jobs: list[dict[str, Any]] = []
        job_domains = []
        for place, job in enumerate(top.sections("domain-jobs")):
            table = _table(job, "domain_names", store)
            job_domains.append([check_name(name) for name in job.get("domain_names", list)])
            name = "".join(c if c.isalnum() or c in "-_." else "_" for c in job.get("name", str))
            name = name[:80] + f"-{place + 1}" * any(each["name"] == name[:80] for each in jobs)
            environment = _logging(job, place) | table.environment
            jobs.append(table.model_dump() | {"name": name, "environment": environment})
        if not jobs:
            raise InputError("domain-jobs must list at least one job")

        requests, known = [], {name for names in job_domains for name in names}
        for step, key in _LISTS.items():
            for job in top.sections(key):
                programs[job.name("cli")] = _table(job, "domain_name", store)
                if (domain := job.get("domain_name", str)) not in known:
                    raise InputError(
                        f"{job.name('domain_name')}: no domain job has {domain!r}"
                        + nearest(domain, known)
                    )
                spec = job.get("cli", dict) | {"resources": job.get("resources", dict)}
                request = {"domain_name": domain, "job_type": step, "spec": spec}
                requests.append({"request_type": "register_job_spec", **request})

        stagers, words = _stagers(top.section("stage-job").only(_STAGE_KEYS))
        domains = top.get("domains", dict, {})
        tables = {"store": store, "jobs": jobs, "stagers": stagers, "domains": domains}
        return TranslatedWorkflow(tables, url, application, job_domains, words, requests, programs)


def _database(db: Section) -> tuple[str, str, Path]:
    if "kosh-path" in db:
        db.only(("kosh-path", "store-name", "name"))
        return "", db.get("name", str, ""), Path(db.get("kosh-path", str))
    db.only(("url", "application-name", "dir"))
    return db.get("url", str), db.get("application-name", str), Path(db.get("dir", str))


def _table(job: Section, domain_key: str, store: Path) -> JobTable:
    job.only((*JOB_KEYS, "cli", domain_key))
    return job_table(job, job.section("cli").only(CLI_KEYS), store)


def _logging(job: Section, place: int) -> dict[str, str]:
    variables = {"AMS_LOG_LEVEL": "debug"} if job.get("ams_log", bool, False) else {}
    if folder := job.get("ams_log_dir", str, ""):
        variables["AMS_LOG_DIR"] = folder
    if prefix := job.get("ams_log_prefix", str, ""):
        variables["AMS_LOG_PREFIX"] = f"ams.log.{place}.{prefix}"
    return variables


def _stagers(stage: Section) -> tuple[dict[str, Any], list[str]]:
    stage.choice("type", ("rmq",), "rmq")
    table = {"count": stage.get("instances", int, 1)}
    if "prune_module_path" in stage or "prune_class" in stage:
        table["load"] = Path(stage.get("prune_module_path", str)).absolute()
        table["class"] = stage.get("prune_class", str)
    return table, arguments(stage) + ["--update-rmq-models"] * stage.get(
        "update_models", bool, False
    )
