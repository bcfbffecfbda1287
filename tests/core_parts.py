"""Parts of the C core that the binding does not offer, for the tests and benchmarks of those parts.

cffi compiles the core's own sources, and the result is kept in `build/`.
"""

import fcntl
import hashlib
import importlib.util
import json
import os
import sys
import time
from contextlib import chdir
from pathlib import Path

import cffi
import numpy as np

from ams.data.stats import Stats
from ams.errors import FormatError
from ams.transport.messages import Publication

ROOT = Path(__file__).resolve().parent.parent
CORE = ROOT / "ams/core/csrc"

DECLARATIONS = """
    void free(void *);
    const char *last_error(void);
    typedef struct { void *data; size_t size; } Bytes;
    typedef struct { char *data; ...; } Text;
    typedef struct { uint64_t state; } Random;
    void sha256(const void *, size_t, uint8_t *);
    uint32_t update_crc32(uint32_t, const void *, size_t);

    typedef struct Json { double number; char *string, *key; int kind, count; ...; } Json;
    Json *json_parse(const void *, size_t);
    void json_free(Json *);
    void append_json_string(Text *, const char *);
    void append_number(Text *, double);

    typedef struct { double risk, allowance, reserve; } ViolationBudget;
    ViolationBudget budget_new(double);
    double budget_audit_rate(const ViolationBudget *, double);
    void budget_credit(ViolationBudget *, double);
    int64_t budget_affordable(const ViolationBudget *, double);
    void budget_charge(ViolationBudget *, int64_t, double);
    double budget_escalation(const ViolationBudget *);

    typedef struct { ...; } Cusum;
    Cusum cusum_new(double, int);
    int64_t cusum_update(Cusum *, int64_t, int64_t, double);
    static const double STEADY_RATE;
    static const int NO_ALARM, LEVELS, MAX_ZONES, MAX_LIVE_PROBES;
    void add_penalties(double *, int64_t, double);

    typedef struct { ...; } Auditor;
    typedef enum { AUDITS_PASS, AUDITS_OVER_BUDGET, AUDITS_ALARM } Finding;
    typedef struct { Finding finding; int64_t counted; } Judgement;
    Auditor auditor_new(ViolationBudget *, int);
    double auditor_rate(const Auditor *, double, double);
    void auditor_count(Auditor *, double, double, double);
    Judgement auditor_judge(Auditor *, double, int64_t, int64_t, double);
    void auditor_restart(Auditor *);
    double auditor_escalation(const Auditor *);
    ptrdiff_t next_drawn_row(Random *, double, ptrdiff_t, ptrdiff_t);

    typedef struct { double threshold; ...; } ThresholdController;
    double threshold_level(int);
    ThresholdController threshold_new(double);
    void threshold_begin_model(ThresholdController *, double, int, bool);
    void threshold_update(ThresholdController *, const void *, ptrdiff_t, double);
    void threshold_tighten(ThresholdController *);
    void violation_rates(const double *, const double *, double, double *);
    bool fails_at_its_tightest(const void *, ptrdiff_t, double);

    typedef ... ExclusionZones;
    ExclusionZones *zones_new(int);
    void zones_free(ExclusionZones *);
    int zones_count(const ExclusionZones *);
    void zones_copy_boxes(const ExclusionZones *, double *);
    void zones_note_audit(ExclusionZones *, const double *, double, double);
    void zones_adopt(ExclusionZones *, const void *, const double *, int);
    void zones_update(ExclusionZones *, const void *, void *, ptrdiff_t, double, bool);

    typedef struct { double calls, rows, seconds, physics_rows, physics_seconds; } Timing;
    typedef struct { double debt_seconds; bool cheap, probing; ...; } OverheadController;
    static const double LOSS_SHARE, LOSS_SECONDS;
    OverheadController overhead_new(double, double);
    void overhead_record_skipped(OverheadController *, Timing);
    void overhead_record(OverheadController *, Timing, bool);

    typedef struct { ...; } RateLimit;
    RateLimit rate_limit_new(double);
    double rate_limit_chance(RateLimit *, double, double);

    typedef struct { double *rtol, *atol; int n_rtol, n_atol; double risk; } Tolerance;
    typedef struct { ...; } Counters;
    void count_audit(Counters *, const Tolerance *, const double *, int, const double *,
                     const double *, double);
    void count_timing(Counters *, double, double, double);
    void counters_merge(Counters *, const Counters *);
    void append_counters_json(Text *, const Counters *);

    typedef struct { int rank; ...; } Settings;
    int settings_from_environment(Settings *);
    typedef struct { Bytes file; ...; } Publication;
    void publication_free(Publication *);
    typedef ... Uplink;
    Uplink *uplink_open(const Settings *);
    int uplink_send(Uplink *, const Bytes *, int);
    int uplink_follow(Uplink *, const char *, Publication *);
    int uplink_latest(Uplink *, const char *, uint64_t, Publication *);
    void uplink_poll(Uplink *);
    void uplink_read_news(Uplink *);
    bool uplink_has_news(const Uplink *, const char *);
    void uplink_finish(Uplink *, int64_t);
    void uplink_free(Uplink *);

    typedef struct { int64_t next_heartbeat_ns; ...; } Spool;
    Spool spool_new(const char *);
    int spool_put(Spool *, const Bytes *, int);
    char *spool_take(Spool *, Bytes *);
    void spool_adopt(Spool *);
    void spool_heartbeat(Spool *);
    void spool_close(Spool *);

    typedef struct {
        int flocks, listings, mkdirs, renames, flock_error;
        bool locks_unseen, disk_full;
        char host[20];
    } System;
    extern System fake;
    void set_python(const char *, const char *);
"""

