/* An expression is compiled to the instructions of a nondeterministic automaton:
 *
 *   x?   FORK end; x                x|y     FORK y; x; JUMP end; y
 *   x+   x; FORK start              (?!x)   NOT_AHEAD end; x; ACCEPT
 *
 * A search goes from the end of the text to its start, and works out at each place which instructions lead to an ACCEPT
 * from there. So the answer of a lookahead is known by the time that it is needed. */
#include "base/python_regex.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_INSTRUCTIONS = 1024, UNBOUNDED = -1 };

typedef enum {
    OP_BYTE,
    OP_START,
    OP_END,
    OP_FORK, /* goes on, or jumps */
    OP_JUMP,
    OP_AHEAD, /* these two jump over the lookahead's own instructions */
    OP_NOT_AHEAD,
    OP_ACCEPT, /* its offset leads back to the instruction before those that it ends */
} Operation;

typedef struct {
    Operation operation;
    int offset;        /* of a jump, from this instruction */
    uint8_t bytes[32]; /* a bit for each one that OP_BYTE takes */
} Instruction;

struct PythonRegex {
    const Instruction *program;
    int count;
    bool has_alternatives;
};

typedef struct {
    const char *at;
    Instruction *program;
    int count;
    bool has_alternatives; /* in the group that was parsed last */
} Parser;

static const char digits[] = "0123456789";
static const char word_letters[] = "0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
static const char punctuation[] = " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~";

static bool is_among(char letter, const char *letters)
{
    return letter && strchr(letters, letter);
}

static bool skip(Parser *parser, const char *text)
{
    if (strncmp(parser->at, text, strlen(text)))
        return false;
    parser->at += strlen(text);
    return true;
}

static bool insert(Parser *parser, int place, Instruction instruction)
{
    if (parser->count == MAX_INSTRUCTIONS)
        return false;
    Instruction *slot = parser->program + place;
    memmove(slot + 1, slot, (size_t)(parser->count - place) * sizeof *slot);
    *slot = instruction;
    parser->count++;
    return true;
}

static bool append(Parser *parser, Instruction instruction)
{
    return insert(parser, parser->count, instruction);
}

static void add_range(Instruction *set, int first, int last)
{
    for (int byte = first; byte <= last; byte++)
        set->bytes[byte / 8] |= 1U << byte % 8;
}

static void invert(Instruction *set)
{
    for (size_t i = 0; i < sizeof set->bytes; i++)
        set->bytes[i] ^= 0xff;
}

/* Adds \d or \w to the set, if that comes next. */
static bool parse_shorthand(Parser *parser, Instruction *set)
{
    const char *members = NULL;
    if (skip(parser, "\\d"))
        members = digits;
    else if (skip(parser, "\\w"))
        members = word_letters;
    for (const char *member = members; member && *member; member++)
        add_range(set, *member, *member);
    return members;
}

/* Gives a letter that stands for itself, or 0. */
static int parse_letter(Parser *parser)
{
    const bool is_escaped = skip(parser, "\\");
    const unsigned char letter = (unsigned char)*parser->at;
    if (!letter || letter > 127 || (is_escaped && !is_among((char)letter, punctuation)))
        return 0;
    parser->at++;
    return letter;
}

static bool starts_range(const Parser *parser)
{
    return parser->at[0] == '-' && parser->at[1] != ']';
}

static bool parse_class_member(Parser *parser, Instruction *set)
{
    if (parse_shorthand(parser, set))
        return !starts_range(parser);
    const int first = parse_letter(parser);
    int last = first;
    if (starts_range(parser)) {
        parser->at++;
        last = parse_letter(parser);
    }
    add_range(set, first, last);
    return first && first <= last;
}

/* Parses a class from after its opening bracket. A closing bracket that comes first is a member. */
static bool parse_class(Parser *parser, Instruction *set)
{
    const bool is_inverted = skip(parser, "^");
    do {
        if (!parse_class_member(parser, set))
            return false;
    } while (!skip(parser, "]"));
    if (is_inverted)
        invert(set);
    return true;
}

static bool parse_set(Parser *parser, Instruction *set)
{
    if (skip(parser, "["))
        return parse_class(parser, set);
    if (parse_shorthand(parser, set))
        return true;
    if (skip(parser, ".")) {
        add_range(set, '\n', '\n');
        invert(set);
        return true;
    }
    if (is_among(*parser->at, "*+?{"))
        return false;
    const int letter = parse_letter(parser);
    add_range(set, letter, letter);
    return letter;
}

