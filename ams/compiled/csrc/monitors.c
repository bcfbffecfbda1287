#include "monitors.h"

#include "base/checksums.h"
#include "base/clock.h"
#include "data/names.h"
#include "log.h"
#include "python.h"

/* These two are as in ams/monitor.py. */
#define MAX_TAG_CHARACTERS 100
#define MAX_AMOUNT 1e15
#define MAX_RUNNING 64

/* This thread's running timers, in the order of their starts. */
static _Thread_local struct {
    uint32_t tag_checksum;
    int64_t began_ns;
} running[MAX_RUNNING];
static _Thread_local int n_running;

static RankClient *_Atomic client; /* NULL without a store and a broker */
static atomic_bool prepared;

/* Checks the tag. The first use also connects, which is then no part of a timer's time. */
static int prepare(const char *tag, bool in_python)
{
    if (check_label("a monitor's tag", tag, MAX_TAG_CHARACTERS)) return last_status();
    if (in_python || prepared) return 0;
    configure_log();
    Settings settings;
    const int status = settings_from_environment(&settings);
    if (!status && settings_connect(&settings)) client = client_for_monitors(&settings);
    settings_free(&settings);
    prepared = !status;
    return status;
}

static int add_reading(bool timer, const char *tag, double amount, bool in_python)
{
    if (in_python) return call_python("add_reading", NULL, "(isd)", timer, tag, amount);
    if (client) client_add_reading(client, timer, tag, amount);
    return 0;
}

int start_timer(const char *tag, bool in_python)
{
    WITHOUT_TRAPS;
    if (prepare(tag, in_python)) return last_status();
    if (n_running == MAX_RUNNING)
        return fail(AMS_ERROR_INPUT,
                    "%s: this thread has %d timers running; stop them with AMSMonitorStop", tag,
                    MAX_RUNNING);
    running[n_running].tag_checksum = update_crc32(0, tag, strlen(tag));
    running[n_running++].began_ns = monotonic_ns();
    return 0;
}

int stop_timer(const char *tag, bool in_python)
{
    const int64_t ended = monotonic_ns();
    WITHOUT_TRAPS;
    if (prepare(tag, in_python)) return last_status();
    const uint32_t checksum = update_crc32(0, tag, strlen(tag));
    for (int i = n_running; i--;) {
        if (running[i].tag_checksum != checksum) continue;
        const double seconds = SECONDS(ended - running[i].began_ns);
        memmove(running + i, running + i + 1, sizeof *running * (size_t)(--n_running - i));
        return add_reading(true, tag, seconds, in_python);
    }
    return fail(AMS_ERROR_INPUT, "%s: this thread has not started that timer with AMSMonitorStart",
                tag);
}

int add_to_counter(const char *tag, double amount, bool in_python)
{
    WITHOUT_TRAPS;
    if (prepare(tag, in_python)) return last_status();
    if (amount >= 0 && amount <= MAX_AMOUNT) return add_reading(false, tag, amount, in_python);
    return fail(AMS_ERROR_INPUT, "%s: an amount is a number from 0 to 1e15, but got %g", tag,
                amount);
}
