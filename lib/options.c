#include "lib/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "io/cpus.h"

enum { MAX_THREADS = 256, MAX_DEFAULT_THREADS = 16, MAX_ADAPTERS = 16 };

const char options_help[] =
    "  variant=NAME     one quantization of several\n"
    "  revision=NAME    a branch, tag or commit of a model in the Hugging Face cache (default main)\n"
    "  cache_dir=PATH   the Hugging Face cache in which names are looked up\n"
    "  base=PATH        a model that supplies missing tensors, config and tokenizer\n"
    "  adapter=PATH[@N] a LoRA to merge into the weights, at strength N (default 1); may be repeated\n"
    "  mmproj=PATH      a GGUF model's vision file, to join into the checkpoint\n"
    "  cache_size=SIZE  the budget for decoded pages, as 64M or 2G (default 256M)\n"
    "  shard_size=SIZE  the most that a shard of the checkpoint holds (default 5 GB)\n"
    "  threads=N        threads that decode ahead or in parallel (default: the CPUs, up to 16)\n"
    "  verify           check the model's checksums first\n"
    "  layout=BITS:...  state a Cellpose or trellis byte layout instead of inferring it\n"
    "  simd=LEVEL       use no more than scalar, neon, avx2 or avx512\n"
    "  push, nopush     push pages to the kernel ahead of a reader (default nopush)\n"
    "  direct           let read() bypass the kernel's page cache, for one pass in large reads\n"
    "  follow_links     trust symlinks that lead out of the model's folder\n"
    "  f8q8_divisor=N   416 as in mistral.rs (default), or 448 for a writer with true E4M3\n";

Options options_default(void)
{
    const unsigned cpus = cpus_available();
    return (Options){
        .runtime = {.cache_size = 256 * MIB,
                    .threads = cpus && cpus < MAX_DEFAULT_THREADS ? cpus : MAX_DEFAULT_THREADS},
        .open = {.simd = simd_best(SIMD_LEVELS - 1), .shard_bytes = 5000000000, .f8q8_divisor = 416},
    };
}

void options_free(Options *options)
{
    arena_free(&options->arena);
}

static bool add_layout(Options *options, const char *value, Error *err)
{
    return list_push(&options->open.layouts, &options->arena, value, err);
}

static bool add_adapter(Options *options, const char *value, Error *err)
{
    if (options->adapters.count == MAX_ADAPTERS)
        return fail_as(err, ERROR_LIMIT, "it is past the limit of %d adapters", MAX_ADAPTERS);
    return list_push(&options->adapters, &options->arena, value, err);
}

bool options_parse_size(const char *value, uint64_t *size, Error *err)
{
    static const char units[] = "KMGT";
    char *end;
    uint64_t bytes = strtoull(value, &end, 10);
    const int letter = toupper((unsigned char)*end);
    const char *unit = letter ? strchr(units, letter) : NULL;
    if (unit) {
        bytes = size_mul(bytes, KIB << 10 * (unit - units));
        end++;
        if (!strcasecmp(end, "iB") || !strcasecmp(end, "B"))
            end += strlen(end);
    }
    *size = bytes;
    if (!isdigit((unsigned char)value[0]) || *end || bytes > INT64_MAX)
        return fail_as(err, ERROR_MISUSE, "expected a size such as 64M or 2G");
    return true;
}

static bool set_cache_size(Options *options, const char *value, Error *err)
{
    return options_parse_size(value, &options->runtime.cache_size, err);
}

static bool set_shard_size(Options *options, const char *value, Error *err)
{
    return options_parse_size(value, &options->open.shard_bytes, err);
}

static bool set_threads(Options *options, const char *value, Error *err)
{
    char *end;
    const long threads = strtol(value, &end, 10);
    options->runtime.threads = (unsigned)threads;
    if (*end || threads < 1 || threads > MAX_THREADS)
        return fail_as(err, ERROR_MISUSE, "expected a number from 1 to %d", MAX_THREADS);
    return true;
}

