/* The instructions that Python writes at protocols 2 to 5: a stack machine with a memo. */
#include "formats/containers/pickle.h"

#include <inttypes.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "io/cursor.h"

/* The opcodes have the names that Python's pickletools gives them. */
enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ,
    TUPLE1 = 0x85,
    TUPLE2,
    TUPLE3,
    NEWTRUE,
    NEWFALSE,
    LONG1,
    LONG4,
    SHORT_BINUNICODE,
    BINUNICODE8,
    BINBYTES8,
    EMPTY_SET,
    ADDITEMS,
    FROZENSET,
    NEWOBJ_EX,
    STACK_GLOBAL,
    MEMOIZE,
    FRAME,
    BYTEARRAY8,
};

enum { MAX_LINE_BYTES = 256 };

typedef struct {
    Cursor *cursor;
    const PickleGlobal *globals;
    Arena *arena;
    List stack, memo, persistent;
    uint64_t steps;
} Machine;

/* The mark is on the stack, and never in a value. */
static const PickleValue mark;

static bool reject(Machine *machine, const char *problem)
{
    return cursor_reject(machine->cursor, ERROR_DAMAGED, "its pickle is damaged: before byte %" PRIu64 ", %s",
                         machine->cursor->position, problem);
}

/* A NULL value fails, so the call that makes it can be the argument. */
static bool append(Machine *machine, List *list, const PickleValue *value)
{
    machine->steps++;
    if (machine->steps > LIMIT_PICKLE_STEPS)
        return cursor_reject(machine->cursor, ERROR_LIMIT,
                             "its pickle is past the limit of %" PRIu64 " values and references", LIMIT_PICKLE_STEPS);
    return !machine->cursor->failed && list_push(list, machine->arena, value, machine->cursor->err);
}

static PickleValue *create(Machine *machine, PickleValue value)
{
    machine->steps++;
    return machine->cursor->failed ? NULL : arena_copy(machine->arena, &value, sizeof value, machine->cursor->err);
}

static bool push(Machine *machine, PickleValue value)
{
    return append(machine, &machine->stack, create(machine, value));
}

static PickleValue *top(Machine *machine)
{
    PickleValue *value = machine->stack.count ? machine->stack.items[machine->stack.count - 1] : NULL;
    if (!value || value == &mark)
        return as_null(reject(machine, "an instruction has too few values"));
    return value;
}

static PickleValue *pop_any(Machine *machine)
{
    PickleValue *value = top(machine);
    if (value)
        machine->stack.count--;
    return value;
}

static PickleValue *pop(Machine *machine, PickleKind kind)
{
    PickleValue *value = pop_any(machine);
    if (value && value->kind != kind)
        return as_null(reject(machine, "an instruction has a value of the wrong kind"));
    return value;
}

/* Takes `count` values, or with TO_MARK those after the mark, which goes too. They last until the next push. */
#define TO_MARK SIZE_MAX
static bool take(Machine *machine, size_t count, List *taken)
{
    List *stack = &machine->stack;
    size_t found = 0;
    while (found < count && found < stack->count && stack->items[stack->count - 1 - found] != &mark)
        found++;
    const bool has_enough = count == TO_MARK ? found < stack->count : found == count;
    if (!has_enough)
        return reject(machine, "an instruction has too few values");
    *taken = (List){.items = found ? stack->items + stack->count - found : NULL, .count = found};
    stack->count -= found;
    if (count == TO_MARK)
        stack->count--;
    return true;
}

/* A pickler drops its first copy of a tuple that contains itself. */
static bool discard(Machine *machine, size_t count)
{
    List dropped;
    return take(machine, count, &dropped);
}

static bool make_collection(Machine *machine, PickleKind kind, size_t count)
{
    List items;
    if (!take(machine, count, &items))
        return false;
    if (items.count) {
        const size_t bytes = items.count * sizeof *items.items;
        items.items = (void **)arena_copy(machine->arena, (void *)items.items, bytes, machine->cursor->err);
        if (!items.items)
            return false;
    }
    return push(machine, (PickleValue){.kind = kind, .items = items});
}

/* Returns the container on top of the stack. An object, such as a deque, gets a new one among its extras. */
static PickleValue *find_container(Machine *machine, PickleKind kind)
{
    PickleValue *owner = top(machine);
    if (!owner || owner->kind == kind)
        return owner;
    if (owner->kind != PICKLE_OBJECT)
        return as_null(reject(machine, "items are added to what cannot hold them"));
    PickleValue *extra = create(machine, (PickleValue){.kind = kind});
    return append(machine, &owner->items, extra) ? extra : NULL;
}