static bool parse_count(Parser *parser, int *count)
{
    const size_t length = strspn(parser->at, digits);
    if (length < 1 || length > 4)
        return false;
    *count = (int)strtol(parser->at, NULL, 10);
    parser->at += length;
    return true;
}

static bool parse_bounds(Parser *parser, int *least, int *most)
{
    const char sign = *parser->at++;
    *least = sign == '+' ? 1 : 0;
    *most = sign == '?' ? 1 : UNBOUNDED;
    if (sign != '{')
        return true;
    if (!parse_count(parser, least))
        return false;
    if (skip(parser, ",}"))
        return true;
    *most = *least;
    if (skip(parser, ",") && !parse_count(parser, most))
        return false;
    return skip(parser, "}") && *least <= *most;
}

/* Repeats the instructions from `start` on. Of the copies, those past `least` are optional, and the last may loop. */
static bool repeat(Parser *parser, int start, int least, int most)
{
    int length = parser->count - start;
    const int unbounded_copies = least ? least : 1;
    const int copies = most == UNBOUNDED ? unbounded_copies : most;
    for (int i = 0; i < length * (copies - 1); i++) {
        if (!append(parser, parser->program[start + i]))
            return false;
    }
    parser->count = start + length * copies;
    const int step = length;
    if (most == UNBOUNDED) {
        if (!append(parser, (Instruction){.operation = OP_FORK, .offset = -length}))
            return false;
        length++;
    }
    for (int copy = copies - 1; copy >= least; copy--) {
        if (!insert(parser, start + copy * step, (Instruction){.operation = OP_FORK, .offset = length + 1}))
            return false;
    }
    return true;
}

static bool parse_alternatives(Parser *parser);

/* MAX_REGEX_BYTES bounds the depth of these functions. */
static bool parse_group(Parser *parser) // NOLINT(misc-no-recursion)
{
    return parse_alternatives(parser) && skip(parser, ")");
}

static bool parse_lookahead(Parser *parser, Operation operation) // NOLINT(misc-no-recursion)
{
    const int start = parser->count;
    if (!parse_group(parser))
        return false;
    const int length = parser->count - start;
    if (!append(parser, (Instruction){.operation = OP_ACCEPT, .offset = -length - 1}))
        return false;
    return insert(parser, start, (Instruction){.operation = operation, .offset = length + 2});
}

static bool parse_atom(Parser *parser) // NOLINT(misc-no-recursion)
{
    if (skip(parser, "(?="))
        return parse_lookahead(parser, OP_AHEAD);
    if (skip(parser, "(?!"))
        return parse_lookahead(parser, OP_NOT_AHEAD);
    if (skip(parser, "(?:") || skip(parser, "("))
        return parse_group(parser);
    Instruction set = {.operation = OP_BYTE};
    return parse_set(parser, &set) && append(parser, set);
}

static bool parse_item(Parser *parser) // NOLINT(misc-no-recursion)
{
    if (skip(parser, "^"))
        return append(parser, (Instruction){.operation = OP_START});
    if (skip(parser, "$"))
        return append(parser, (Instruction){.operation = OP_END});
    const int start = parser->count;
    if (!parse_atom(parser))
        return false;
    if (!is_among(*parser->at, "*+?{"))
        return true;
    int least;
    int most;
    if (!parse_bounds(parser, &least, &most))
        return false;
    /* A lazy repeat changes where a match ends, but not where one starts. */
    skip(parser, "?");
    return repeat(parser, start, least, most);
}

static bool parse_alternatives(Parser *parser) // NOLINT(misc-no-recursion)
{
    const int start = parser->count;
    while (*parser->at && !is_among(*parser->at, "|)")) {
        if (!parse_item(parser))
            return false;
    }
    parser->has_alternatives = false;
    if (!skip(parser, "|"))
        return true;
    if (!insert(parser, start, (Instruction){.operation = OP_FORK, .offset = parser->count - start + 2}))
        return false;
    const int jump = parser->count;
    if (!append(parser, (Instruction){.operation = OP_JUMP}) || !parse_alternatives(parser))
        return false;
    parser->program[jump].offset = parser->count - jump;
    parser->has_alternatives = true;
    return true;
}

