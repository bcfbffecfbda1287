#include "client/client.h"

#include <fenv.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/host.h"
#include "client/monitors.h"

#define TICK_SECONDS 0.05
#define DELIVERY_SECONDS 25 /* which leaves time to hang up within 30 s */
/* News are only a hint, so at every so many looks one domain, in turn, is read without any. */
#define LOOKS_PER_TURN 25

struct RankClient {
    Settings settings;
    atomic_bool running;

    /* Guarded by the core's lock. A channel stays until the client is freed. */
    RankClient *next;
    int references, executors;
    Channel *channels;
    Monitors *monitors; /* or NULL */
    pthread_t thread;
    pthread_cond_t changed;
    uint64_t flushes_requested, flushes_done;

    /* Held by the thread that uses the uplink. It is never taken with the core's lock. */
    pthread_mutex_t sending;
    Uplink *uplink; /* or NULL */
    Outbox outbox;
    uint64_t reported_updates, looks;
};

static RankClient *clients;

/* All ranks of a job together send about 200 reports a second for each domain, and 1,000 frames of
   rows: a broker's limit is in messages, not in bytes. They look for new models 200 times a second,
   unless that is in a relay's folder on the node, where a look is cheap. */
static double report_interval(const Settings *s) { return fmin(30, fmax(0.5, s->ranks / 200.0)); }
static double flush_interval(const Settings *s) { return fmin(30, s->ranks / 1000.0); }
static double look_interval(const Settings *s)
{
    return *s->broker ? 0 : fmin(5, fmax(0.2, s->ranks / 200.0));
}

static void reset_process_state(RankClient *client)
{
    client->running = false;
    client->uplink = NULL;
    client->outbox = outbox_new(&client->settings);
    client->flushes_requested = client->flushes_done = client->reported_updates = 0;
    pthread_mutex_init(&client->sending, NULL);
    init_condition(&client->changed);
}

/* The caller holds the core's lock, and gets a reference. */
static RankClient *shared_client(const Settings *settings)
{
    RankClient *client = clients;
    while (client && !settings_equal(&client->settings, settings)) client = client->next;
    if (!client) {
        client = NEW(RankClient);
        client->settings = settings_copy(settings);
        reset_process_state(client);
        client->references = 1; /* that of the list */
        client->next = clients;
        clients = client;
    }
    client->references++;
    return client;
}

/* Takes `sending`, which the caller releases. */
static Uplink *acquire_uplink(RankClient *client)
{
    pthread_mutex_lock(&client->sending);
    return client->uplink ?: (client->uplink = uplink_open(&client->settings));
}

RankClient *client_attach(const Settings *settings, const char *domain, Stream *stream,
                          Channel **found)
{
    lock_core();
    RankClient *client = shared_client(settings);
    Channel *channel = client->channels;
    while (channel && strcmp(channel->domain, domain)) channel = channel->next;
    if (!channel) {
        channel = NEW(Channel);
        channel->domain = duplicate_text(domain);
        channel->next = client->channels;
        client->channels = channel;
    }
    stream->references++;
    stream->next = channel->streams;
    channel->streams = stream;
    client->executors++;
    unlock_core();

    if (!channel->followed) {
        BLOCKING;
        Uplink *uplink = acquire_uplink(client);
        if (!channel->followed) channel_refresh(channel, uplink, &client->settings);
        pthread_mutex_unlock(&client->sending);
    }
    *found = channel;
    return client;
}

static void report_monitors(RankClient *client, Uplink *uplink)
{
    Text members = {0}, header = {0};
    lock_core();
    const Monitors *monitors = client->monitors;
    const uint64_t updates = monitors ? monitors->updates : 0;
    if (updates != client->reported_updates) append_monitors_json(&members, monitors);
    unlock_core();
    if (!members.data) return;
    append(&header, "{\"run\": ");
    append_json_string(&header, client->settings.run);
    append(&header, "}");
    if (outbox_report(&client->outbox, uplink, FRAME_READINGS, header.data, members.data,
                      monitors->began_ns))
        client->reported_updates = updates;
    free(header.data);
    free(members.data);
}