static bool extend(Machine *machine, PickleKind kind, size_t count)
{
    List items;
    if (!take(machine, count, &items))
        return false;
    if (kind == PICKLE_DICT && items.count % 2)
        return reject(machine, "a key has no value");
    PickleValue *container = find_container(machine, kind);
    if (!container)
        return false;
    list_each (const PickleValue, item, &items) {
        if (!append(machine, &container->items, item))
            return false;
    }
    return true;
}

/* Picklers number their entries in order, from 0 or 1. */
static bool remember(Machine *machine, uint64_t index)
{
    const PickleValue *value = top(machine);
    if (!value || index > machine->memo.count + 1)
        return reject(machine, "a memo entry is out of order");
    while (machine->memo.count <= index) {
        if (!append(machine, &machine->memo, &mark))
            return false;
    }
    machine->memo.items[index] = (void *)value;
    return true;
}

static bool recall(Machine *machine, uint64_t index)
{
    if (index >= machine->memo.count || machine->memo.items[index] == &mark)
        return reject(machine, "a memo entry is missing");
    return append(machine, &machine->stack, machine->memo.items[index]);
}

static bool push_global(Machine *machine, const char *module, const char *member)
{
    Error *err = machine->cursor->err;
    const char *name = arena_printf(machine->arena, err, "%.*s.%.*s", MAX_LINE_BYTES, module, MAX_LINE_BYTES, member);
    if (!name)
        return false;
    const PickleGlobal *global = machine->globals;
    while (global->name && strcmp(global->name, name))
        global++;
    if (!global->name)
        global = arena_copy(machine->arena, &(PickleGlobal){.name = name}, sizeof *global, err);
    return global && push(machine, (PickleValue){.kind = PICKLE_GLOBAL, .global = global});
}

static const char *read_line(Machine *machine)
{
    char line[MAX_LINE_BYTES];
    for (size_t length = 0; length < sizeof line && cursor_read(machine->cursor, line + length, 1); length++) {
        if (line[length] == '\n')
            return text_from_bytes(machine->arena, line, length, machine->cursor->err);
    }
    return as_null(reject(machine, "a name has no end"));
}

static bool read_global(Machine *machine)
{
    const char *module = read_line(machine);
    if (!module)
        return false;
    const char *member = read_line(machine);
    return member && push_global(machine, module, member);
}

static bool pop_global(Machine *machine)
{
    const PickleValue *member = pop(machine, PICKLE_STRING);
    if (!member)
        return false;
    const PickleValue *module = pop(machine, PICKLE_STRING);
    return module && push_global(machine, module->text, member->text);
}

static bool makes_empty_dict(const PickleGlobal *global, const PickleValue *arguments)
{
    const size_t count = arguments->items.count;
    const bool has_factory = pickle_item(arguments, 0, PICKLE_GLOBAL) || pickle_item(arguments, 0, PICKLE_NONE);
    return global->call == CALL_GIVES_DICT && (count == 0 || (count == 1 && has_factory));
}

/* Python 2 gives an OrderedDict its items as one argument. Returns NULL for any other arguments. */
static const PickleValue *find_pairs(Machine *machine, const PickleGlobal *global, const PickleValue *arguments)
{
    const PickleValue *pairs = pickle_item(arguments, 0, PICKLE_LIST);
    if (global->call != CALL_GIVES_DICT || arguments->items.count != 1 || !pairs)
        return NULL;
    machine->steps += pairs->items.count;
    list_each (const PickleValue, pair, &pairs->items) {
        if ((pair->kind != PICKLE_LIST && pair->kind != PICKLE_TUPLE) || pair->items.count != 2)
            return NULL;
    }
    return pairs;
}

static bool push_dict_of(Machine *machine, const PickleValue *pairs)
{
    PickleValue *dict = create(machine, (PickleValue){.kind = PICKLE_DICT});
    if (!append(machine, &machine->stack, dict))
        return false;
    list_each (const PickleValue, pair, &pairs->items) {
        if (!append(machine, &dict->items, pair->items.items[0]) ||
            !append(machine, &dict->items, pair->items.items[1]))
            return false;
    }
    return true;
}

