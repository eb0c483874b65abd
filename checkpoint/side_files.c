#include "checkpoint/side_files.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

enum { MAX_SIDE_FILES = 512 };

typedef enum { SIDE_NONE, SIDE_SETTINGS, SIDE_TOKENIZER, SIDE_VOCABULARY, SIDE_CODE } SideKind;

/* This lists what is wanted, since no list could name every quantizer's own files. The first match decides. */
static const struct {
    const char *pattern;
    SideKind kind;
} side_patterns[] = {
    {"*.safetensors*", SIDE_NONE},
    {"*.py", SIDE_CODE},
    {"tokenizer.json", SIDE_VOCABULARY},
    {"tokenizer*.model*", SIDE_VOCABULARY},
    {"*.model", SIDE_VOCABULARY},
    {"*.spm", SIDE_VOCABULARY},
    {"*.tiktoken", SIDE_VOCABULARY},
    {"*vocab*.json", SIDE_VOCABULARY},
    {"*vocab*.txt", SIDE_VOCABULARY},
    {"tekken.json", SIDE_VOCABULARY},
    {"tokenizer*.json", SIDE_TOKENIZER},
    {"merges.txt", SIDE_TOKENIZER},
    {"bpe.codes", SIDE_TOKENIZER},
    {"added_tokens.json", SIDE_TOKENIZER},
    {"special_tokens_map.json", SIDE_TOKENIZER},
    {"normalizer.json", SIDE_TOKENIZER},
    {"chat_template*.json", SIDE_SETTINGS},
    {"*.jinja", SIDE_SETTINGS},
    {"generation_config.json", SIDE_SETTINGS},
    {"*processor_config.json", SIDE_SETTINGS},
    {"feature_extractor_config.json", SIDE_SETTINGS},
    {"scheduler_config.json", SIDE_SETTINGS},
    {"model_index.json", SIDE_SETTINGS},
    {"modules.json", SIDE_SETTINGS},
    {"sentence_bert_config.json", SIDE_SETTINGS},
    {"config_sentence_transformers.json", SIDE_SETTINGS},
};

typedef struct {
    Checkpoint *checkpoint;
    Model *model;
    bool wants_code, wants_tokenizer;
} Collector;

static SideKind kind_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(side_patterns); i++) {
        if (!fnmatch(side_patterns[i].pattern, name, 0))
            return side_patterns[i].kind;
    }
    return SIDE_NONE;
}

static bool is_wanted(const Collector *collector, SideKind kind)
{
    if (kind == SIDE_CODE)
        return collector->wants_code;
    if (kind == SIDE_TOKENIZER || kind == SIDE_VOCABULARY)
        return collector->wants_tokenizer;
    return kind == SIDE_SETTINGS;
}

static bool add_file(const Collector *collector, const Folder *folder, const char *name, Error *err)
{
    Checkpoint *checkpoint = collector->checkpoint;
    if (names_get(&checkpoint->files_by_name, name))
        return true;
    if (checkpoint->files.count == MAX_SIDE_FILES)
        return fail_file(err, ERROR_LIMIT, "%s: past the limit of %d side files", folder->path, MAX_SIDE_FILES);
    Error problem;
    const Source *source = folder_source(folder, name, CONTENT_OPAQUE, checkpoint->arena, &problem);
    if (!source)
        return error_is_lasting(&problem, err) &&
               model_warn(collector->model, err, "side_file_left_out", "checkpoint/ lacks %s", problem.text);
    if (!strchr(name, '/') && kind_of(name) == SIDE_VOCABULARY)
        checkpoint->has_tokenizer = true;
    return checkpoint_add_file(checkpoint, &(CheckpointFile){.name = name, .source = source}, err);
}

/* A module of sentence-transformers, such as 2_Dense, has a config and small weights of its own. A pipeline's component
 * without weights names its config after its kind, as in guider_config.json. */
static bool is_part_of_module(const Folder *folder, const char *name)
{
    if (text_ends_with(name, "_config.json"))
        return !strstr(name, "quant");
    if (!strcmp(name, "pytorch_model.bin"))
        return !folder_has(folder, "model.safetensors");
    return !strcmp(name, "config.json") || !strcmp(name, "model.safetensors");
}

static bool add_subfolder(const Collector *collector, const Folder *folder, const char *subfolder, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const Folder *inner = folder_enter(folder, subfolder, &scratch, err);
    if (!inner)
        return false;
    list_each (const char, name, &inner->names) {
        if (!is_wanted(collector, kind_of(name)) && !is_part_of_module(inner, name))
            continue;
        const char *path = arena_printf(collector->checkpoint->arena, err, "%s/%s", subfolder, name);
        if (!path || !add_file(collector, folder, path, err))
            return false;
    }
    return true;
}

/* Side folders hold chat templates, or the modules of a sentence-transformers model, such as 1_Pooling. */
static bool names_side_folder(const Folder *folder, const char *name)
{
    return text_ends_with(name, "chat_templates") ||
           (!fnmatch("[0-9]_*", name, 0) && folder_has(folder, "modules.json"));
}

bool side_files_add(Checkpoint *checkpoint, Model *model, const Model *owner, Error *err)
{
    /* Without a config nothing refers to code, and two tokenizers must not be mixed. */
    const Collector collector = {
        .checkpoint = checkpoint,
        .model = model,
        .wants_code = owner->config || owner->components.count,
        .wants_tokenizer = !checkpoint->has_tokenizer,
    };
    /* When the model is opened again, a base's files must come back as they were, like the model's own. */
    Folder owners_folder = *owner->folder;
    owners_folder.kept = model->folder->kept;
    const Folder *folder = &owners_folder;
    list_each (const char, name, &folder->names) {
        if (is_wanted(&collector, kind_of(name)) && !add_file(&collector, folder, name, err))
            return false;
        if (!names_side_folder(folder, name))
            continue;
        Entry entry;
        if (!folder_look_up(folder, name, &entry, err))
            return false;
        if (entry.is_folder && !add_subfolder(&collector, folder, name, err))
            return false;
    }
    list_each (const char, name, &owner->side_folders) {
        if (!add_subfolder(&collector, folder, name, err))
            return false;
    }
    return true;
}