static bool set_simd(Options *options, const char *value, Error *err)
{
    for (SimdLevel level = 0; level < SIMD_LEVELS; level++) {
        if (!strcmp(value, simd_name(level))) {
            options->open.simd = simd_best(level);
            return true;
        }
    }
    return fail_as(err, ERROR_MISUSE, "expected scalar, neon, avx2 or avx512");
}

static bool set_f8q8_divisor(Options *options, const char *value, Error *err)
{
    options->open.f8q8_divisor = strtof(value, NULL);
    if (strcmp(value, "416") && strcmp(value, "448"))
        return fail_as(err, ERROR_MISUSE, "expected 416 or 448");
    return true;
}

typedef enum {
    TUNING,      /* changes no value, so the last one given counts */
    CHOICE,      /* chooses data, so a second one must agree with the first */
    LIST_CHOICE, /* each one given has its effect */
} OptionKind;

typedef struct {
    const char *name;
    OptionScope scope;
    OptionKind kind;
    /* An option with a value either parses it, or keeps it in the field. A flag sets the field to `flag`. */
    bool (*parse)(Options *options, const char *value, Error *err);
    size_t field;
    bool is_flag, flag;
} Option;

#define TEXT(member) .field = offsetof(Options, member)
#define FLAG(member, value) .field = offsetof(Options, member), .is_flag = true, .flag = value

static const Option known[] = {
    {"variant", OPTIONS_MODEL, CHOICE, TEXT(variant)},
    {"revision", OPTIONS_MODEL, CHOICE, TEXT(revision)},
    {"cache_dir", OPTIONS_MODEL, CHOICE, TEXT(open.cache_dir)},
    {"base", OPTIONS_MODEL, CHOICE, TEXT(base)},
    {"adapter", OPTIONS_MODEL, LIST_CHOICE, .parse = add_adapter},
    {"mmproj", OPTIONS_MODEL, CHOICE, TEXT(mmproj)},
    {"layout", OPTIONS_MODEL, LIST_CHOICE, .parse = add_layout},
    {"f8q8_divisor", OPTIONS_MODEL, CHOICE, .parse = set_f8q8_divisor},
    {"cache_size", OPTIONS_RUNTIME, TUNING, .parse = set_cache_size},
    {"shard_size", OPTIONS_MODEL, TUNING, .parse = set_shard_size},
    {"threads", OPTIONS_RUNTIME, TUNING, .parse = set_threads},
    {"simd", OPTIONS_MODEL, TUNING, .parse = set_simd},
    {"verify", OPTIONS_MODEL, TUNING, FLAG(open.verify, true)},
    {"push", OPTIONS_MOUNT, TUNING, FLAG(push, true)},
    {"nopush", OPTIONS_MOUNT, TUNING, FLAG(push, false)},
    {"direct", OPTIONS_MOUNT, TUNING, FLAG(direct, true)},
    {"follow_links", OPTIONS_MODEL, TUNING, FLAG(open.follow_links, true)},
};

const char *options_first_choice(const Options *options)
{
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (names_get(&options->choices, known[i].name))
            return known[i].name;
    }
    return NULL;
}

bool options_unknown(const char *option, OptionScope scope, Error *err)
{
    error_set(err, ERROR_MISUSE, "unknown option \"%s\"; the options are", option);
    const char *separator = "";
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!(known[i].scope & scope))
            continue;
        error_append(err, "%s %s%s", separator, known[i].name, known[i].is_flag ? "" : "=");
        separator = ",";
    }
    return fail_more(err, " (write a comma in a value as \\,)");
}

/* Refuses a second choice that would push out the first. */
static bool note_choice(Options *options, const Option *option, const char *value, Error *err)
{
    const char *earlier = names_get(&options->choices, option->name);
    if (!earlier)
        return names_put(&options->choices, &options->arena, option->name, value, err);
    if (option->kind == LIST_CHOICE || !strcmp(earlier, value))
        return true;
    return fail_as(err, ERROR_MISUSE, "option %s is given twice, as %s and as %s; expected one", option->name, earlier,
                   value);
}

