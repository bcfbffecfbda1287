#include "kernel/instruction_sets.h"

#include <stdlib.h>

#include "base/processor.h"
#include "base/text.h"

const InstructionSet *instruction_sets(void)
{
    static const InstructionSet ALL[] = {
#ifdef __x86_64__
        {"avx512", predict_avx512, predict_smooth_avx512, remember_avx512},
        {"avx2", predict_avx2, predict_smooth_avx2, remember_avx2},
#endif
        {"portable", predict_portable, predict_smooth_portable, remember_portable},
        {0},
    };
#ifdef __x86_64__
    return ALL + !has_avx512() + !has_avx2();
#else
    return ALL;
#endif
}

const InstructionSet *find_instruction_set(const char *name)
{
    for (const InstructionSet *set = instruction_sets(); set->name; set++)
        if (!*name || !strcmp(name, "numpy") || !strcmp(name, set->name)) return set;
    Text names = {0};
    for (const InstructionSet *set = instruction_sets(); set->name; set++)
        append(&names, "%s, ", set->name);
    fail(AMS_ERROR_INPUT, "AMS_KERNEL is '%s', but this machine has %snumpy", name, names.data);
    free(names.data);
    return NULL;
}
