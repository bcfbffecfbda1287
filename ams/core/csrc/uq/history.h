/* What audits have shown in this process.

   A program may open an executor for every time step or every block of its mesh. Together they have
   one violation budget, and a model that has failed stays withdrawn. */
#ifndef AMS_HISTORY_H
#define AMS_HISTORY_H

#include "data/settings.h"
#include "uq/adaptation.h"
#include "uq/auditor.h"

/* The evidence on one model. */
typedef struct ModelRecord {
    uint64_t identity;
    int references;
    Auditor auditor;
    bool withdrawn;
    Adaptation *adaptation; /* of a model that the user gave, once it is needed */
    struct ModelRecord *next;
} ModelRecord;

/* All of it but `epoch` is guarded by the core's lock, which every function here needs. */
typedef struct AuditHistory {
    /* It changes with the threshold and the zones, and whenever the audit rate may have to rise. */
    _Alignas(64) atomic_uint epoch;
    _Alignas(64) int references, open_executors;
    char *domain;
    Tolerance *tolerance;
    Settings settings;
    ViolationBudget budget;
    Random seeds;            /* of the audits' draws */
    Adaptation *adaptations; /* of the published models: one for each number of columns */
    ModelRecord *records;    /* the latest first */
    struct AuditHistory *next;
} AuditHistory;

/* The process's history for an executor with this stated tolerance, with a reference. In the mode
   `frozen` there may be a second, so that two executors side by side give the same answers. */
AuditHistory *history_join(const char *domain, const Settings *settings,
                           const Tolerance *tolerance);
void history_leave(AuditHistory *history);

/* A model's record, with a reference that also keeps the history. */
ModelRecord *history_record(AuditHistory *history, uint64_t identity);
void history_release_record(AuditHistory *history, ModelRecord *record);

/* What the model learns from: its own if the user gave it, or else that of its predecessors. */
Adaptation *history_adaptation(AuditHistory *history, ModelRecord *record,
                               const LoadedModel *model);

/* A forked child has a budget and random draws of its own. */
void histories_after_fork(void);

#endif
