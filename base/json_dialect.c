/* Rewrites Python's JSON into what jansson accepts, and back. No other file knows how the two differ. */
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

enum { UNICODE_ESCAPE_BYTES = 6, SURROGATE_PAIR_BYTES = 2 * UNICODE_ESCAPE_BYTES };

/* A rewriter copies text while replacing parts of it. Without `out` it only measures. */
typedef struct {
    const char *at, *end;
    char *out;
    size_t written;
    uint64_t values;
    int depth;
} Rewriter;

static void emit(Rewriter *rewriter, const char *bytes, size_t size)
{
    if (rewriter->out)
        memcpy(rewriter->out + rewriter->written, bytes, size);
    rewriter->written += size;
}

static void copy(Rewriter *rewriter, size_t size)
{
    emit(rewriter, rewriter->at, size);
    rewriter->at += size;
}

static bool looking_at(const Rewriter *rewriter, const char *text)
{
    return (size_t)(rewriter->end - rewriter->at) >= strlen(text) && !memcmp(rewriter->at, text, strlen(text));
}

/* Returns the value of a \uXXXX at `at`, or -1. */
static long unicode_escape(const char *at, const char *end)
{
    char digits[5] = {0};
    if (end - at < UNICODE_ESCAPE_BYTES || at[0] != '\\' || at[1] != 'u')
        return -1;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void mark_character(Rewriter *rewriter, unsigned code, size_t replaced)
{
    char text[16];
    const int length = sprintf(text, TEXT_MARK "u%04x", code);
    emit(rewriter, text, (size_t)length);
    rewriter->at += replaced;
}

/* Counts the bytes from here on that need no closer look inside a string. */
static size_t ordinary_length(const Rewriter *rewriter)
{
    const char *at = rewriter->at;
    while (at < rewriter->end && *at != '"' && *at != '\\' && *at != TEXT_MARK[0])
        at++;
    return (size_t)(at - rewriter->at);
}

static bool is_high_surrogate(long code)
{
    return code >= 0xd800 && code <= 0xdbff;
}

static bool is_low_surrogate(long code)
{
    return code >= 0xdc00 && code <= 0xdfff;
}

static void import_string_part(Rewriter *rewriter, size_t stop)
{
    const size_t ordinary = ordinary_length(rewriter);
    if (ordinary) {
        copy(rewriter, min_u64(ordinary, stop - rewriter->written));
        return;
    }
    const long code = unicode_escape(rewriter->at, rewriter->end);
    if (is_high_surrogate(code) && is_low_surrogate(unicode_escape(rewriter->at + UNICODE_ESCAPE_BYTES, rewriter->end)))
        copy(rewriter, SURROGATE_PAIR_BYTES);
    else if (code == 0 || code == TEXT_MARK_CODE || is_high_surrogate(code) || is_low_surrogate(code))
        mark_character(rewriter, (unsigned)code, UNICODE_ESCAPE_BYTES);
    else if (looking_at(rewriter, TEXT_MARK))
        mark_character(rewriter, TEXT_MARK_CODE, TEXT_MARK_BYTES);
    else
        copy(rewriter, *rewriter->at == '\\' && rewriter->end - rewriter->at > 1 ? 2 : 1);
}

static size_t word_length(const Rewriter *rewriter)
{
    const char *at = rewriter->at;
    while (at < rewriter->end && !strchr(" \t\r\n,:[]{}\"", *at))
        at++;
    return (size_t)(at - rewriter->at);
}

/* Returns whether the word is NaN, an infinity, or an integer past 64 bits. */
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
    const char *digits = word[0] == '-' ? word + 1 : word;
    if (length <= 18 || digits[0] == '0' || digits[0] == '+')
        return false;
    errno = 0;
    const long long value = strtoll(word, &end, 10);
    return value != 0 && errno == ERANGE && !*end;
}

static void import_word(Rewriter *rewriter, size_t length)
{
    const bool mark = is_beyond_jansson(rewriter->at, length);
    if (mark)
        emit(rewriter, MARKED_NUMBER, strlen(MARKED_NUMBER));
    copy(rewriter, length);
    if (mark)
        emit(rewriter, "\"", 1);
}

static void count_punctuation(Rewriter *rewriter, char punctuation)
{
    switch (punctuation) {
    case '[':
        rewriter->depth++;
        rewriter->values += JSON_ARRAY_COST;
        break;
    case '{':
        rewriter->depth++;
        rewriter->values += JSON_OBJECT_COST;
        break;
    case ']':
    case '}':
        rewriter->depth--;
        break;
    case ',':
        rewriter->values++;
        break;
    default:
        break;
    }
}

static void import_outside_string(Rewriter *rewriter)
{
    const size_t length = word_length(rewriter);
    if (length) {
        import_word(rewriter, length);
        return;
    }
    count_punctuation(rewriter, *rewriter->at);
    copy(rewriter, 1);
}