static bool call(Machine *machine)
{
    static const PickleGlobal computed = {.name = "a callable that another call makes"};
    const PickleValue *arguments = pop(machine, PICKLE_TUPLE);
    if (!arguments)
        return false;
    const PickleValue *callee = pop_any(machine);
    if (!callee)
        return false;
    const PickleGlobal *global = callee->kind == PICKLE_GLOBAL ? callee->global : &computed;
    if (makes_empty_dict(global, arguments))
        return push(machine, (PickleValue){.kind = PICKLE_DICT});
    const PickleValue *pairs = find_pairs(machine, global, arguments);
    if (pairs)
        return push_dict_of(machine, pairs);
    if (global->call == CALL_GIVES_ITSELF && arguments->items.count == 1)
        return append(machine, &machine->stack, arguments->items.items[0]);
    PickleValue *object = create(machine, (PickleValue){.kind = PICKLE_OBJECT, .global = global});
    if (!append(machine, &machine->stack, object))
        return false;
    return append(machine, &object->items, callee) && append(machine, &object->items, arguments);
}

/* Gives `extra` to the value on top of the stack. The attributes of a state dict are its _metadata. */
static bool attach(Machine *machine, PickleValue *extra)
{
    if (!extra)
        return false;
    PickleValue *owner = top(machine);
    if (!owner)
        return false;
    if (owner->kind == PICKLE_OBJECT)
        return append(machine, &owner->items, extra);
    if (owner->kind != PICKLE_DICT || owner->attributes)
        return reject(machine, "a state is given to what cannot take one");
    owner->attributes = extra;
    return true;
}

static bool call_with_keywords(Machine *machine)
{
    PickleValue *keywords = pop(machine, PICKLE_DICT);
    if (!keywords || !call(machine))
        return false;
    return attach(machine, keywords);
}

static bool push_skipped(Machine *machine, uint64_t bytes)
{
    return cursor_skip(machine->cursor, bytes) && push(machine, (PickleValue){.kind = PICKLE_SKIPPED});
}

static bool push_integer(Machine *machine, uint64_t bytes, bool is_signed)
{
    uint8_t stored[sizeof(int64_t)] = {0};
    if (bytes > sizeof stored)
        return push_skipped(machine, bytes);
    cursor_read(machine->cursor, stored, bytes);
    const bool is_negative = is_signed && bytes && (stored[bytes - 1] & 0x80);
    int64_t value = is_negative ? -1 : 0;
    memcpy(&value, stored, bytes);
    return push(machine, (PickleValue){.kind = PICKLE_INTEGER, .integer = value});
}

/* Protocol 2 writes bytes as a string, so a string can be a whole numpy array. */
static bool push_string(Machine *machine, uint64_t bytes)
{
    if (bytes > LIMIT_NAME_BYTES)
        return push_skipped(machine, bytes);
    const char *text = cursor_text(machine->cursor, bytes, machine->arena);
    return text && push(machine, (PickleValue){.kind = PICKLE_STRING, .text = text});
}

static bool make_persistent(Machine *machine)
{
    const PickleValue *id = pop(machine, PICKLE_TUPLE);
    if (!id || !push(machine, (PickleValue){.kind = PICKLE_PERSISTENT, .items = id->items}))
        return false;
    return list_push(&machine->persistent, machine->arena, top(machine), machine->cursor->err);
}

static bool check_protocol(Machine *machine, unsigned protocol)
{
    if (protocol < 2 || protocol > 5)
        return cursor_reject(machine->cursor, ERROR_UNSUPPORTED, "its pickle has protocol %u; expected 2 to 5",
                             protocol);
    return true;
}

