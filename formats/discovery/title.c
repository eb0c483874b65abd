#include "formats/discovery/title.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "formats/discovery/shard_names.h"
#include "io/checksum.h"
#include "io/hub_cache.h"

/* Names such as wan2.1-t2v have dots of their own, so only known extensions are cut. UQFF numbers its shards there. */
static const char extensions[] = "@(.@(safetensors|sft|gguf|onnx|bin|pt|pth|ckpt)|?(-+([0-9])).uqff)";
static const char usual_stems[] = "?(model|diffusion_pytorch_model|pytorch_model|output)?(.@(fp16|bf16|fp32))";

static void cut_shard_numbers(char *name)
{
    const ShardName shard = shard_name_parse(name);
    if (!shard.count)
        return;
    char *start = name + (shard.digits - name);
    const char *rest = strchr(start, '.');
    if (start > name && strchr("-_.", start[-1]))
        start--;
    memmove(start, rest, strlen(rest) + 1);
}

static void cut_extension(char *name)
{
    for (char *at = name; *at; at++) {
        if (!fnmatch(extensions, at, FNM_EXTMATCH)) {
            *at = 0;
            return;
        }
    }
}

static char *stem_of(const char *path, Arena *arena, Error *err)
{
    char *name = folder_listed_name(text_after_last(path, '/'), arena, err);
    if (!name)
        return NULL;
    cut_shard_numbers(name);
    cut_extension(name);
    return name;
}

/* Returns the stem that the files of all the tensors have, or else "". */
static const char *common_stem(const Model *model, Arena *arena, Error *err)
{
    NameTable seen = {0};
    const char *common = NULL;
    list_each (const Tensor, tensor, &model->tensors) {
        const char *path = source_file(tensor->source)->path;
        if (names_get(&seen, path))
            continue;
        const char *stem = stem_of(path, arena, err);
        if (!stem || !names_put(&seen, arena, path, path, err))
            return NULL;
        if (common && strcmp(common, stem))
            return "";
        common = stem;
    }
    return common ? common : "";
}

/* The blobs of Ollama's store and of the Hugging Face cache have such names. */
static bool is_hash(const char *stem)
{
    const char *digits = fnmatch("sha256[-:]*", stem, 0) ? stem : stem + strlen("sha256-");
    return strspn(digits, "0123456789abcdef") == SHA256_DIGITS && !digits[SHA256_DIGITS];
}

static const char *stated_title(const Model *model)
{
    static const char *const keys[] = {"general.name", "modelspec.title"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *title = json_member(model->metadata, keys[i]);
        if (json_is_text(title) && json_string_length(title))
            return json_string_value(title);
    }
    return "model";
}

static const char *name_of_folder(const Folder *folder, Arena *arena, Error *err)
{
    const char *real_path = folder->directory->real_path;
    char *path = arena_printf(arena, err, "%s", real_path ? real_path : folder->path);
    if (!path)
        return NULL;
    for (size_t length = strlen(path); length && path[length - 1] == '/'; length--)
        path[length - 1] = 0;
    return hub_cache_folder_name(path, arena, err);
}

const char *title_of_model(Model *model, const char *file, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *name = file ? stem_of(file, &scratch, err) : common_stem(model, &scratch, err);
    if (name && !fnmatch(usual_stems, name, FNM_EXTMATCH))
        name = name_of_folder(model->folder, &scratch, err);
    if (!name)
        return NULL;
    if (!*name || is_hash(name))
        return stated_title(model);
    return text_from_bytes(&model->arena, name, strlen(name), err);
}
