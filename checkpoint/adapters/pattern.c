#include "checkpoint/adapters/pattern.h"

#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PATTERN_BYTES = 256, MAX_REPEATED_GROUPS = 2, MAX_COUNTED_REPEATS = 4, MAX_GROWTH = 8 };

struct Pattern {
    const char *plain; /* names and dots, as most are: there may be one for every module */
    regex_t regex;
};

/* regcomp() copies what a + or a count repeats, so those must not nest. */
typedef struct {
    const char *in;
    char *out;
    unsigned repeated_groups, counted_repeats;
} Rewriting;

static const char *class_members(char letter)
{
    return letter == 'd' ? "0-9" : letter == 'w' ? "A-Za-z0-9_" : NULL;
}

/* From after the opening bracket. POSIX has no escapes there. */
static bool rewrite_class(Rewriting *text)
{
    *text->out++ = '[';
    while (*text->in != ']') {
        const char c = *text->in++, escaped = (char)(c == '\\' ? *text->in++ : c);
        if (!escaped || c == '[' || (c == '\\' && !class_members(escaped) && escaped != '.' && escaped != '_'))
            return false;
        if (c == '\\' && class_members(escaped))
            text->out = stpcpy(text->out, class_members(escaped));
        else
            *text->out++ = escaped;
    }
    *text->out++ = *text->in++;
    return true;
}

static bool rewrite_escape(Rewriting *text)
{
    const char c = *text->in++;
    if (class_members(c))
        text->out += sprintf(text->out, "[%s]", class_members(c));
    else if (ispunct((unsigned char)c))
        text->out += sprintf(text->out, strchr(".[]()*+?{}|^$\\", c) ? "\\%c" : "%c", c);
    return class_members(c) || ispunct((unsigned char)c);
}

static bool rewrite_repeat(Rewriting *text, char c)
{
    const bool follows_group = text->out[-1] == ')';
    *text->out++ = c;
    if (c == '{') {
        int length = 0;
        sscanf(text->in, "%*1[0-9]}%n", &length);
        sscanf(text->in, "%*1[0-9],%*1[0-9]}%n", &length);
        if (!length || follows_group || ++text->counted_repeats > MAX_COUNTED_REPEATS)
            return false;
        text->out = mempcpy(text->out, text->in, length);
        text->in += length;
    }
    text->in += *text->in == '?'; /* being lazy changes no answer */
    return (!*text->in || !strchr("*+?{", *text->in)) &&
           (!follows_group || c == '?' || ++text->repeated_groups <= MAX_REPEATED_GROUPS);
}

static bool rewrite(Rewriting *text)
{
    int depth = 0;
    for (bool goes_on = true; *text->in;) {
        const char c = *text->in++;
        depth += (c == '(') - (c == ')');
        if (c == '[' || c == '\\')
            goes_on = c == '[' ? rewrite_class(text) : rewrite_escape(text);
        else if (strchr("*+?{", c))
            goes_on = text->out[-1] != '(' && rewrite_repeat(text, c);
        else
            *text->out++ = c;
        if (!goes_on || depth < 0)
            return false;
    }
    return true;
}

static void free_regex(void *regex)
{
    regfree(regex);
}

const Pattern *pattern_compile(const char *text, Arena *arena, Error *err)
{
    Pattern *pattern = arena_copy(arena, &(Pattern){text}, sizeof *pattern, err);
    if (!pattern || !text[strcspn(text, "^$\\[]()*+?{}|")])
        return pattern;
    char posix[MAX_PATTERN_BYTES * MAX_GROWTH];
    Rewriting rewriting = {text, stpcpy(posix, "^(.*\\.)?(")};
    int status = REG_BADPAT;
    if (strlen(text) <= MAX_PATTERN_BYTES && rewrite(&rewriting)) {
        memcpy(rewriting.out, ")$", sizeof ")$");
        status = regcomp(&pattern->regex, posix, REG_EXTENDED | REG_NOSUB);
    }
    if (status)
        return as_null(status == REG_ESPACE
                           ? fail_memory(err)
                           : fail_as(err, ERROR_UNSUPPORTED, "qfs cannot match the pattern %.300s", text));
    pattern->plain = NULL;
    return arena_adopt(arena, &pattern->regex, free_regex, err) ? pattern : NULL;
}

bool pattern_matches(const Pattern *pattern, const char *path)
{
    if (!pattern->plain)
        return !regexec(&pattern->regex, path, 0, NULL, 0);
    const size_t length = strlen(pattern->plain), whole = strlen(path);
    if (length > whole || (length < whole && path[whole - length - 1] != '.'))
        return false;
    for (size_t i = 0; i < length; i++) {
        if (pattern->plain[i] != '.' && pattern->plain[i] != path[whole - length + i])
            return false;
    }
    return true;
}
