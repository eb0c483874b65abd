#include "checkpoint/adapters/python_regex.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { MAX_REPEATED_GROUPS = 2, MAX_COUNTED_REPEATS = 4, MAX_GROWTH = 8 };

/* regcomp() copies what a + or a count repeats, so those must not nest. */
typedef struct {
    const char *in;
    char *out;
    unsigned repeated_groups, counted_repeats;
    bool has_alternatives;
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
        text->has_alternatives |= c == '|' && !depth;
        if (c == '(' && !strncmp(text->in, "?:", 2))
            text->in += 2; /* it makes no difference whether a group captures */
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

const PythonRegex *python_regex_compile(const char *text, bool is_whole, Arena *arena, Error *err)
{
    PythonRegex *regex = arena_new(arena, PythonRegex, err);
    if (!regex)
        return NULL;
    char posix[MAX_REGEX_BYTES * MAX_GROWTH];
    Rewriting rewriting = {.in = text, .out = stpcpy(posix, is_whole ? "^(" : "^(.*\\.)?(")};
    int status = REG_BADPAT;
    if (strlen(text) <= MAX_REGEX_BYTES && rewrite(&rewriting)) {
        memcpy(rewriting.out, ")$", sizeof ")$");
        status = regcomp(&regex->posix, posix, REG_EXTENDED | REG_NOSUB);
    }
    if (status == REG_ESPACE)
        return as_null(fail_memory(err));
    if (status)
        return as_null(fail_as(err, ERROR_UNSUPPORTED, "qfs cannot match the pattern %.300s", text));
    regex->has_alternatives = rewriting.has_alternatives;
    return arena_adopt(arena, &regex->posix, free_regex, err) ? regex : NULL;
}
