#include "model/layers.h"

#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"

#define MAX_WIDTH 8192
#define MAX_LAYERS 64
#define MAX_NEIGHBOUR_BYTES (1 << 28)

static const char *const ACTIVATIONS[] = {"none", "silu",      "leaky_relu", "tanh", "sigmoid",
                                          "gelu", "gelu_tanh", "softplus",   "elu"};

static int refuse(const char *problem) { return fail(ERROR_FORMAT, "%s", problem); }

/* Zeros that start on a cache line, or NULL with an error. */
static void *aligned_zeros(size_t count, size_t size)
{
    void *memory = aligned_alloc(64, padded(count * size + 1, 64));
    if (!memory) fail(AMS_ERROR_OTHER, "there is no memory for the model");
    return memory ? memset(memory, 0, count * size) : NULL;
}

/* Adds a layer of zeros to the network. */
static Layer *add_layer(Network *network, int n_in, int n_out, int activation)
{
    Layer *layer = &network->layers[network->n_layers++];
    *layer = (Layer){.n_in = n_in, .n_out = n_out, .activation = activation};
    const size_t widest = padded((size_t)(n_in > n_out ? n_in : n_out) + 1, LINE);
    if (widest > network->widest) network->widest = widest;
    layer->panels = aligned_zeros(((size_t)n_out / PANEL + 1) * PANEL * (n_in + 1u), sizeof(float));
    layer->lines = aligned_zeros(padded((size_t)n_out, LINE) * (n_in + 1u), sizeof(float));
    return layer->panels && layer->lines ? layer : NULL;
}

static void pack_weights(Layer *layer, const char *weight, const char *bias)
{
    const size_t n_in = (size_t)layer->n_in, n_out = (size_t)layer->n_out,
                 pitch = padded(n_out, LINE);
    for (size_t j = 0; j < n_out; j++) {
        float *slot = layer->panels + j / PANEL * PANEL * (n_in + 1) + j % PANEL;
        memcpy(slot, bias + 4 * j, 4);
        for (size_t k = 0; k < n_in; k++)
            memcpy(slot + PANEL * (k + 1), weight + 4 * (j * n_in + k), 4);
        for (size_t k = 0; k <= n_in; k++) layer->lines[k * pitch + j] = slot[PANEL * k];
    }
}

/* `described` is [activation, parameter]. Returns the layer's outputs, or -1 with an error. */
static int read_layer(Network *network, const TensorFile *file, const char *chain, int index,
                      const Json *described, int n_in)
{
    OWNED char *weight_name = format_text("%s.%d.weight", chain, index);
    OWNED char *bias_name = format_text("%s.%d.bias", chain, index);
    Tensor weight, bias;
    if (find_tensor(file, weight_name, "F32", 2, &weight) ||
        find_tensor(file, bias_name, "F32", 1, &bias))
        return -1;
    if (weight.columns != n_in || weight.rows != bias.rows || bias.rows < 1 ||
        bias.rows > MAX_WIDTH)
        return refuse("a layer does not fit the one before it, or is too wide"), -1;
    const char *name = described->count == 2 ? described->first->string : NULL;
    int activation = COUNT_OF(ACTIVATIONS) - 1;
    while (name && activation >= 0 && strcasecmp(name, ACTIVATIONS[activation])) activation--;
    if (!name || activation < 0) return refuse("an activation is unknown"), -1;
    Layer *layer = add_layer(network, n_in, (int)bias.rows, activation);
    if (!layer) return -1;
    layer->parameter = (float)described->first->next->number;
    pack_weights(layer, weight.bytes, bias.bytes);
    return layer->n_out;
}

/* Reads the layers that `list` describes, from `n_in` values to `n_out`, or to any number if that
   is 0. Sets `*count` and returns a status. */
static int read_chain(Network *network, const TensorFile *file, const char *chain, const Json *list,
                      int n_in, int n_out, int *count)
{
    if (!list || list->count < 1 || list->count > MAX_LAYERS)
        return refuse("a network has 1 to 64 layers");
    FOR_EACH_ITEM(described, list)
    if ((n_in = read_layer(network, file, chain, (*count)++, described, n_in)) < 0)
        return last_status();
    return !n_out || n_in == n_out ? 0 : refuse("a network's last layer does not fit its outputs");
}

