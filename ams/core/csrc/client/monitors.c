#include "client/monitors.h"

#include <inttypes.h>
#include <string.h>

static Reading *find_reading(ReadingTable *table, const char *tag)
{
    for (int i = 0; i < table->count; i++)
        if (i == MAX_TAGS || !strcmp(table->readings[i].tag, tag)) return &table->readings[i];
    table->readings[table->count].tag = duplicate_text(table->count == MAX_TAGS ? "(others)" : tag);
    return &table->readings[table->count++];
}

void monitors_add(Monitors *monitors, bool timer, const char *tag, double amount)
{
    Reading *reading = find_reading(timer ? &monitors->timers : &monitors->counters, tag);
    reading->calls++;
    reading->sum += amount;
    reading->largest = fmax(reading->largest, amount);
    monitors->updates++;
}

void append_monitors_json(Text *text, const Monitors *monitors)
{
    append(text, "\"timers\": {");
    for (int i = 0; i < monitors->timers.count; i++) {
        const Reading *timer = &monitors->timers.readings[i];
        append(text, "%s", i ? ", " : "");
        append_json_string(text, timer->tag);
        append(text, ": [%" PRId64 ", ", timer->calls);
        append_number(text, timer->sum);
        append(text, ", ");
        append_number(text, timer->largest);
        append(text, "]");
    }
    append(text, "}, \"counts\": {");
    for (int i = 0; i < monitors->counters.count; i++) {
        const Reading *counter = &monitors->counters.readings[i];
        append(text, "%s", i ? ", " : "");
        append_json_string(text, counter->tag);
        append(text, ": ");
        if (counter->sum == floor(counter->sum))
            append(text, "%.0f", counter->sum);
        else
            append_number(text, counter->sum);
    }
    append(text, "}");
}
