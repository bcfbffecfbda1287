/* The choice among the builds of the kernel. */
#ifndef AMS_INSTRUCTION_SETS_H
#define AMS_INSTRUCTION_SETS_H

#include "kernel/network.h"

typedef struct {
    const char *name;
    Predict *predict, *predict_smooth;
    Remember *remember;
} InstructionSet;

/* Those that this machine runs, the fastest first. The list ends with one that has no name. */
const InstructionSet *instruction_sets(void);

/* The one that a value of AMS_KERNEL names, or NULL with an error. For "", and for "numpy", which
   runs outside the core, that is the fastest. */
const InstructionSet *find_instruction_set(const char *name);

#endif
