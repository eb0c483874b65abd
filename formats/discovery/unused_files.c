#include "formats/discovery/unused_files.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/text.h"
#include "formats/discovery/adapters.h"
#include "formats/discovery/pickles.h"
#include "formats/discovery/shard_names.h"
#include "io/placeholder.h"

enum { MAX_LEVELS = 3, MAX_FOLDERS = 256 };

#define PICKLE "@(bin|pt|pth|ckpt)"
#define VARIANT "@(fp16|bf16|fp32|ema|non_ema)"

/* Files for other runtimes, such as TensorFlow's, are copies, and are not even among these. A .pkl can hold anything,
 * so only its name can say that it has weights. */
static const char weights_files[] = "@(*.@(safetensors|uqff|onnx|npz|" PICKLE ")|*@(head|weight|classifier|proj)*.pkl)";
/* A tokenizer of speech or images is a model, so it is not among these. */
static const char other_binaries[] = "@(?(openvino_|text_)?(de)tokenizer*|*vocab*|*imatrix*).@(bin|npz)";

/* These files have the same weights in the publisher's own layout, or converted for ggml, OpenVINO or ONNX. */
static const char *const harmless_files[] = {
    "consolidated*",
    "@(ggml-|openvino_)*.bin",
    "@(encoder|decoder|decoder_with_past)_model*.onnx",
};

/* The words of a file's name that say how its weights are stored, and not which weights they are. */
static const char storage_word[] = "@(model|pytorch|diffusion|onnx|ggml|?(b)f?(p)@(16|32)|?(q)?(u)int[48]|q[2-8]?(f16)|"
                                   "bnb4|quant?(ized)|opt?(imized)|o[1-4]|avx2|avx512|vnni|arm64)";

static const char *const harmless_folders[] = {
    /* The publisher's own layout, and exports for other runtimes. */
    "@(original|vae_decoder|vae_encoder|metal|*.mlpackage|*.mlmodelc)",
    "?(*[-_])@(onnx|openvino|coreml|tflite|gguf)?([-_]*)",
    /* What a trainer leaves beside its result. */
    "@(checkpoint[-_]+([0-9])|last-checkpoint|global_step+([0-9])|runs|logs|wandb)",
};

/* Beside a pipeline's index, any other file of weights is the same model for other programs, under any name. */
static const char pipeline_additions[] = "*@(lora|lycoris|embed|inversion|adapter|controlnet)*";

typedef struct {
    Model *model;
    Arena scratch;
    NameTable used;     /* paths inside the model's folder, of files and of components */
    NameTable subjects; /* of the used files at the top; see subject_of() */
    unsigned folders_listed;
    Error *err;
} Audit;

static bool matches(const char *pattern, const char *name)
{
    return !fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD);
}

static bool matches_any(const char *const *patterns, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (matches(patterns[i], name))
            return true;
    }
    return false;
}

/* Reduces a file's name to the words that say which weights it has. That gives "vae." for vae.fp16.safetensors and
 * vae-00001-of-00002.bin, and "" for pytorch_model.bin. */
static const char *subject_of(const char *name, char subject[LIMIT_NAME_BYTES])
{
    const ShardName shard = shard_name_parse(name);
    const char *ending = strrchr(name, '.');
    size_t length = 0;
    subject[0] = 0;
    for (const char *at = name; ending && at < ending && length < LIMIT_NAME_BYTES;) {
        const bool is_variant = at > name && at[-1] == '.' && matches(VARIANT "[-.]*", at);
        const char *separators = is_variant ? "-." : "-_.";
        const size_t word_length = strcspn(at, at == shard.digits ? "." : separators);
        char word[LIMIT_NAME_BYTES];
        snprintf(word, sizeof word, "%.*s", (int)word_length, at);
        if (!is_variant && at != shard.digits && !matches(storage_word, word))
            length += (size_t)snprintf(subject + length, LIMIT_NAME_BYTES - length, "%s.", word);
        at += word_length + 1;
    }
    return subject;
}

