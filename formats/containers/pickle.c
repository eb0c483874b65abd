/* The instructions that torch.save writes, at protocols 2 to 5: a stack machine with a memo. */
#include "formats/containers/pickle.h"

#include <inttypes.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "io/cursor.h"

enum {
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2,
    TUPLE3,
    NEWTRUE,
    NEWFALSE,
    LONG1,
    SHORT_BINUNICODE = 0x8c,
    STACK_GLOBAL = 0x93,
    MEMOIZE,
    FRAME,
    MAX_LINE_BYTES = 256,
};

typedef struct {
    Cursor *cursor;
    const PickleGlobal *globals;
    Arena *arena;
    List stack, memo;
    uint64_t steps;
} Machine;

/* On the stack, and never in a value. */
static const PickleValue mark;

static bool reject(Machine *machine, const char *problem)
{
    return cursor_reject(machine->cursor, ERROR_DAMAGED, "its pickle is damaged: before byte %" PRIu64 ", %s",
                         machine->cursor->position, problem);
}

static bool append(Machine *machine, List *list, const PickleValue *value)
{
    if (++machine->steps > LIMIT_PICKLE_STEPS)
        return cursor_reject(machine->cursor, ERROR_LIMIT,
                             "its pickle is past the limit of %" PRIu64 " values and references", LIMIT_PICKLE_STEPS);
    return !machine->cursor->failed && list_push(list, machine->arena, value, machine->cursor->err);
}

static bool push(Machine *machine, PickleValue value)
{
    machine->steps++;
    return !machine->cursor->failed &&
           append(machine, &machine->stack, arena_copy(machine->arena, &value, sizeof value, machine->cursor->err));
}

static PickleValue *top(Machine *machine)
{
    PickleValue *value = machine->stack.count ? machine->stack.items[machine->stack.count - 1] : NULL;
    return value && value != &mark ? value : as_null(reject(machine, "an instruction has too few values"));
}

static PickleValue *pop(Machine *machine, PickleKind kind)
{
    PickleValue *value = top(machine);
    machine->stack.count -= value != NULL;
    return !value || value->kind == kind ? value
                                         : as_null(reject(machine, "an instruction has a value of the wrong kind"));
}

/* Takes `count` values, or with TO_MARK those after the mark, which goes too. They last until the next push. */
#define TO_MARK SIZE_MAX
static bool take(Machine *machine, size_t count, List *taken)
{
    List *stack = &machine->stack;
    size_t found = 0;
    while (found < count && found < stack->count && stack->items[stack->count - 1 - found] != &mark)
        found++;
    if (count == TO_MARK ? found == stack->count : found < count)
        return reject(machine, "an instruction has too few values");
    *taken = (List){found ? stack->items + stack->count - found : NULL, found};
    stack->count -= found + (count == TO_MARK);
    return true;
}

static bool make_tuple(Machine *machine, size_t count)
{
    List items;
    return take(machine, count, &items) &&
           (!items.count || (items.items = arena_copy(machine->arena, (void *)items.items,
                                                      items.count * sizeof *items.items, machine->cursor->err))) &&
           push(machine, (PickleValue){PICKLE_TUPLE, .items = items});
}

static bool extend(Machine *machine, PickleKind kind, size_t count)
{
    List items;
    PickleValue *container = take(machine, count, &items) ? top(machine) : NULL;
    if (!container || container->kind != kind || (kind == PICKLE_DICT && items.count % 2))
        return reject(machine, "items are added to what cannot hold them");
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
    return index < machine->memo.count && machine->memo.items[index] != &mark
               ? append(machine, &machine->stack, machine->memo.items[index])
               : reject(machine, "a memo entry is missing");
}

