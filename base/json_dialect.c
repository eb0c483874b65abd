/* The one place that knows how Python's JSON differs from jansson's. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/json.h"
#include "base/json_memory.h"
#include "base/limits.h"
#include "base/scope.h"
#include "base/text.h"

#define MARKED_NUMBER "\"" TEXT_MARK "#"

/* Copies text while replacing parts of it. Without `out` it only measures. */
typedef struct {
    const char *at, *end;
    char *out;
    size_t written;
    uint64_t values;
    int depth;
} Rewriter;

static void emit(Rewriter *r, const char *bytes, size_t size)
{
    if (r->out)
        memcpy(r->out + r->written, bytes, size);
    r->written += size;
}

static void copy(Rewriter *r, size_t size)
{
    emit(r, r->at, size);
    r->at += size;
}

static bool looking_at(const Rewriter *r, const char *text)
{
    return (size_t)(r->end - r->at) >= strlen(text) && !memcmp(r->at, text, strlen(text));
}

/* The value of a \uXXXX at `at`, or -1. */
static long unicode_escape(const char *at, const char *end)
{
    char digits[5] = {0};
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void mark_character(Rewriter *r, unsigned code, size_t replaced)
{
    char text[16];
    emit(r, text, (size_t)sprintf(text, TEXT_MARK "u%04x", code));
    r->at += replaced;
}

/* The bytes from here on that need no closer look inside a string. */
static size_t ordinary_length(const Rewriter *r)
{
    const char *at = r->at;
    while (at < r->end && *at != '"' && *at != '\\' && *at != TEXT_MARK[0])
        at++;
    return (size_t)(at - r->at);
}

static void import_string_part(Rewriter *r)
{
    const long code = unicode_escape(r->at, r->end);
    if (code >> 10 == 0xd800 >> 10 && unicode_escape(r->at + 6, r->end) >> 10 == 0xdc00 >> 10)
        copy(r, 12);
    else if (code == 0 || code == TEXT_MARK_CODE || code >> 11 == 0xd800 >> 11)
        mark_character(r, (unsigned)code, 6);
    else if (looking_at(r, TEXT_MARK))
        mark_character(r, TEXT_MARK_CODE, TEXT_MARK_BYTES);
    else
        copy(r, *r->at == '\\' && r->end - r->at > 1 ? 2 : 1);
}

static size_t word_length(const Rewriter *r)
{
    const char *at = r->at;
    while (at < r->end && !strchr(" \t\r\n,:[]{}\"", *at))
        at++;
    return (size_t)(at - r->at);
}

static bool is_beyond_jansson(const char *start, size_t length)
{
    char word[512];
    char *end;
    if (length >= sizeof word)
        return false;
    memcpy(word, start, length);
    word[length] = 0;
    if (!strcmp(word, "NaN") || !strcmp(word, "Infinity") || !strcmp(word, "-Infinity"))
        return true;
    const char *digits = word + (word[0] == '-');
    errno = 0;
    return length > 18 && digits[0] != '0' && digits[0] != '+' && strtoll(word, &end, 10) && errno == ERANGE && !*end;
}

static void import_word(Rewriter *r, size_t length)
{
    const bool mark = is_beyond_jansson(r->at, length);
    if (mark)
        emit(r, MARKED_NUMBER, strlen(MARKED_NUMBER));
    copy(r, length);
    if (mark)
        emit(r, "\"", 1);
}

/* Stops early once `stop` bytes are written or a limit is passed. */
static void import(Rewriter *r, size_t stop)
{
    bool in_string = false;
    while (r->at < r->end && r->written < stop && r->depth <= LIMIT_NESTING && r->values <= LIMIT_JSON_VALUES) {
        const char c = *r->at;
        size_t length;
        if (c == '"') {
            in_string = !in_string;
            copy(r, 1);
        } else if (in_string && (length = ordinary_length(r))) {
            copy(r, min_u64(length, stop - r->written));
        } else if (in_string) {
            import_string_part(r);
        } else if ((length = word_length(r))) {
            import_word(r, length);
        } else {
            r->depth += (c == '[' || c == '{') - (c == ']' || c == '}');
            r->values += (c == ',') + (c == '[') * JSON_ARRAY_COST + (c == '{') * JSON_OBJECT_COST;
            copy(r, 1);
        }
    }
}

static void *fail_at(const char *text, const char *position, Error *err)
{
    size_t line = 1;
    size_t column = 0;
    for (const char *at = text; at < position; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 0 : column + ((*at & 0xc0) != 0x80);
    }
    return fail_null_in(err, "line %zu, column %zu", line, column ? column : 1);
}

json_t *json_parse(const char *text, size_t size, JsonKeys keys, Error *err)
{
    Rewriter start = {.at = text, .end = text + size};
    if (looking_at(&start, "\xef\xbb\xbf"))
        start.at += 3;

    Rewriter r = start;
    import(&r, SIZE_MAX);
    if (r.depth > LIMIT_NESTING || r.values > LIMIT_JSON_VALUES) {
        error_set(err, ERROR_LIMIT, "JSON is past the limit of %d levels and %" PRIu64 " values", LIMIT_NESTING,
                  LIMIT_JSON_VALUES);
        return fail_at(start.at, r.at, err);
    }
    AUTO_FREE char *strict = malloc(r.written + 1);
    if (!strict)
        return as_null(fail_memory(err));
    r = start;
    r.out = strict;
    import(&r, SIZE_MAX);

    json_error_t problem;
    json_t *value =
        json_load_checked(strict, r.written, r.values, keys == JSON_UNIQUE_KEYS ? JSON_REJECT_DUPLICATES : 0, &problem);
    if (value)
        return value;
    if (!problem.text[0])
        return as_null(fail_memory(err));
    r = start;
    import(&r, (size_t)problem.position);
    error_set(err, ERROR_DAMAGED, "invalid JSON: %s", problem.text);
    return fail_at(start.at, r.at, err);
}

static void export_string_part(Rewriter *r)
{
    char text[8];
    if (looking_at(r, TEXT_MARK "u") && r->end - r->at > TEXT_ESCAPE_BYTES) {
        emit(r, "\\", 1);
        r->at += TEXT_MARK_BYTES;
    } else if (*r->at == 0x7f || (*r->at == '\xc2' && (unsigned char)r->at[1] < 0xa0)) {
        /* jansson leaves these control characters raw, and JSON gets printed on terminals. */
        r->at += *r->at != 0x7f;
        emit(r, text, (size_t)sprintf(text, "\\u%04x", (unsigned char)*r->at++));
    } else {
        copy(r, *r->at == '\\' ? 2 : 1);
    }
}

/* jansson prints 17 digits, which turns 1e-05 into 1.0000000000000001e-5. */
static void export_word(Rewriter *r, size_t length)
{
    char text[32];
    if (length > 16 && memchr(r->at, '.', length)) {
        const double value = strtod(r->at, NULL);
        const int shorter = sprintf(text, "%.15g", value);
        if (strtod(text, NULL) == value && strpbrk(text, ".e")) {
            emit(r, text, (size_t)shorter);
            r->at += length;
            return;
        }
    }
    copy(r, length);
}

static void export(Rewriter *r)
{
    bool in_string = false;
    while (r->at < r->end) {
        size_t length;
        if (!in_string && looking_at(r, MARKED_NUMBER)) {
            r->at += strlen(MARKED_NUMBER);
            copy(r, strcspn(r->at, "\""));
            r->at++;
        } else if (*r->at == '"') {
            in_string = !in_string;
            copy(r, 1);
        } else if (in_string) {
            export_string_part(r);
        } else if ((length = word_length(r))) {
            export_word(r, length);
        } else {
            copy(r, 1);
        }
    }
}

bool json_is_text(const json_t *value)
{
    return json_is_string(value) && !text_starts_with(json_string_value(value), TEXT_MARK "#");
}

char *json_write(const json_t *value, unsigned indent, Error *err)
{
    AUTO_FREE char *strict = json_dump_checked(value, JSON_ENCODE_ANY | (indent ? JSON_INDENT(indent) : JSON_COMPACT));
    if (!strict)
        return as_null(fail_memory(err));
    Rewriter measure = {.at = strict, .end = strict + strlen(strict)};
    Rewriter r = measure;
    export(&measure);
    r.out = malloc(measure.written + 2);
    if (!r.out)
        return as_null(fail_memory(err));
    export(&r);
    emit(&r, indent ? "\n" : "\0", 2);
    return r.out;
}
