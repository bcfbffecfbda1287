/* Builds the kernel's `Network` from the tensors and the description in a model's file. */
#ifndef AMS_LAYERS_H
#define AMS_LAYERS_H

#include "data/tolerance.h"
#include "kernel/instruction_sets.h"
#include "model/safetensors.h"

/* `network` starts as {0}, and `tolerance` is by column or NULL. Every size is checked. Whatever
   the status, `network_free` must follow. */
int network_read(Network *network, const TensorFile *file, const Json *description,
                 const Schema *schema, const Tolerance *tolerance);
void network_free(Network *network);

/* What a row costs on this machine in a network like the smallest that the trainer makes. */
double smallest_network_seconds(const InstructionSet *set, int n_inputs, int n_outputs);

#endif