static void look_for_models(RankClient *client, Uplink *uplink, Channel *channels)
{
    uint64_t count = 0, position = 0;
    for (const Channel *channel = channels; channel; channel = channel->next) count++;
    if (!count) return;
    uplink_read_news(uplink);
    const uint64_t look = client->looks++;
    for (Channel *channel = channels; channel; channel = channel->next, position++) {
        const bool its_turn =
            look % LOOKS_PER_TURN == 0 && look / LOOKS_PER_TURN % count == position;
        /* An earlier look may have passed over a new channel's line in the journal. */
        if (its_turn || !channel->looked_at || uplink_has_news(uplink, channel->domain))
            channel_refresh(channel, uplink, &client->settings);
        channel->looked_at = true;
    }
}

static void tick(RankClient *client, bool flush, bool report, bool look)
{
    lock_core();
    Channel *channels = client->channels;
    bool any_closed = false;
    for (Channel *channel = channels; channel; channel = channel->next)
        any_closed |= channel_inspect(channel);
    unlock_core();

    Uplink *uplink = acquire_uplink(client);
    uplink_poll(uplink);
    if (flush || any_closed) outbox_flush(&client->outbox, uplink);
    if (any_closed) {
        WITH_CORE_LOCK;
        for (Channel *channel = channels; channel; channel = channel->next)
            channel_retire_closed(channel);
    }
    for (Channel *channel = channels; report && channel; channel = channel->next)
        channel_report(channel, &client->outbox, uplink);
    if (report) report_monitors(client, uplink);
    if (look && client->settings.mode != MODE_FROZEN) look_for_models(client, uplink, channels);
    pthread_mutex_unlock(&client->sending);
}

static bool is_due(int64_t *next_ns, double interval, bool forced)
{
    const int64_t now = monotonic_ns();
    if (!forced && now < *next_ns) return false;
    *next_ns = now + NANOSECONDS(interval);
    return true;
}

static void *run_thread(void *argument)
{
    RankClient *client = argument;
    const Settings *settings = &client->settings;
    fesetenv(FE_DFL_ENV); /* a thread inherits the traps of the one that started it */
    pthread_setname_np(pthread_self(), "ams-client");
    /* The ranks take turns, so that fresh rows keep coming from some of them. */
    const double turn = (double)(settings->rank % settings->ranks) / settings->ranks;
    int64_t next_flush = monotonic_ns() + NANOSECONDS(turn * flush_interval(settings));
    int64_t next_report = 0, next_look = 0;
    for (bool last = false; !last;) {
        lock_core();
        if (client->running && client->flushes_done == client->flushes_requested)
            wait_until(&client->changed, monotonic_ns() + NANOSECONDS(TICK_SECONDS));
        last = !client->running || !pthread_equal(client->thread, pthread_self());
        const uint64_t requested = client->flushes_requested;
        const bool forced = last || requested != client->flushes_done;
        unlock_core();

        tick(client, is_due(&next_flush, flush_interval(settings), forced),
             is_due(&next_report, report_interval(settings), forced),
             !last && is_due(&next_look, look_interval(settings), false));

        WITH_CORE_LOCK;
        client->flushes_done = requested;
        if (forced) pthread_cond_broadcast(&client->changed);
    }
    client_release(client);
    return NULL;
}