/* Rewrites Python's JSON for jansson. Stops early once `stop` bytes are written or a limit is passed. */
static void import(Rewriter *rewriter, size_t stop)
{
    bool in_string = false;
    while (rewriter->at < rewriter->end && rewriter->written < stop && rewriter->depth <= LIMIT_NESTING &&
           rewriter->values <= LIMIT_JSON_VALUES) {
        if (*rewriter->at == '"') {
            in_string = !in_string;
            copy(rewriter, 1);
        } else if (in_string) {
            import_string_part(rewriter, stop);
        } else {
            import_outside_string(rewriter);
        }
    }
}

static void *fail_at(const char *text, const char *position, Error *err)
{
    size_t line = 1;
    size_t column = 0;
    for (const char *at = text; at < position; at++) {
        const bool is_continuation = (*at & 0xc0) == 0x80;
        if (*at == '\n') {
            line++;
            column = 0;
        } else if (!is_continuation) {
            column++;
        }
    }
    return fail_null_in(err, "line %zu, column %zu", line, column ? column : 1);
}

json_t *json_parse(const char *text, size_t size, JsonKeys keys, Error *err)
{
    Rewriter start = {.at = text, .end = text + size};
    if (looking_at(&start, "\xef\xbb\xbf"))
        start.at += 3;

    Rewriter rewriter = start;
    import(&rewriter, SIZE_MAX);
    if (rewriter.depth > LIMIT_NESTING || rewriter.values > LIMIT_JSON_VALUES) {
        error_set(err, ERROR_LIMIT, "JSON is past the limit of %d levels and %" PRIu64 " values", LIMIT_NESTING,
                  LIMIT_JSON_VALUES);
        return fail_at(start.at, rewriter.at, err);
    }
    AUTO_FREE char *strict = malloc(rewriter.written + 1);
    if (!strict)
        return as_null(fail_memory(err));
    rewriter = start;
    rewriter.out = strict;
    import(&rewriter, SIZE_MAX);

    json_error_t problem;
    const size_t flags = keys == JSON_UNIQUE_KEYS ? JSON_REJECT_DUPLICATES : 0;
    json_t *value = json_load_checked(strict, rewriter.written, rewriter.values, flags, &problem);
    if (value)
        return value;
    if (!problem.text[0])
        return as_null(fail_memory(err));
    /* jansson's position is in the rewritten text. Rewriting that much again finds the place in the original. */
    rewriter = start;
    import(&rewriter, (size_t)problem.position);
    error_set(err, ERROR_DAMAGED, "invalid JSON: %s", problem.text);
    return fail_at(start.at, rewriter.at, err);
}

static void export_string_part(Rewriter *rewriter)
{
    char text[8];
    if (looking_at(rewriter, TEXT_MARK "u") && rewriter->end - rewriter->at > TEXT_ESCAPE_BYTES) {
        emit(rewriter, "\\", 1);
        rewriter->at += TEXT_MARK_BYTES;
    } else if (*rewriter->at == 0x7f || (*rewriter->at == '\xc2' && (unsigned char)rewriter->at[1] < 0xa0)) {
        /* jansson leaves these control characters raw, and JSON gets printed on terminals. */
        if (*rewriter->at == '\xc2')
            rewriter->at++;
        const int length = sprintf(text, "\\u%04x", (unsigned char)*rewriter->at);
        emit(rewriter, text, (size_t)length);
        rewriter->at++;
    } else {
        copy(rewriter, *rewriter->at == '\\' ? 2 : 1);
    }
}

/* jansson prints 17 digits, which turns 1e-05 into 1.0000000000000001e-5. */
static void export_word(Rewriter *rewriter, size_t length)
{
    char text[32];
    if (length > 16 && memchr(rewriter->at, '.', length)) {
        const double value = strtod(rewriter->at, NULL);
        const int shorter = sprintf(text, "%.15g", value);
        if (strtod(text, NULL) == value && strpbrk(text, ".e")) {
            emit(rewriter, text, (size_t)shorter);
            rewriter->at += length;
            return;
        }
    }
    copy(rewriter, length);
}

static void export(Rewriter *rewriter)
{
    bool in_string = false;
    while (rewriter->at < rewriter->end) {
        if (!in_string && looking_at(rewriter, MARKED_NUMBER)) {
            rewriter->at += strlen(MARKED_NUMBER);
            copy(rewriter, strcspn(rewriter->at, "\""));
            rewriter->at++;
        } else if (*rewriter->at == '"') {
            in_string = !in_string;
            copy(rewriter, 1);
        } else if (in_string) {
            export_string_part(rewriter);
        } else {
            const size_t length = word_length(rewriter);
            if (length)
                export_word(rewriter, length);
            else
                copy(rewriter, 1);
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
    Rewriter rewriter = measure;
    export(&measure);
    rewriter.out = malloc(measure.written + 2);
    if (!rewriter.out)
        return as_null(fail_memory(err));
    export(&rewriter);
    /* Either way, these two bytes end the string. */
    emit(&rewriter, indent ? "\n" : "\0", 2);
    return rewriter.out;
}
