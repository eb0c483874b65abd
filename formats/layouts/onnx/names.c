#include "formats/layouts/onnx/names.h"

#include <fnmatch.h>
#include <string.h>

#include "architectures/module_names.h"
#include "base/text.h"
#include "formats/layouts/onnx/weights.h"

typedef struct {
    Array *array;
    const Recipe *recipe; /* or NULL */
    const OnnxNode *user; /* the first product whose second factor it is */
    const char *stem;
    const char *original; /* the name of its transpose, or NULL */
} Shown;

typedef struct {
    Model *model;
    OnnxGraph *graph;
    Arena *scratch;
    List shown;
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

static bool list_shown(Naming *naming, const NameTable *recipes)
{
    list_each (Array, array, &naming->graph->store.arrays) {
        const Recipe *recipe = names_get(recipes, array->name);
        if (array->is_taken && !recipe)
            continue;
        const Shown described = {array, recipe, .stem = recipe ? stem_of(naming, array->name) : array->name};
        const Shown *shown =
            described.stem ? arena_copy(naming->scratch, &described, sizeof described, naming->err) : NULL;
        if (!list_push(&naming->shown, naming->scratch, shown, naming->err) ||
            !names_put(&naming->by_value, naming->scratch, array->name, shown, naming->err))
            return false;
    }
    return true;
}

static Shown *input_of(const Naming *naming, const OnnxNode *node, size_t index)
{
    return onnx_has_input(node, index) ? names_get(&naming->by_value, node->inputs.items[index]) : NULL;
}

static unsigned rank_of(const Shown *shown)
{
    return shown->recipe ? onnx_rank_of(shown->recipe) : shown->array->shape.rank;
}

static bool find_users(Naming *naming)
{
    list_each (const OnnxNode, node, &naming->graph->nodes) {
        const Shown *shown = input_of(naming, node, 0);
        if (shown && !strcmp(node->op_type, "DequantizeLinear") &&
            !names_put(&naming->by_value, naming->scratch, node->output, shown, naming->err))
            return false;
        if (shown && !strcmp(node->op_type, "Identity") &&
            !model_withhold_checkpoint(naming->model, naming->err,
                                       "the exporter stored %s and %s once, since they are equal", shown->stem,
                                       node->output))
            return false;
    }
    list_each (const OnnxNode, node, &naming->graph->nodes) {
        Shown *shown =
            fnmatch("MatMul?(Integer|NBits|Bnb4)", node->op_type, FNM_EXTMATCH) ? NULL : input_of(naming, node, 1);
        if (shown && !shown->user && rank_of(shown) == 2)
            shown->user = node;
    }
    return true;
}

/* "/layers.0/mlp/mlp.2/MatMul" is of the module layers.0.mlp.2. */
static const char *weight_at(const Naming *naming, const char *path)
{
    char *name = arena_array(&naming->model->arena, strlen(path) + sizeof "weight", 1, naming->err);
    char *end = name;
    const char *last = strrchr(path, '/');
    for (const char *part = path + 1, *next; name && part <= last; part = next) {
        const size_t length = strcspn(part, "/");
        next = part + length + 1;
        if (next > last || strncmp(part, next, length) || next[length] != '.')
            end = stpcpy(mempcpy(end, part, length), ".");
    }
    if (name)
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

static bool find_original_of_genai(const Naming *naming, Shown *shown)
{
    const char *stem = shown->stem;
    if (!fnmatch("*.MatMul.weight?(_Q[248]G+([0-9]))", stem, FNM_EXTMATCH) && rank_of(shown) == 2) {
        shown->original = without_operator(naming, stem, ".MatMul.weight", ".weight");
        return shown->original != NULL;
    }
    if (text_ends_with(stem, ".Add.bias"))
        shown->stem = without_operator(naming, stem, ".Add.bias", ".bias");
    return shown->stem != NULL;
}

static bool find_original(const Naming *naming, Shown *shown)
{
    if (naming->model->dialect == DIALECT_ONNX_GENAI)
        return find_original_of_genai(naming, shown);
    const char *stem = shown->stem;
    const char *path = shown->user ? shown->user->name : NULL;
    if (!path)
        return true;
    if (text_ends_with(stem, "_Transposed"))
        return (shown->original = text_without_suffix(&naming->model->arena, stem, "_Transposed", naming->err));
    /* onnxruntime 1.17 turned a Gemm into this, and kept the name. GPT-2's Conv1D was [in, out] already. */
    if (text_ends_with(stem, ".weight") && strstr(path, "Gemm_MatMul") && !is_conv1d(stem))
        return (shown->original = stem);
    const bool is_path = path[0] == '/' && strrchr(path, '/') > path + 1;
    return !is_path || !(text_starts_with(stem, "onnx::") || text_ends_with(stem, "_transposed")) ||
           (shown->original = weight_at(naming, path));
}

/* Tensors that would have the same name keep their stems. */
static bool settle_names(Naming *naming)
{
    NameTable owners = {0};
    list_each (Shown, shown, &naming->shown) {
        if (!find_original(naming, shown))
            return false;
        const char *name = shown->original ? shown->original : shown->stem;
        Shown *rival = names_get(&owners, name);
        if (rival)
            rival->original = shown->original = NULL;
        else if (!names_put(&owners, naming->scratch, name, shown, naming->err))
            return false;
    }
    return true;
}

/* A module's parameter has a dotted path. Optimizers give what they fuse names such as Attention_0_qkv_weight. */
static bool is_generated_name(const char *stem)
{
    return !strchr(stem, '.') || !fnmatch("@(onnx::*|val_*|_v_*|/*|[0-9]*|*.attribute|*#*)", stem, FNM_EXTMATCH);
}

/* Keeps the graph's own constants out of the checkpoint, and withholds that if a weight has lost its name. */
static bool review(const Naming *naming, const Shown *shown)
{
    Model *model = naming->model;
    Array *array = shown->array;
    if (shown->original)
        return true;
    /* transformers computes the rotations from the config. */
    if (model->dialect == DIALECT_ONNX_GENAI && !fnmatch("@(cos|sin)_cache*", shown->stem, FNM_EXTMATCH)) {
        array->is_runtime_only = true;
        return true;
    }
    if (shown->user && !is_conv1d(shown->stem))
        return model_warn_and_withhold(
            model, naming->err, "unrecovered_name",
            "nothing says which layer %s belongs to, so it is shown as the graph has it, as [inputs, outputs]",
            shown->stem);
    if (shown->user)
        return model_warn(model, naming->err, "unrecovered_name",
                          "%s is shown as the graph has it, as [inputs, outputs], which is right for a Conv1D layer",
                          shown->stem);
    const bool is_integer = !shown->recipe && type_is_integer(array->type);
    const bool is_codes = is_integer && element_traits[array->type].bytes == 1 && text_ends_with(array->name, "weight");
    const bool is_generated = is_generated_name(shown->stem);
    array->is_runtime_only =
        !shown->recipe && !is_codes &&
        (is_integer || shown->stem[0] == '/' || (is_generated && shape_elements(&array->shape) <= 1));
    return array->is_runtime_only || (!is_generated && !is_codes) ||
           model_withhold_checkpoint(model, naming->err,
                                     "nothing says which of the original's tensors %s is, or what its values are",
                                     shown->stem);
}

static bool add_shown(const Naming *naming, const Shown *shown, const char *stray_reason)
{
    Model *model = naming->model;
    if (stray_reason)
        return onnx_add_undecodable(model, shown->array, stray_reason, naming->err);
    if (!review(naming, shown))
        return false;
    const char *name = shown->original ? shown->original : shown->stem;
    if (shown->recipe)
        return onnx_add_weight(model, &naming->graph->store, shown->recipe, name, shown->original, naming->err);
    return onnx_add_plain(model, shown->array, name, shown->original, naming->err);
}

bool onnx_add_tensors(Model *model, OnnxGraph *graph, const NameTable *recipes, const NameTable *strays, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(&model->arena);
    Naming naming = {model, graph, &scratch, .err = err};
    if (!list_shown(&naming, recipes) || !find_users(&naming) || !settle_names(&naming))
        return false;
    list_each (const Shown, shown, &naming.shown) {
        if (!add_shown(&naming, shown, names_get(strays, shown->array->name)))
            return false;
    }
    return true;
}