/* A copy of a float64 table with so many columns, and with from `least` to `*rows` rows. */
static void *read_table(const TensorFile *file, const char *name, int least, int *rows, int columns)
{
    Tensor table;
    if (find_tensor(file, name, "F64", 2, &table)) return NULL;
    if (table.rows < least || table.rows > *rows || table.columns != columns)
        return fail(ERROR_FORMAT, "its table of %s does not fit the fields", name), NULL;
    *rows = (int)table.rows;
    return duplicate(table.bytes, table.size);
}

static bool is_whole_within(double value, int low, int high)
{
    return value >= low && value <= high && value == floor(value);
}

static int read_transforms(Network *network, const TensorFile *file)
{
    if (!(network->inputs = read_table(file, "inputs", network->n_in, &network->n_in, 6)) ||
        !(network->outputs = read_table(file, "outputs", network->n_out, &network->n_out, 6)))
        return last_status();
    bool known = true;
    for (int c = 0; c < network->n_in; c++)
        known &= is_whole_within(network->inputs[c].transform, TRANSFORM_NONE, TRANSFORM_ROOT);
    for (int c = 0; c < network->n_out; c++)
        known &= is_whole_within(network->outputs[c].transform, TRANSFORM_NONE, TRANSFORM_ROOT) &&
                 is_whole_within(network->outputs[c].base, -1, network->n_in - 1);
    return known ? 0 : refuse("a transform is unknown, or builds on an input that does not exist");
}

static int read_gate(Network *network, const TensorFile *file, const Json *gate)
{
    const int hidden = network->layers[network->n_body - 1].n_in;
    int whitenings = 0;
    network->limit = (float)json_number(gate, "limit", 1);
    network->gain = (float)json_number(gate, "gain", 0);
    const Json *estimator = json_member(gate, "critic", JSON_ARRAY);
    const Json *whitening = json_member(gate, "whitening", JSON_ARRAY);
    if (!whitening || whitening->count != 1) return refuse("a gate has one layer of whitening");
    return read_chain(network, file, "critic", estimator, hidden, 1, &network->n_estimator)
               ?: read_chain(network, file, "whitening", whitening, hidden, 0, &whitenings);
}

static int read_ensemble(Network *network, const TensorFile *file, const Json *ensemble)
{
    const size_t n_in = (size_t)network->n_in, n_out = (size_t)network->n_out;
    const int64_t slots =
        json_count(json_member(ensemble, "neighbours", JSON_NUMBER), MAX_NEIGHBOURS);
    Neighbours *known = network->neighbours;
    known->radius = (float)json_number(ensemble, "radius", 0);
    if (slots < 0 || (size_t)slots * 4 * (n_in + 2 * n_out) > MAX_NEIGHBOUR_BYTES ||
        !(known->radius > 0))
        return refuse("the number of neighbours or their radius is out of range");
    const Json *stencil = json_member(ensemble, "stencil", JSON_NUMBER);
    known->capacity = (int)slots;
    known->stencil = stencil ? (int)json_count(stencil, MAX_STENCIL) : 1;
    if (known->stencil < 1) return refuse("the size of the stencil is out of range");
    if (!(known->errors = aligned_zeros((size_t)slots, sizeof(RowErrors))) ||
        !(known->features = aligned_zeros(((size_t)slots + LINE) * n_in, sizeof(float))) ||
        !(known->residuals = aligned_zeros(((size_t)slots + LINE) * 2 * n_out, sizeof(float))))
        return last_status();
    return read_chain(network, file, "member", json_member(ensemble, "layers", JSON_ARRAY),
                      network->n_in, network->n_out, &network->n_second);
}

static int read_limits(Network *network, const TensorFile *file, const Tolerance *tolerance,
                       bool constrained)
{
    const int n_out = network->n_out, law_size = n_out + network->n_in + 1;
    OWNED double *bounds =
        constrained ? read_table(file, "bounds", n_out, &network->n_out, 2) : NULL;
    network->n_laws = constrained ? MAX_LAWS : 0;
    if (constrained &&
        !(bounds && (network->laws = read_table(file, "laws", 0, &network->n_laws, law_size))))
        return last_status();
    network->limits = new_array((size_t)n_out, sizeof(OutputLimits));
    bool usable = true;
    for (int c = 0; c < n_out; c++) {
        const double low = bounds ? bounds[2 * c] : -INFINITY,
                     high = bounds ? bounds[2 * c + 1] : INFINITY;
        network->limits[c] = (OutputLimits){tolerance->rtol[c], tolerance->atol[c], low, high};
        usable &= low <= high;
    }
    for (int i = 0; i < network->n_laws * law_size; i++) usable &= isfinite(network->laws[i]) != 0;
    return usable ? 0 : refuse("an output's bounds leave it no value, or a law is not finite");
}