/* The host's signals are for its own threads. */
static bool start_thread(RankClient *client)
{
    sigset_t blocked, hosts;
    sigfillset(&blocked);
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (int i = 0; i < COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
    WITH_CORE_LOCK;
    if (client->running) return false;
    pthread_sigmask(SIG_BLOCK, &blocked, &hosts);
    client->running = !pthread_create(&client->thread, NULL, run_thread, client);
    pthread_sigmask(SIG_SETMASK, &hosts, NULL);
    client->references += client->running;
    return client->running;
}

void client_ensure_running(RankClient *client)
{
    if (atomic_load_explicit(&client->running, memory_order_relaxed)) return;
    {
        BLOCKING;
        acquire_uplink(client); /* on this thread, where it is safe to read the environment */
        pthread_mutex_unlock(&client->sending);
    }
    const Settings *settings = &client->settings;
    if (start_thread(client) && host.client_started)
        host.client_started(settings->rank, settings->ranks, *settings->run);
}

void client_add_rows(RankClient *client, Stream *stream, const Rows *rows, double share)
{
    double chance = 1;
    for (ptrdiff_t next = 0; next < rows->count;) {
        lock_core();
        if (stream->closed) { /* during the call, by the physics or by another thread */
            stream->counters.dropped += rows->count - next;
            return unlock_core();
        }
        if (!next && isfinite(client->settings.collect_rate))
            chance = rate_limit_chance(&client->outbox.rate_limit, (double)rows->count,
                                       SECONDS(monotonic_ns()));
        const bool full = outbox_add(&client->outbox, stream, rows, &next, chance, share);
        unlock_core();
        if (full) {
            BLOCKING;
            outbox_flush(&client->outbox, acquire_uplink(client));
            pthread_mutex_unlock(&client->sending);
        }
    }
}

void client_request_flush(RankClient *client)
{
    client->flushes_requested++;
    pthread_cond_broadcast(&client->changed);
}

static void give_up(void)
{
    log_message(LOG_WARNING, "gave up on delivering rows after %d s", DELIVERY_SECONDS);
}

static void wait_for_flush(RankClient *client)
{
    const int64_t deadline = monotonic_ns() + NANOSECONDS(DELIVERY_SECONDS);
    WITH_CORE_LOCK;
    client_request_flush(client);
    for (const uint64_t ours = client->flushes_requested;
         client->running && client->flushes_done < ours;)
        if (!wait_until(&client->changed, deadline)) return give_up();
}

/* Ends the thread, and waits until all that was collected has left the process. */
static void finish(RankClient *client)
{
    const int64_t deadline = monotonic_ns() + NANOSECONDS(DELIVERY_SECONDS);
    const struct timespec limit = {time(NULL) + DELIVERY_SECONDS, 0};
    lock_core();
    const pthread_t thread = client->thread;
    const bool ran = atomic_exchange(&client->running, false);
    pthread_cond_broadcast(&client->changed);
    unlock_core();
    if (ran && pthread_timedjoin_np(thread, NULL, &limit)) return pthread_detach(thread), give_up();
    if (pthread_mutex_timedlock(&client->sending, &limit)) return give_up();
    if (client->uplink) {
        outbox_flush(&client->outbox, client->uplink); /* in case no thread could be started */
        uplink_finish(client->uplink, deadline);
        uplink_free(client->uplink);
    }
    client->uplink = NULL;
    for (Channel *channel = client->channels; channel; channel = channel->next)
        channel->followed = false;
    pthread_mutex_unlock(&client->sending);
}

void client_detach(RankClient *client, bool wait)
{
    lock_core();
    const bool last = !--client->executors && wait && !client->monitors;
    for (RankClient **link = &clients; last && *link; link = &(*link)->next)
        if (*link == client) {
            *link = client->next;
            client->references--;
            break;
        }
    for (Channel *channel = client->channels; !client->running && channel; channel = channel->next)
        channel_retire_closed(channel);
    unlock_core();
    if (!wait) return;
    BLOCKING;
    last ? finish(client) : wait_for_flush(client);
}

void client_release(RankClient *client)
{
    WITH_CORE_LOCK;
    if (--client->references) return;
    for (Channel *channel; (channel = client->channels); channel_free(channel))
        client->channels = channel->next;
    if (client->uplink) uplink_free(client->uplink);
    settings_free(&client->settings);
    free(client);
}

RankClient *client_for_monitors(const Settings *settings)
{
    lock_core();
    RankClient *client = shared_client(settings);
    if (!client->monitors) (client->monitors = NEW(Monitors))->began_ns = wall_clock_ns();
    unlock_core();
    client_ensure_running(client);
    return client;
}

void client_add_reading(RankClient *client, bool timer, const char *tag, double amount)
{
    client_ensure_running(client);
    WITH_CORE_LOCK;
    monitors_add(client->monitors, timer, tag, amount);
}

void clients_finish(void)
{
    BLOCKING;
    int count = 0;
    lock_core();
    for (const RankClient *client = clients; client; client = client->next) count++;
    OWNED RankClient **all = new_array((size_t)count, sizeof *all);
    count = 0;
    for (RankClient *client = clients; client; client = client->next)
        (all[count++] = client)->references++;
    unlock_core();
    while (count--) finish(all[count]), client_release(all[count]);
}

/* What the parent's threads may have been using is dropped, and not freed. */
void clients_after_fork(void)
{
    for (RankClient *client = clients; client; client = client->next) {
        reset_process_state(client);
        if (client->monitors) (client->monitors = NEW(Monitors))->began_ns = wall_clock_ns();
        for (Channel *channel = client->channels; channel; channel = channel->next) {
            counters_free(&channel->retired);
            channel->followed = channel->looked_at = false;
            channel->began_ns = channel->calls_in_physics = 0;
            channel->reported_progress = 0;
            for (Stream *stream = channel->streams; stream; stream = stream->next)
                stream_forget_counts(stream);
        }
    }
}