static bool note_path(Audit *audit, const char *path)
{
    if (!path || !names_put(&audit->used, &audit->scratch, path, path, audit->err))
        return false;
    if (strchr(path, '/') || !(matches(weights_files, path) || text_ends_with(path, ".gguf")))
        return true;
    char subject[LIMIT_NAME_BYTES];
    const char *copy = arena_printf(&audit->scratch, audit->err, "%s", subject_of(path, subject));
    return copy && names_put(&audit->subjects, &audit->scratch, copy, copy, audit->err);
}

/* A NULL source is in no file. */
static bool note_source(Audit *audit, const Source *source)
{
    const char *folder = audit->model->folder->path;
    if (!source)
        return true;
    const char *path = source->path;
    if (strcmp(folder, ".")) {
        if (!text_starts_with(path, folder))
            return true;
        path += strlen(folder);
    }
    path += strspn(path, "/");
    if (names_get(&audit->used, path))
        return true;
    return note_path(audit, folder_listed_name(path, &audit->scratch, audit->err));
}

/* A NULL model has no files. */
static bool note_files_of(Audit *audit, const Model *model)
{
    if (!model)
        return true;
    list_each (const Source, source, &model->files_without_tensors) {
        if (!note_source(audit, source))
            return false;
    }
    list_each (const Tensor, tensor, &model->tensors) {
        if (!note_source(audit, tensor->source))
            return false;
        list_each (const Array, part, &tensor->parts) {
            if (!note_source(audit, part->span.source))
                return false;
        }
    }
    return true;
}

static bool note_used(Audit *audit, const List *offered)
{
    const Model *model = audit->model;
    list_each (const char, path, offered) {
        if (!note_path(audit, path))
            return false;
    }
    list_each (const Model, component, &model->components) {
        if (!note_path(audit, component->name))
            return false;
    }
    list_each (const char, name, &model->left_out_components) {
        if (!note_path(audit, name))
            return false;
    }
    list_each (const AppliedAdapter, adapter, &model->adapters) {
        if (!note_files_of(audit, adapter->model))
            return false;
    }
    return note_files_of(audit, model) && note_files_of(audit, model->base);
}

/* Whether it is X.bin or pytorch_X.bin beside X.safetensors, or another such twin of a file that is used. */
static bool has_used_twin(const Audit *audit, const char *path, const char *name)
{
    const char *bare_name = name + (text_starts_with(name, "pytorch_") ? strlen("pytorch_") : 0);
    char stem[LIMIT_NAME_BYTES];
    const int folder_bytes = (int)(strlen(path) - strlen(name));
    const int stem_bytes = (int)(strrchr(bare_name, '.') - bare_name);
    snprintf(stem, sizeof stem, "%.*s%.*s", folder_bytes, path, stem_bytes, bare_name);
    return names_get_joined(&audit->used, stem, ".safetensors") || names_get_joined(&audit->used, stem, ".gguf");
}

/* Where the model is a conversion, as GGUF and UQFF are, the folder may also hold the original. */
static bool is_original_beside_conversion(const Audit *audit, const char *name)
{
    if (!strcmp(audit->model->format, "uqff") && !strcmp(name, "residual.safetensors"))
        return true;
    return matches("@(gguf|uqff|onnx)", audit->model->format) &&
           matches("model?(-+([0-9])-of-+([0-9])).safetensors", name);
}

static bool is_unused_weights(const Audit *audit, const char *path, const char *name)
{
    return unused_files_is_weights(name) && !names_get(&audit->used, path) && !has_used_twin(audit, path, name) &&
           !pickles_is_training_state(name);
}

/* Whether the name differs from that of a used file, or from a model's usual name, only in how the weights are stored.
 */
static bool is_stored_otherwise(const Audit *audit, const char *name)
{
    /* Other safetensors of the same name are stray shards or another quantization, and the user may have meant them. */
    if (matches("*.@(safetensors|uqff)", name) && !matches("*." VARIANT "[-.]*", name))
        return false;
    char subject[LIMIT_NAME_BYTES];
    subject_of(name, subject);
    return !subject[0] || names_get(&audit->subjects, subject);
}