static void network_init(Network *network, int n_in, int n_out)
{
    network->n_in = n_in, network->n_out = n_out;
    network->layers = new_array(2 * MAX_LAYERS + 1, sizeof(Layer));
    network->neighbours = NEW(Neighbours);
}

int network_read(Network *network, const TensorFile *file, const Json *description,
                 const Schema *schema, const Tolerance *tolerance)
{
    const Json *gate = json_member(description, "gate", JSON_OBJECT);
    const Json *ensemble = json_member(description, "ensemble", JSON_OBJECT);
    const bool constrained = json_member(file->header, "bounds", JSON_OBJECT) ||
                             json_member(file->header, "laws", JSON_OBJECT);
    const bool has_limits = ensemble || constrained;
    if (has_limits && (!tolerance || !gate == !ensemble))
        return refuse(
            "an ensemble and constraints need a tolerance, and either a gate or an ensemble");
    network_init(network, schema->n_inputs, schema->n_outputs);
    const int results = network->n_out + !(gate || ensemble); /* with the network's own score */
    if (read_transforms(network, file) ||
        read_chain(network, file, "layers", json_member(description, "layers", JSON_ARRAY),
                   network->n_in, results, &network->n_body) ||
        (gate && read_gate(network, file, gate)) ||
        (ensemble && read_ensemble(network, file, ensemble)))
        return last_status();
    return has_limits ? read_limits(network, file, tolerance, constrained) : 0;
}

void network_free(Network *network)
{
    for (int i = 0; i < network->n_layers; i++)
        free(network->layers[i].panels), free(network->layers[i].lines);
    const Neighbours *known = network->neighbours;
    if (known) free(known->features), free(known->residuals), free(known->errors);
    void *parts[] = {network->layers, network->inputs, network->outputs,
                     network->limits, network->laws,   network->neighbours};
    for (int i = 0; i < COUNT_OF(parts); i++) free(parts[i]);
}

double smallest_network_seconds(const InstructionSet *set, int n_inputs, int n_outputs)
{
    enum { ROWS = 128, HIDDEN = 32, DEPTH = 5, REPEATS = 3 };
    Network network = {.n_body = DEPTH};
    network_init(&network, n_inputs, n_outputs);
    network.inputs = new_array((size_t)n_inputs, sizeof(InputColumn));
    network.outputs = new_array((size_t)n_outputs, sizeof(OutputColumn));
    OWNED Column *columns = new_array((size_t)(n_inputs + n_outputs), sizeof(Column));
    double zeros[ROWS] = {0}, results[ROWS];
    for (int c = 0; c < n_inputs + n_outputs; c++)
        columns[c] = (Column){(char *)(c < n_inputs ? zeros : results), sizeof(double), AMS_DOUBLE};
    for (int c = 0; c < n_inputs; c++) network.inputs[c].scale = 1;
    for (int c = 0; c < n_outputs; c++) network.outputs[c].base = -1;
    bool built = true;
    for (int i = 0; i < DEPTH; i++)
        built &= !!add_layer(&network, i ? HIDDEN : n_inputs,
                             i < DEPTH - 1 ? HIDDEN : n_outputs + 1, SILU);

    uint8_t verdicts[ROWS];
    float scores[ROWS];
    OWNED float *scratch = aligned_zeros(1, scratch_bytes(&network));
    const KernelCall call = {ROWS,     columns, columns + n_inputs, 0,
                             verdicts, scores,  .scratch = scratch};
    double quickest = 0;
    for (int i = 0; built && scratch && i < REPEATS; i++) {
        const int64_t began = monotonic_ns();
        set->predict(&network, &call);
        const double seconds = SECONDS(monotonic_ns() - began);
        quickest = i ? fmin(quickest, seconds) : seconds;
    }
    network_free(&network);
    return quickest / ROWS;
}