static bool set_value(Options *options, const Option *option, const char *value, Error *err)
{
    if (!*value)
        return fail_as(err, ERROR_MISUSE, "option %s needs a value", option->name);
    if (option->kind != TUNING && !note_choice(options, option, value, err))
        return false;
    if (option->parse)
        return option->parse(options, value, err) || fail_in(err, "option %s=%s", option->name, value);
    *(const char **)((char *)options + option->field) = value;
    return true;
}

static bool apply(Options *options, const char *text, OptionScope scope, OtherOption *other, void *context, Error *err)
{
    for (const Option *option = known; option < known + COUNT_OF(known); option++) {
        const size_t length = option->is_flag ? strlen(text) : strcspn(text, "=");
        if (!(option->scope & scope) || strlen(option->name) != length || strncmp(text, option->name, length))
            continue;
        List *given = option->scope == OPTIONS_RUNTIME ? &options->of_runtime : &options->of_model;
        if (option->scope != OPTIONS_MOUNT && !list_push(given, &options->arena, text, err))
            return false;
        if (!option->is_flag)
            return set_value(options, option, text[length] ? text + length + 1 : "", err);
        *(bool *)((char *)options + option->field) = option->flag;
        return true;
    }
    return other ? other(context, text, err) : options_unknown(text, scope, err);
}

/* mount(8) keeps the commas of a value in double quotes, as SELinux's contexts need. Returns the length of an option of
 * the form NAME="VALUE", or 0 for any other. */
static size_t quoted_length(const char *option)
{
    const char *equals = option + strcspn(option, "=,");
    if (equals[0] != '=' || equals[1] != '"')
        return 0;
    const char *quote = strchr(equals + 2, '"');
    if (!quote || (quote[1] && quote[1] != ','))
        return 0;
    return (size_t)(quote + 1 - option);
}

static bool is_known(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strlen(known[i].name) == length && !strncmp(name, known[i].name, length))
            return true;
    }
    return false;
}

/* Copies such an option, and returns the end of the copy. The kernel wants the quotes, and our own options do not. */
static char *copy_quoted(const char *option, size_t length, char *out)
{
    const size_t name_length = strcspn(option, "=");
    if (!is_known(option, name_length))
        return mempcpy(out, option, length);
    const size_t value_start = name_length + strlen("=\"");
    out = mempcpy(out, option, name_length + 1);
    return mempcpy(out, option + value_start, length - value_start - 1);
}

/* A quote needs a backslash only where it would open a quoted value. */
static bool needs_escape(char character, bool starts_value)
{
    return character == ',' || character == '\\' || (character == '"' && starts_value);
}

bool options_split(const char *text, List *items, Arena *arena, Error *err)
{
    char *out = arena_array(arena, strlen(text) + 1, 1, err);
    if (!out)
        return false;
    while (*text) {
        const char *option = out;
        const size_t quoted = quoted_length(text);
        if (quoted) {
            out = copy_quoted(text, quoted, out);
            text += quoted;
        }
        for (; *text && *text != ','; text++) {
            const bool starts_value = out > option && out[-1] == '=';
            if (text[0] == '\\' && needs_escape(text[1], starts_value))
                text++;
            *out++ = *text;
        }
        out++; /* The buffer is zeroed, so this ends the item. */
        if (*text == ',')
            text++;
        if (*option && !list_push(items, arena, option, err))
            return false;
    }
    return true;
}

const char *options_join(const List *items, Arena *arena, Error *err)
{
    size_t size = 1;
    list_each (const char, item, items)
        size += 2 * strlen(item) + 1;
    char *text = arena_array(arena, size, 1, err);
    if (!text)
        return NULL;
    char *out = text;
    list_each (const char, item, items) {
        for (const char *at = item; *at; at++) {
            const bool starts_value = at > item && at[-1] == '=';
            if (needs_escape(*at, starts_value))
                *out++ = '\\';
            *out++ = *at;
        }
        *out++ = ',';
    }
    return text;
}

bool options_parse(Options *options, const char *text, OptionScope scope, OtherOption *other, void *context, Error *err)
{
    List items = {0};
    if (!options_split(text, &items, &options->arena, err))
        return false;
    list_each (const char, item, &items) {
        if (!apply(options, item, scope, other, context, err))
            return false;
    }
    return true;
}