static bool is_copy(const Audit *audit, const char *name)
{
    if (folder_has(audit->model->folder, "model_index.json"))
        return !matches(pipeline_additions, name);
    return matches_any(harmless_files, COUNT_OF(harmless_files), name) || is_stored_otherwise(audit, name) ||
           is_original_beside_conversion(audit, name);
}

static bool review_file(Audit *audit, const char *name)
{
    Model *model = audit->model;
    const char *ending = strrchr(name, '.');
    const bool is_unfinished = ending && matches(UNFINISHED_ENDING, ending);
    const char *final_name = is_unfinished ? text_without_suffix(&audit->scratch, name, ending, audit->err) : name;
    if (!final_name)
        return false;
    /* An adapter here has a warning of its own. */
    if (!is_unused_weights(audit, final_name, final_name) || is_copy(audit, final_name) || adapters_is_file_name(name))
        return true;
    if (is_unfinished)
        return model_warn(model, audit->err, "unused_weights", "%s: %s is an unfinished download, and is left out",
                          model->folder->path, name);
    return model_warn(model, audit->err, "unused_weights",
                      "%s: %s is not among the files that were taken for the model; name it as the source to read it",
                      model->folder->path, name);
}

/* Sets `*has_weights` if the subfolder has unused ones, in it or below. A link is listed but not searched. */
static bool search(Audit *audit, const char *path, unsigned levels, bool *has_weights)
{
    if (matches_any(harmless_folders, COUNT_OF(harmless_folders), text_after_last(path, '/')) ||
        names_get(&audit->used, path))
        return true;
    audit->folders_listed++;
    if (audit->folders_listed > MAX_FOLDERS)
        return true;
    AUTO_ARENA Arena scratch = {0};
    Error problem;
    const Folder *folder = folder_enter(audit->model->folder, path, &scratch, &problem);
    if (!folder)
        return error_is_lasting(&problem, audit->err);

    list_each (const char, name, &folder->names) {
        const char *inner = text_join_path(&scratch, path, name, audit->err);
        if (!inner)
            return false;
        const bool is_merged = audit->model->adapters.count && adapters_is_file_name(name);
        if (is_unused_weights(audit, inner, name) && !is_merged)
            *has_weights = true;
        if (*has_weights)
            return true;
        /* Data sets have many thousands of files, and a name with an ending is hardly ever a folder. */
        Entry entry = {0};
        if (levels > 1 && !matches("*.+([a-z])", name) && !folder_look_up(folder, name, &entry, audit->err))
            return false;
        if (entry.is_folder && !search(audit, inner, entry.is_link ? 1 : levels - 1, has_weights))
            return false;
    }
    return true;
}

static bool review_entry(Audit *audit, const char *name)
{
    Model *model = audit->model;
    Entry entry;
    if (names_get(&audit->used, name))
        return true;
    if (!folder_look_up(model->folder, name, &entry, audit->err))
        return false;
    if (!entry.is_folder)
        return review_file(audit, name);
    bool has_weights = false;
    if (!search(audit, name, entry.is_link ? 1 : MAX_LEVELS, &has_weights))
        return false;
    if (!has_weights)
        return true;
    return model_warn(model, audit->err, "unused_weights",
                      "%s: the subfolder %s has weights that are no part of this model; name it as the source to read "
                      "them",
                      model->folder->path, name);
}

bool unused_files_is_weights(const char *name)
{
    return matches(weights_files, name) && !matches(other_binaries, name);
}

static bool review_folder(Audit *audit)
{
    list_each (const char, name, &audit->model->folder->names) {
        if (!review_entry(audit, name))
            return false;
    }
    return true;
}

bool unused_files_warn(Model *model, const List *offered, Error *err)
{
    Audit audit = {.model = model, .err = err};
    const bool is_done = note_used(&audit, offered) && review_folder(&audit);
    arena_free(&audit.scratch);
    return is_done;
}