static bool push_global(Machine *machine, const char *module, const char *name)
{
    for (const PickleGlobal *global = machine->globals; global->name; global++) {
        if (!strcmp(global->module, module) && !strcmp(global->name, name))
            return push(machine, (PickleValue){PICKLE_GLOBAL, .global = global});
    }
    return cursor_reject(
        machine->cursor, ERROR_UNSUPPORTED,
        "its pickle names %.200s.%.200s, and qfs runs no code; expected only plain tensors, as in a state dict", module,
        name);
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

static bool read_global(Machine *machine, bool is_on_stack)
{
    if (is_on_stack) {
        const PickleValue *name = pop(machine, PICKLE_STRING), *module = name ? pop(machine, PICKLE_STRING) : NULL;
        return module && push_global(machine, module->text, name->text);
    }
    const char *module = read_line(machine), *name = module ? read_line(machine) : NULL;
    return name && push_global(machine, module, name);
}

static bool call(Machine *machine)
{
    const PickleValue *arguments = pop(machine, PICKLE_TUPLE), *callee = arguments ? pop(machine, PICKLE_GLOBAL) : NULL;
    if (!callee)
        return false;
    const PickleGlobal *global = callee->global;
    if (global->call == CALL_RECORDED)
        return push(machine, (PickleValue){PICKLE_CALL, .global = global, .items = arguments->items});
    if (global->call == CALL_GIVES_DICT && !arguments->items.count)
        return push(machine, (PickleValue){PICKLE_DICT});
    if (global->call == CALL_GIVES_FIRST && arguments->items.count)
        return append(machine, &machine->stack, arguments->items.items[0]);
    return cursor_reject(machine->cursor, ERROR_UNSUPPORTED, "its pickle calls %s.%s in a way that no state dict does",
                         global->module, global->name);
}

static bool push_integer(Machine *machine, size_t bytes, bool is_signed)
{
    uint8_t stored[sizeof(int64_t)] = {0};
    if (bytes > sizeof stored)
        return cursor_reject(machine->cursor, ERROR_UNSUPPORTED,
                             "its pickle has an integer of %zu bytes; expected at most 8", bytes);
    cursor_read(machine->cursor, stored, bytes);
    int64_t value = is_signed && bytes && stored[bytes - 1] & 128 ? -1 : 0;
    memcpy(&value, stored, bytes);
    return push(machine, (PickleValue){PICKLE_INTEGER, .integer = value});
}

static bool push_string(Machine *machine, uint64_t bytes)
{
    return push(machine, (PickleValue){PICKLE_STRING, .text = cursor_text(machine->cursor, bytes, machine->arena)});
}

static bool make_persistent(Machine *machine)
{
    const PickleValue *id = pop(machine, PICKLE_TUPLE);
    return id && push(machine, (PickleValue){PICKLE_PERSISTENT, .items = id->items});
}

/* The state of a state dict is its _metadata. */
static bool drop_state(Machine *machine)
{
    List state;
    const PickleValue *owner = take(machine, 1, &state) ? top(machine) : NULL;
    return (owner && owner->kind == PICKLE_DICT) || reject(machine, "what is not a dict is given a state");
}

static bool check_protocol(Machine *machine, unsigned protocol)
{
    return (protocol >= 2 && protocol <= 5) ||
           cursor_reject(machine->cursor, ERROR_UNSUPPORTED, "its pickle has protocol %u; expected 2 to 5", protocol);
}

static bool step(Machine *machine, uint8_t instruction)
{
    Cursor *cursor = machine->cursor;
    // clang-format off
    switch (instruction) {
    case PROTO: return check_protocol(machine, cursor_u8(cursor));
    case FRAME: return cursor_skip(cursor, sizeof(uint64_t));
    case '(': return append(machine, &machine->stack, &mark);
    case 'N': return push(machine, (PickleValue){PICKLE_NONE});
    case NEWTRUE: case NEWFALSE: return push(machine, (PickleValue){PICKLE_BOOL, .integer = instruction == NEWTRUE});
    case 'K': return push_integer(machine, 1, false);
    case 'M': return push_integer(machine, 2, false);
    case 'J': return push_integer(machine, 4, true);
    case LONG1: return push_integer(machine, cursor_u8(cursor), true);
    case 'G': return cursor_skip(cursor, sizeof(double)) && push(machine, (PickleValue){PICKLE_FLOAT});
    case 'X': return push_string(machine, cursor_u32(cursor));
    case SHORT_BINUNICODE: return push_string(machine, cursor_u8(cursor));
    case ')': return make_tuple(machine, 0);
    case TUPLE1: case TUPLE2: case TUPLE3: return make_tuple(machine, instruction + 1U - TUPLE1);
    case 't': return make_tuple(machine, TO_MARK);
    case ']': return push(machine, (PickleValue){PICKLE_LIST});
    case '}': return push(machine, (PickleValue){PICKLE_DICT});
    case 'a': return extend(machine, PICKLE_LIST, 1);
    case 'e': return extend(machine, PICKLE_LIST, TO_MARK);
    case 's': return extend(machine, PICKLE_DICT, 2);
    case 'u': return extend(machine, PICKLE_DICT, TO_MARK);
    case 'q': return remember(machine, cursor_u8(cursor));
    case 'r': return remember(machine, cursor_u32(cursor));
    case MEMOIZE: return remember(machine, machine->memo.count);
    case 'h': return recall(machine, cursor_u8(cursor));
    case 'j': return recall(machine, cursor_u32(cursor));
    case 'c': case STACK_GLOBAL: return read_global(machine, instruction == STACK_GLOBAL);
    case 'Q': return make_persistent(machine);
    case 'R': return call(machine);
    case 'b': return drop_state(machine);
    default:
        return cursor_reject(cursor, ERROR_UNSUPPORTED, "its pickle has the instruction 0x%02x; expected only those "
                             "of a state dict", instruction);
    }
    // clang-format on
}

const PickleValue *pickle_parse(Span span, const PickleGlobal *globals, Arena *arena, Error *err)
{
    AUTO_CURSOR Cursor cursor = {.span = span, .err = err};
    Machine machine = {&cursor, globals, arena};
    if (span.bytes > LIMIT_PICKLE_BYTES)
        return as_null(cursor_reject(&cursor, ERROR_LIMIT, "its pickle is past the limit of %" PRIu64 " bytes",
                                     LIMIT_PICKLE_BYTES));
    for (uint8_t instruction; (instruction = cursor_u8(&cursor)) != '.';) {
        if (cursor.failed || !step(&machine, instruction))
            return NULL;
    }
    return machine.stack.count == 1 ? top(&machine) : as_null(reject(&machine, "it stops without one result"));
}

const PickleValue *pickle_item(const PickleValue *value, size_t index, PickleKind kind)
{
    const PickleValue *item = value && index < value->items.count ? value->items.items[index] : NULL;
    return item && item->kind == kind ? item : NULL;
}