# The system calls of the transports are counted, and can act as on other file systems and hosts.
WRAPPED = ("flock", "opendir", "mkdir", "rename", "statvfs", "uname")
SOURCE = """
    #include <errno.h>
    #include <sys/statvfs.h>
    #include <sys/utsname.h>
    #include "base/checksums.h"
    #include "base/host.h"
    #include "executor/executor.h"
    #include "transport/spool.h"
    #include "uq/confidence.h"

    typedef struct {
        int flocks, listings, mkdirs, renames, flock_error;
        bool locks_unseen, disk_full;
        char host[20];
    } System;
    System fake;

    int __real_flock(int, int), __real_mkdir(const char *, int), __real_uname(struct utsname *);
    int __real_rename(const char *, const char *), __real_statvfs(const char *, struct statvfs *);
    void *__real_opendir(const char *);
    void *__wrap_opendir(const char *path) { return fake.listings++, __real_opendir(path); }
    int __wrap_mkdir(const char *path, int mode) { return fake.mkdirs++, __real_mkdir(path, mode); }
    int __wrap_rename(const char *a, const char *b) { return fake.renames++, __real_rename(a, b); }
    int __wrap_flock(int file, int kind)
    {
        fake.flocks++;
        if (fake.flock_error) return errno = fake.flock_error, -1;
        return fake.locks_unseen ? 0 : __real_flock(file, kind);
    }
    int __wrap_statvfs(const char *path, struct statvfs *disk)
    {
        const int status = __real_statvfs(path, disk);
        if (fake.disk_full) disk->f_bavail = disk->f_blocks / 1000000;
        return status;
    }
    int __wrap_uname(struct utsname *system)
    {
        __real_uname(system);
        if (*fake.host) strcpy(system->nodename, fake.host);
        return 0;
    }

    static char *paths[2];
    static int find(char *python, char *site)
    {
        return strcpy(python, paths[0]), strcpy(site, paths[1]), 0;
    }
    void set_python(const char *python, const char *site)
    {
        paths[0] = strdup(python), paths[1] = strdup(site), host.find_python = find;
    }
"""


def _compiled():
    folders = [CORE / name for name in ("base", "data", "uq", "transport")]
    sources = {path for folder in folders for path in folder.glob("*.c")}
    sources -= {CORE / "uq/adaptation.c", CORE / "uq/history.c"}  # which need the kernel
    sources = sorted({*sources, CORE / "executor/overhead.c"})
    texts = (path.read_bytes() for path in (*sources, *sorted(CORE.rglob("*.h")), Path(__file__)))
    folder = ROOT / "build" / f"core-parts-{hashlib.sha256(b''.join(texts)).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not list(folder.glob("parts.*.so")):
            builder = cffi.FFI()
            builder.cdef(DECLARATIONS)
            builder.set_source(
                "parts",
                SOURCE,
                sources=list(map(str, sources)),
                include_dirs=[str(CORE), str(ROOT / "ams/compiled/include")],
                extra_compile_args=["-O1", "-g0", "-D_GNU_SOURCE=1", "-fvisibility=hidden"],
                extra_link_args=[f"-Wl,--wrap={name}" for name in WRAPPED],
            )
            with chdir(folder):
                builder.compile()
    spec = importlib.util.spec_from_file_location("parts", next(folder.glob("parts.*.so")))
    return importlib.util.module_from_spec(spec)


