#include "formats/layouts/onnx/names.h"

#include <fnmatch.h>
#include <string.h>

#include "architectures/module_names.h"
#include "base/text.h"
#include "formats/layouts/onnx/weights.h"

/* An array of the graph that becomes a tensor of the model. */
typedef struct {
    Array *array;
    const Recipe *recipe; /* or NULL */
    const OnnxNode *user; /* the first product whose second factor it is */
    const char *stem;
    const char *original; /* the name of its transpose, or NULL */
} Initializer;

typedef struct {
    Model *model;
    OnnxGraph *graph;
    Arena *scratch;
    List initializers;
    NameTable by_value; /* from the name of an initializer, or of what DequantizeLinear makes of it */
    Error *err;
} Naming;

static const char *stem_of(const Naming *naming, const char *name)
{
    static const char *const endings[] = {"_quantized", "_DQ_Q4", "_DQ_Q8", "_Q2", "_Q4", "_Q8", "_Bnb4", ""};
    const char *const *ending = endings;
    while (!text_ends_with(name, *ending))
        ending++;
    return text_without_suffix(&naming->model->arena, name, *ending, naming->err);
}

static bool list_initializers(Naming *naming, const NameTable *recipes)
{
    list_each (Array, array, &naming->graph->store.arrays) {
        const Recipe *recipe = names_get(recipes, array->name);
        if (array->is_taken && !recipe)
            continue;
        const char *stem = recipe ? stem_of(naming, array->name) : array->name;
        if (!stem)
            return false;
        const Initializer described = {.array = array, .recipe = recipe, .stem = stem};
        const Initializer *initializer = arena_copy(naming->scratch, &described, sizeof described, naming->err);
        if (!list_push(&naming->initializers, naming->scratch, initializer, naming->err))
            return false;
        if (!names_put(&naming->by_value, naming->scratch, array->name, initializer, naming->err))
            return false;
    }
    return true;
}

static Initializer *input_of(const Naming *naming, const OnnxNode *node, size_t index)
{
    return onnx_has_input(node, index) ? names_get(&naming->by_value, node->inputs.items[index]) : NULL;
}

static unsigned rank_of(const Initializer *initializer)
{
    return initializer->recipe ? onnx_rank_of(initializer->recipe) : initializer->array->shape.rank;
}

static bool find_users(Naming *naming)
{
    list_each (const OnnxNode, node, &naming->graph->nodes) {
        const Initializer *initializer = input_of(naming, node, 0);
        if (!initializer)
            continue;
        if (!strcmp(node->op_type, "DequantizeLinear") &&
            !names_put(&naming->by_value, naming->scratch, node->output, initializer, naming->err))
            return false;
        if (!strcmp(node->op_type, "Identity") &&
            !model_withhold_checkpoint(naming->model, naming->err,
                                       "the exporter stored %s and %s once, since they are equal", initializer->stem,
                                       node->output))
            return false;
    }
    list_each (const OnnxNode, node, &naming->graph->nodes) {
        if (fnmatch("MatMul?(Integer|NBits|Bnb4)", node->op_type, FNM_EXTMATCH))
            continue;
        Initializer *initializer = input_of(naming, node, 1);
        if (initializer && !initializer->user && rank_of(initializer) == 2)
            initializer->user = node;
    }
    return true;
}

/* Turns a node's path into the name of its module's weight: "/layers.0/mlp/mlp.2/MatMul" gives layers.0.mlp.2.weight.
 * A part that the next one repeats is left out. */
static const char *weight_at(const Naming *naming, const char *path)
{
    char *name = arena_array(&naming->model->arena, strlen(path) + sizeof "weight", 1, naming->err);
    if (!name)
        return NULL;
    char *end = name;
    const char *last = strrchr(path, '/');
    for (const char *part = path + 1; part <= last;) {
        const size_t length = strcspn(part, "/");
        const char *next = part + length + 1;
        const bool is_repeated = next <= last && !strncmp(part, next, length) && next[length] == '.';
        if (!is_repeated) {
            end = mempcpy(end, part, length);
            end = stpcpy(end, ".");
        }
        part = next;
    }
    memcpy(end, "weight", sizeof "weight");
    return name;
}

static bool is_conv1d(const char *stem)
{
    const char *last = strrchr(stem, '.');
    const char *dot = last ? memrchr(stem, '.', (size_t)(last - stem)) : NULL;
    return !fnmatch("@(" GPT2_LAYER_NAMES ").weight", dot ? dot + 1 : stem, FNM_EXTMATCH);
}

/* onnxruntime-genai's builder puts the operator between a module's name and its parameter's. */
static const char *without_operator(const Naming *naming, const char *stem, const char *infix, const char *parameter)
{
    const int module_bytes = (int)(strstr(stem, infix) - stem);
    return arena_printf(&naming->model->arena, naming->err, "%.*s%s", module_bytes, stem, parameter);
}

static bool find_original_of_genai(const Naming *naming, Initializer *initializer)
{
    const char *stem = initializer->stem;
    if (!fnmatch("*.MatMul.weight?(_Q[248]G+([0-9]))", stem, FNM_EXTMATCH) && rank_of(initializer) == 2) {
        initializer->original = without_operator(naming, stem, ".MatMul.weight", ".weight");
        return initializer->original != NULL;
    }
    if (text_ends_with(stem, ".Add.bias"))
        initializer->stem = without_operator(naming, stem, ".Add.bias", ".bias");
    return initializer->stem != NULL;
}