static bool step(Machine *machine, uint8_t instruction)
{
    Cursor *cursor = machine->cursor;
    // clang-format off
    switch (instruction) {
    case PROTO: return check_protocol(machine, cursor_u8(cursor));
    case FRAME: return cursor_skip(cursor, sizeof(uint64_t));
    case MARK: return append(machine, &machine->stack, &mark);
    case POP: return discard(machine, 1);
    case POP_MARK: return discard(machine, TO_MARK);
    case NONE: return push(machine, (PickleValue){.kind = PICKLE_NONE});
    case NEWTRUE: return push(machine, (PickleValue){.kind = PICKLE_BOOLEAN, .integer = 1});
    case NEWFALSE: return push(machine, (PickleValue){.kind = PICKLE_BOOLEAN});
    case BININT1: return push_integer(machine, 1, false);
    case BININT2: return push_integer(machine, 2, false);
    case BININT: return push_integer(machine, 4, true);
    case LONG1: return push_integer(machine, cursor_u8(cursor), true);
    case LONG4: return push_integer(machine, cursor_u32(cursor), true);
    case BINFLOAT: return push_skipped(machine, sizeof(double));
    case SHORT_BINUNICODE: case SHORT_BINSTRING: return push_string(machine, cursor_u8(cursor));
    case BINUNICODE: case BINSTRING: return push_string(machine, cursor_u32(cursor));
    case BINUNICODE8: return push_string(machine, cursor_u64(cursor));
    case SHORT_BINBYTES: return push_skipped(machine, cursor_u8(cursor));
    case BINBYTES: return push_skipped(machine, cursor_u32(cursor));
    case BINBYTES8: case BYTEARRAY8: return push_skipped(machine, cursor_u64(cursor));
    case EMPTY_TUPLE: return make_collection(machine, PICKLE_TUPLE, 0);
    case TUPLE1: case TUPLE2: case TUPLE3: return make_collection(machine, PICKLE_TUPLE, instruction + 1U - TUPLE1);
    case TUPLE: return make_collection(machine, PICKLE_TUPLE, TO_MARK);
    case FROZENSET: return make_collection(machine, PICKLE_SET, TO_MARK);
    case EMPTY_LIST: return push(machine, (PickleValue){.kind = PICKLE_LIST});
    case EMPTY_DICT: return push(machine, (PickleValue){.kind = PICKLE_DICT});
    case EMPTY_SET: return push(machine, (PickleValue){.kind = PICKLE_SET});
    case APPEND: return extend(machine, PICKLE_LIST, 1);
    case APPENDS: return extend(machine, PICKLE_LIST, TO_MARK);
    case SETITEM: return extend(machine, PICKLE_DICT, 2);
    case SETITEMS: return extend(machine, PICKLE_DICT, TO_MARK);
    case ADDITEMS: return extend(machine, PICKLE_SET, TO_MARK);
    case BINPUT: return remember(machine, cursor_u8(cursor));
    case LONG_BINPUT: return remember(machine, cursor_u32(cursor));
    case MEMOIZE: return remember(machine, machine->memo.count);
    case BINGET: return recall(machine, cursor_u8(cursor));
    case LONG_BINGET: return recall(machine, cursor_u32(cursor));
    case GLOBAL: return read_global(machine);
    case STACK_GLOBAL: return pop_global(machine);
    case BINPERSID: return make_persistent(machine);
    case REDUCE: case NEWOBJ: return call(machine);
    case NEWOBJ_EX: return call_with_keywords(machine);
    case BUILD: return attach(machine, pop_any(machine));
    default:
        return cursor_reject(cursor, ERROR_UNSUPPORTED, "its pickle has the instruction 0x%02x; expected only those "
                             "that torch.save writes", instruction);
    }
    // clang-format on
}

bool pickle_parse(Span span, const PickleGlobal *globals, Pickle *pickle, Arena *arena, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = span, .err = err};
    Machine machine = {.cursor = &cursor, .globals = globals, .arena = arena};
    for (uint8_t instruction = cursor_u8(&cursor); instruction != STOP; instruction = cursor_u8(&cursor)) {
        if (cursor.failed || !step(&machine, instruction))
            return false;
        if (cursor.position >= LIMIT_PICKLE_BYTES)
            return cursor_reject(&cursor, ERROR_LIMIT, "its pickle is past the limit of %" PRIu64 " bytes",
                                 LIMIT_PICKLE_BYTES);
    }
    if (machine.stack.count != 1)
        return reject(&machine, "it stops without one result");
    *pickle = (Pickle){.root = top(&machine), .persistent = machine.persistent, .bytes = cursor.position};
    return pickle->root != NULL;
}

PickleValue *pickle_member(const PickleValue *dict, const char *key, PickleKind kind)
{
    if (dict->kind != PICKLE_DICT)
        return NULL;
    for (size_t i = dict->items.count; i; i -= 2) {
        const PickleValue *candidate = pickle_item(dict, i - 2, PICKLE_STRING);
        if (candidate && !strcmp(candidate->text, key))
            return pickle_item(dict, i - 1, kind);
    }
    return NULL;
}

PickleValue *pickle_item(const PickleValue *value, size_t index, PickleKind kind)
{
    if (!value || index >= value->items.count)
        return NULL;
    PickleValue *item = value->items.items[index];
    return item && item->kind == kind ? item : NULL;
}