_module = _compiled()
ffi, lib = _module.ffi, _module.lib
lib.set_python(os.fsencode(sys.executable), os.fsencode(ROOT))

STEADY_RATE = lib.STEADY_RATE
LEVELS = np.array([lib.threshold_level(level) for level in range(lib.LEVELS)])
COMPARED_ROW = np.dtype([("score", float), ("error", float), ("weight", float), ("inputs", "u8")])


class Part:
    """A struct of the core. Its methods are the functions whose names begin with `prefix`."""

    def __init__(self, prefix, *arguments):
        made = getattr(lib, f"{prefix}_new")(*arguments)
        self.prefix, self.struct = prefix, ffi.new(f"{ffi.typeof(made).cname} *", made)

    def __getattr__(self, name):
        if function := getattr(lib, f"{self.prefix}_{name}", None):
            return lambda *arguments: function(self.struct, *arguments)
        return getattr(self.struct, name)


def new_auditor(budget, ranks=1):
    auditor = Part("auditor", budget.struct, ranks)
    auditor.budget = budget  # which the struct points to
    return auditor


def doubles(array):
    return ffi.from_buffer("double[]", np.ascontiguousarray(array, float))


def compared(scores, errors, weights=1, inputs=None):
    """The first two arguments of the functions that take compared rows. `inputs` must live on."""
    rows = np.zeros(len(scores), COMPARED_ROW)
    rows["score"], rows["error"], rows["weight"] = scores, errors, weights
    if inputs is not None:
        rows["inputs"] = inputs.ctypes.data + inputs.strides[0] * np.arange(len(inputs))
    return ffi.from_buffer(rows), len(rows)


def penalties(violations, rate):
    sums = np.zeros(5)
    lib.add_penalties(doubles(sums), violations, rate)
    return sums.tolist()


def written(function, *arguments):
    """What a function appends to an empty text."""
    text = ffi.new("Text *")
    function(text, *arguments)
    return ffi.string(ffi.gc(text.data, lib.free)).decode()


def stats_of(counters):
    return Stats.from_json(json.loads("{" + written(lib.append_counters_json, counters) + "}"))


def audit_counters(errors):
    """The counters of audits with `[audits, outputs]` errors in tolerances."""
    counters, width = ffi.new("Counters *"), errors.shape[1]
    zeros, ones = doubles(np.zeros(width)), doubles(np.ones(width))
    tolerance = ffi.new("Tolerance *", [zeros, ones, width, width, 0.01])
    for row in errors:
        lib.count_audit(counters, tolerance, zeros, 1, doubles(row), zeros, 1)
    return counters


def with_bytes(function, subject, data):
    """Call a function that takes the pieces of a frame. It raises `OSError` if that fails."""
    memory = ffi.from_buffer(data)
    if function(subject, ffi.new("Bytes *", [memory, len(data)]), 1):
        raise OSError(ffi.string(lib.last_error()).decode())


class Uplink:
    """A rank's end of the transport that the environment names."""

    def __init__(self):
        settings = ffi.new("Settings *")
        assert not lib.settings_from_environment(settings), ffi.string(lib.last_error())
        self._uplink, self._followed = lib.uplink_open(settings), {}

    def send(self, frame):
        with_bytes(lib.uplink_send, self._uplink, frame)

    def latest(self, domain, after=0):
        found, name = ffi.new("Publication *"), domain.encode()
        lib.uplink_poll(self._uplink)
        if domain in self._followed:
            status = lib.uplink_latest(self._uplink, name, after, found)
        else:
            status = self._followed[domain] = lib.uplink_follow(self._uplink, name, found)
        data = ffi.buffer(found.file.data, found.file.size)[:] if found.file.size else b""
        lib.publication_free(found)
        if status:
            raise FormatError(ffi.string(lib.last_error()).decode())
        publication = Publication.decode(data) if data else None
        return publication if publication and publication.sequence > after else None

    def news(self, domains):
        lib.uplink_read_news(self._uplink)
        return [name for name in domains if lib.uplink_has_news(self._uplink, name.encode())]

    def close(self, seconds=0):
        if uplink := self._uplink:
            self._uplink = None
            lib.uplink_finish(uplink, time.monotonic_ns() + int(seconds * 1e9))
            lib.uplink_free(uplink)