static bool find_original(const Naming *naming, Initializer *initializer)
{
    if (naming->model->dialect == DIALECT_ONNX_GENAI)
        return find_original_of_genai(naming, initializer);
    const char *stem = initializer->stem;
    const char *path = initializer->user ? initializer->user->name : NULL;
    if (!path)
        return true;
    if (text_ends_with(stem, "_Transposed")) {
        initializer->original = text_without_suffix(&naming->model->arena, stem, "_Transposed", naming->err);
        return initializer->original != NULL;
    }
    /* onnxruntime 1.17 turned a Gemm into this, and kept the name. GPT-2's Conv1D was [in, out] already. */
    if (text_ends_with(stem, ".weight") && strstr(path, "Gemm_MatMul") && !is_conv1d(stem)) {
        initializer->original = stem;
        return true;
    }
    const bool is_path = path[0] == '/' && strrchr(path, '/') > path + 1;
    const bool was_renamed = text_starts_with(stem, "onnx::") || text_ends_with(stem, "_transposed");
    if (!is_path || !was_renamed)
        return true;
    initializer->original = weight_at(naming, path);
    return initializer->original != NULL;
}

/* Tensors that would have the same name keep their stems. */
static bool settle_names(Naming *naming)
{
    NameTable owners = {0};
    list_each (Initializer, initializer, &naming->initializers) {
        if (!find_original(naming, initializer))
            return false;
        const char *name = initializer->original ? initializer->original : initializer->stem;
        Initializer *rival = names_get(&owners, name);
        if (rival) {
            rival->original = NULL;
            initializer->original = NULL;
        } else if (!names_put(&owners, naming->scratch, name, initializer, naming->err)) {
            return false;
        }
    }
    return true;
}

/* A module's parameter has a dotted path. Optimizers give what they fuse names such as Attention_0_qkv_weight. */
static bool is_generated_name(const char *stem)
{
    return !strchr(stem, '.') || !fnmatch("@(onnx::*|val_*|_v_*|/*|[0-9]*|*.attribute|*#*)", stem, FNM_EXTMATCH);
}

/* Keeps the graph's own constants out of the checkpoint, and withholds that if a weight has lost its name. */
static bool review(const Naming *naming, const Initializer *initializer)
{
    Model *model = naming->model;
    Array *array = initializer->array;
    if (initializer->original)
        return true;
    /* transformers computes the rotations from the config. */
    if (model->dialect == DIALECT_ONNX_GENAI && !fnmatch("@(cos|sin)_cache*", initializer->stem, FNM_EXTMATCH)) {
        array->is_runtime_only = true;
        return true;
    }
    if (initializer->user && !is_conv1d(initializer->stem))
        return model_warn_and_withhold(
            model, naming->err, "unrecovered_name",
            "nothing says which layer %s belongs to, so it is shown as the graph has it, as [inputs, outputs]",
            initializer->stem);
    if (initializer->user)
        return model_warn(model, naming->err, "unrecovered_name",
                          "%s is shown as the graph has it, as [inputs, outputs], which is right for a Conv1D layer",
                          initializer->stem);
    const bool is_integer = !initializer->recipe && type_is_integer(array->type);
    const bool is_codes = is_integer && element_traits[array->type].bytes == 1 && text_ends_with(array->name, "weight");
    const bool is_generated = is_generated_name(initializer->stem);
    array->is_runtime_only =
        !initializer->recipe && !is_codes &&
        (is_integer || initializer->stem[0] == '/' || (is_generated && shape_elements(&array->shape) <= 1));
    if (array->is_runtime_only || (!is_generated && !is_codes))
        return true;
    return model_withhold_checkpoint(model, naming->err,
                                     "nothing says which of the original's tensors %s is, or what its values are",
                                     initializer->stem);
}

static bool add_initializer(const Naming *naming, const Initializer *initializer, const char *stray_reason)
{
    Model *model = naming->model;
    if (stray_reason)
        return onnx_add_undecodable(model, initializer->array, stray_reason, naming->err);
    if (!review(naming, initializer))
        return false;
    const char *name = initializer->original ? initializer->original : initializer->stem;
    const bool transposes = initializer->original != NULL;
    if (initializer->recipe)
        return onnx_add_weight(model, &naming->graph->store, initializer->recipe, name, transposes, naming->err);
    return onnx_add_plain(model, initializer->array, name, transposes, naming->err);
}

bool onnx_add_tensors(Model *model, OnnxGraph *graph, const NameTable *recipes, const NameTable *strays, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(&model->arena);
    Naming naming = {.model = model, .graph = graph, .scratch = &scratch, .err = err};
    if (!list_initializers(&naming, recipes))
        return false;
    if (!find_users(&naming) || !settle_names(&naming))
        return false;
    list_each (const Initializer, initializer, &naming.initializers) {
        if (!add_initializer(&naming, initializer, names_get(strays, initializer->array->name)))
            return false;
    }
    return true;
}