/* Appends an expression, as if it were in a group. */
static bool parse_text(Parser *parser, const char *text)
{
    parser->at = text;
    return strlen(text) <= MAX_REGEX_BYTES && parse_alternatives(parser) && !*parser->at;
}

static bool parse_in_scope(Parser *parser, const char *text, RegexScope scope, bool *has_alternatives)
{
    static const struct {
        const char *before, *after;
    } scopes[] = {
        [REGEX_ANYWHERE] = {.before = "", .after = ""},
        [REGEX_ENDING] = {.before = "^(.*\\.)?", .after = "$"},
        [REGEX_WHOLE] = {.before = "^", .after = "$"},
    };
    if (!parse_text(parser, scopes[scope].before) || !parse_text(parser, text))
        return false;
    *has_alternatives = parser->has_alternatives;
    if (!parse_text(parser, scopes[scope].after))
        return false;
    return append(parser, (Instruction){.operation = OP_ACCEPT, .offset = -parser->count - 1});
}

const PythonRegex *python_regex_compile(const char *text, RegexScope scope, Arena *arena, Error *err)
{
    Instruction program[MAX_INSTRUCTIONS];
    Parser parser = {.program = program};
    PythonRegex regex = {0};
    if (!parse_in_scope(&parser, text, scope, &regex.has_alternatives))
        return as_null(fail_as(err, ERROR_UNSUPPORTED, "qfs cannot match the pattern %.300s", text));
    regex.count = parser.count;
    regex.program = arena_copy(arena, program, (size_t)parser.count * sizeof *program, err);
    return regex.program ? arena_copy(arena, &regex, sizeof regex, err) : NULL;
}

bool python_regex_has_alternatives(const PythonRegex *regex)
{
    return regex->has_alternatives;
}

size_t python_regex_cost(const PythonRegex *regex)
{
    return (size_t)regex->count;
}

/* A place in the text. For each instruction, the two arrays say whether it leads to its ACCEPT. */
typedef struct {
    unsigned char byte; /* 0 at the end */
    bool is_start;
    bool *here;
    const bool *next; /* from the place after this one */
} Place;

static bool has_byte(const Instruction *set, unsigned char byte)
{
    return (set->bytes[byte / 8] >> (byte % 8)) & 1;
}

static bool leads_to_accept(const Instruction *instruction, int index, const Place *place)
{
    const bool *here = place->here + index;
    switch (instruction->operation) {
    case OP_BYTE:
        return place->next[index + 1] && has_byte(instruction, place->byte);
    case OP_START:
        return place->is_start && here[1];
    case OP_END:
        return !place->byte && here[1];
    case OP_FORK:
        return here[1] || here[instruction->offset];
    case OP_JUMP:
        return here[instruction->offset];
    case OP_AHEAD:
        return here[1] && here[instruction->offset];
    case OP_NOT_AHEAD:
        return !here[1] && here[instruction->offset];
    default:
        return true;
    }
}

/* Makes one backward pass over the instructions that an ACCEPT ends. It skips the lookaheads among them, which are
 * already settled. */
static void update(const Instruction *program, int accept, const Place *place)
{
    place->here[accept] = true;
    for (int index = accept - 1; index > accept + program[accept].offset; index--) {
        if (program[index].operation == OP_ACCEPT)
            index += program[index].offset;
        place->here[index] = leads_to_accept(program + index, index, place);
    }
}

const char *python_regex_find(const PythonRegex *regex, const char *text)
{
    bool rows[2][MAX_INSTRUCTIONS] = {{false}};
    const char *start = NULL;
    for (size_t position = strlen(text) + 1; position--;) {
        const Place place = {
            .byte = (unsigned char)text[position],
            .is_start = position == 0,
            .here = rows[position % 2],
            .next = rows[(position + 1) % 2],
        };
        memset(place.here, false, (size_t)regex->count);
        for (int index = 0; index < regex->count; index++) {
            if (regex->program[index].operation != OP_ACCEPT)
                continue;
            /* A path that takes no byte has no use for a second jump backwards, so two passes find every path. */
            update(regex->program, index, &place);
            update(regex->program, index, &place);
        }
        if (place.here[0])
            start = text + position;
    }
    return start;
}
