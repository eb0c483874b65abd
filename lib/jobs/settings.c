#include "lib/jobs/settings.h"

#include <fnmatch.h>
#include <string.h>

#include "lib/options.h"

JobSettings job_settings_default(Arena *arena)
{
    return (JobSettings){.arena = arena, .dtype = TYPE_UNKNOWN};
}

static bool set_dtype(JobSettings *settings, const char *value, Error *err)
{
    static const char *const spellings[FLOAT_OUTPUTS] = {
        [TYPE_F16] = "?(torch.)@(@(f|fp|float)16|half)",
        [TYPE_F32] = "?(torch.)@(@(f|fp|float)32|float)",
        [TYPE_BF16] = "?(torch.)@(bf|bfloat)16",
    };
    settings->keeps_plain = !strcmp(value, "keep");
    settings->dtype = TYPE_UNKNOWN;
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        if (!fnmatch(spellings[type], value, FNM_EXTMATCH | FNM_CASEFOLD))
            settings->dtype = type;
    }
    if (!settings->keeps_plain && settings->dtype == TYPE_UNKNOWN)
        return fail_as(err, ERROR_MISUSE, "%s is no dtype; expected fp16, fp32 or bf16", value);
    return true;
}

/* Gives the value's position, from 1, among words that "|" separates. Any other value gives 0 and an error. */
static unsigned choose(const char *name, const char *value, const char *words, Error *err)
{
    unsigned place = 1;
    for (const char *word = words; *word; place++) {
        const size_t length = strcspn(word, "|");
        if (length == strlen(value) && !strncmp(word, value, length))
            return place;
        word += length;
        if (*word == '|')
            word++;
    }
    error_set(err, ERROR_MISUSE, "%s is %s; expected %s", name, value, words);
    return 0;
}

static bool set_value(JobSettings *settings, const char *name, const char *value, Error *err)
{
    if (!strcmp(name, "dtype"))
        return set_dtype(settings, value, err);
    if (!strcmp(name, "only"))
        return list_push(&settings->globs, settings->arena, value, err);
    if (!strcmp(name, "shard_size")) {
        settings->has_shard_bytes = true;
        return options_parse_size(value, &settings->shard_bytes, err);
    }
    /* Each list of words is in the order of its enum, whose 0 is the default. */
    if (!strcmp(name, "names")) {
        settings->names = choose("the value", value, "stored|checkpoint", err);
        return settings->names;
    }
    if (!strcmp(name, "sort")) {
        settings->sorting = choose("the value", value, "rmse|relative|max|name", err);
        return settings->sorting;
    }
    if (!strcmp(name, "by")) {
        settings->grouping = choose("the value", value, "layer|role", err);
        return settings->grouping;
    }
    settings->html = value;
    return true;
}

bool job_settings_set(JobSettings *settings, const char *name, const char *value, Error *err)
{
    const bool is_flag = !strcmp(name, "single_file");
    if (is_flag && value)
        return fail_as(err, ERROR_MISUSE, "%s takes no value", name);
    if (!is_flag && !value)
        return fail_as(err, ERROR_MISUSE, "%s needs a value", name);
    if (is_flag)
        settings->is_single_file = true;
    else if (!set_value(settings, name, value, err))
        return false;
    if (settings->is_single_file && settings->has_shard_bytes)
        return fail_as(err, ERROR_MISUSE, "a single file has no shard size");
    return true;
}

bool job_settings_parse(JobSettings *settings, const char *text, const char *allowed, Error *err)
{
    List items = {0};
    if (!options_split(text ? text : "", &items, settings->arena, err))
        return false;
    list_each (char, name, &items) {
        char *equals = strchr(name, '=');
        if (equals)
            *equals = 0;
        if (!choose("a setting", name, allowed, err))
            return false;
        if (!job_settings_set(settings, name, equals ? equals + 1 : NULL, err))
            return fail_in(err, "%s", name);
    }
    return true;
}
