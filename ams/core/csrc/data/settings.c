#include "data/settings.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/files.h"
#include "base/processor.h"
#include "base/text.h"
#include "data/names.h"

#define DEFAULT_SPOOL_MB 4096
/* Rows a second that a large job collects in all. That is more than training reads, and far less
   than one stager writes. A job of few ranks cannot flood the store, and keeps every row. */
#define JOB_COLLECT_RATE 100000.0
#define FEW_RANKS 50
#define SPACE " \t\r\n"

const char *const MODE_NAMES[4] = {"learn", "collect", "frozen", "off"};

/* The innermost launcher comes first: Flux inside Slurm leaves Slurm's variables set. */
static const char *const RANK_VARIABLES[] = {"FLUX_TASK_RANK", "OMPI_COMM_WORLD_RANK",
                                             "PMIX_RANK",      "PMI_RANK",
                                             "SLURM_PROCID",   "JSM_NAMESPACE_RANK"};
static const char *const SIZE_VARIABLES[] = {"FLUX_JOB_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                             "SLURM_NTASKS"};

const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* A new string: the variable's value without the white space around it. */
static char *trimmed_variable(const char *name)
{
    char *value = duplicate_text(variable(name) + strspn(variable(name), SPACE));
    for (size_t end = strlen(value); end && strchr(SPACE, value[end - 1]);) value[--end] = 0;
    return value;
}

static int first_number(const char *const *names, int count)
{
    for (int i = 0; i < count; i++) {
        const char *value = variable(names[i]);
        const size_t digits = strspn(value, "0123456789");
        if (digits && digits < 10 && !value[digits]) return atoi(value);
    }
    return 0;
}

int detect_rank(void) { return first_number(RANK_VARIABLES, COUNT_OF(RANK_VARIABLES)); }

static int detect_job_size(void)
{
    /* In a batch script SLURM_NTASKS counts what was allocated, not what has been started. */
    const bool in_script = !strcmp(variable("ENVIRONMENT"), "BATCH") && !getenv("SLURM_STEP_ID");
    const int size = first_number(SIZE_VARIABLES, COUNT_OF(SIZE_VARIABLES) - in_script);
    return size ? size : 1;
}

int read_amount(const char *name, double *amount)
{
    WITHOUT_TRAPS;
    OWNED char *text = trimmed_variable(name);
    if (!*text) return 0;
    char *end;
    *amount = parse_number(text, &end);
    if (!*end && *amount > 0 && isfinite(*amount)) return 0;
    return fail(AMS_ERROR_INPUT, "%s must be a number above 0, but is '%s'", name, text);
}

static int read_mode(Mode *mode)
{
    OWNED char *word = trimmed_variable("AMS_MODE");
    for (*mode = MODE_LEARN; *mode <= MODE_OFF; ++*mode)
        if (!*word || !strcasecmp(word, MODE_NAMES[*mode])) return 0;
    return fail(AMS_ERROR_INPUT, "AMS_MODE is '%s', but must be learn, collect, frozen, off", word);
}

static int read_collect_rate(int ranks, double *rate)
{
    OWNED char *word = trimmed_variable("AMS_COLLECT_RATE");
    const bool unlimited = !strcasecmp(word, "inf");
    *rate = unlimited || ranks <= FEW_RANKS ? INFINITY : JOB_COLLECT_RATE / ranks;
    return unlimited ? 0 : read_amount("AMS_COLLECT_RATE", rate);
}

char *spool_folder(const char *store)
{
    OWNED char *usual = *store ? format_text("%s/spool", store) : duplicate_text("ams-spool");
    return absolute_path(*variable("AMS_SPOOL") ? variable("AMS_SPOOL") : usual);
}

int settings_from_environment(Settings *settings)
{
    WITHOUT_TRAPS;
    const char *store = variable("AMS_STORE"), *namespace_name = variable("AMS_NAMESPACE");
    *settings = (Settings){
        .store = *store ? absolute_path(store) : duplicate_text(""),
        .broker = duplicate_text(variable("AMS_BROKER")),
        .namespace_name = duplicate_text(*namespace_name ? namespace_name : "default"),
        .spool = spool_folder(store),
        .run = duplicate_text(variable("AMS_RUN")),
        .kernel = duplicate_text(variable("AMS_KERNEL")),
        .rank = detect_rank(),
        .ranks = detect_job_size(),
    };
    double spool_mb = DEFAULT_SPOOL_MB;
    if (read_mode(&settings->mode) || check_namespace(settings->namespace_name) ||
        read_amount("AMS_SPOOL_MB", &spool_mb) ||
        read_collect_rate(settings->ranks, &settings->collect_rate))
        return last_status();
    settings->spool_bytes = spool_mb * (1 << 20);
    return 0;
}

#define STRINGS_OF(s) \
    {&(s)->store, &(s)->broker, &(s)->namespace_name, &(s)->spool, &(s)->run, &(s)->kernel}

Settings settings_copy(const Settings *settings)
{
    Settings copy = *settings;
    char **strings[] = STRINGS_OF(&copy);
    for (int i = 0; i < COUNT_OF(strings); i++) *strings[i] = duplicate_text(*strings[i]);
    return copy;
}

void settings_free(Settings *settings)
{
    char **strings[] = STRINGS_OF(settings);
    for (int i = 0; i < COUNT_OF(strings); i++) free(*strings[i]);
}

bool settings_equal(const Settings *a, const Settings *b)
{
    char *const *ours[] = STRINGS_OF(a), *const * theirs[] = STRINGS_OF(b);
    for (int i = 0; i < COUNT_OF(ours); i++)
        if (strcmp(*ours[i], *theirs[i])) return false;
    return a->spool_bytes == b->spool_bytes && a->collect_rate == b->collect_rate &&
           a->mode == b->mode && a->rank == b->rank && a->ranks == b->ranks;
}

bool settings_connect(const Settings *settings)
{
    return (*settings->store || *settings->broker) && settings->mode != MODE_OFF;
}
