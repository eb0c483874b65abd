#include "formats/layouts/symmetric/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

static const char *const mapping_names[MAPPINGS] = {"twos", "half", "qmax"};
static const char *const order_names[ORDERS] = {"rows", "tile", "group"};
static const char *const packing_names[] = {[PACK_LOW_FIRST] = "low", [PACK_HIGH_FIRST] = "high"};

CodeRule layout_code_rule(const Layout *layout)
{
    const uint8_t qmax = layout_qmax(layout);
    const uint8_t half = qmax + 1;
    const CodeRule rules[MAPPINGS] = {
        [MAPPING_TWOS] = {.flip = half, .zero = half, .never_written = half},
        [MAPPING_HALF] = {.flip = 0, .zero = half, .never_written = 0},
        [MAPPING_QMAX] = {.flip = 0, .zero = qmax, .never_written = half + qmax},
    };
    return rules[layout->mapping];
}

LayoutText layout_text(const Layout *layout)
{
    LayoutText out;
    char *at = out.text + sprintf(out.text, "%u:%s", layout->bits, mapping_names[layout->mapping]);
    if (layout->family == FAMILY_TILED) {
        at += sprintf(at, ":%s", order_names[layout->data_order]);
        if (layout->run)
            at += sprintf(at, "-%" PRIu64, layout->run);
        at += sprintf(at, ":%s", order_names[layout->scale_order]);
    }
    if (layout->bits < 8)
        sprintf(at, ":%s", packing_names[layout->packing]);
    return out;
}

const char *layout_grammar(LayoutFamily family)
{
    if (family == FAMILY_TILED)
        return "BITS:MAPPING:DATA:SCALES[:ORDER], where BITS is 8 or 4, MAPPING is twos, half or "
               "qmax, DATA is rows, tile-N or group-N, SCALES is rows, tile or group, and ORDER, "
               "needed below 8 bits, is low or high";
    return "BITS:MAPPING[:ORDER], where BITS is 8, 4 or 2, MAPPING is twos, half or qmax, and "
           "ORDER, needed below 8 bits, is low or high";
}

/* Takes a colon and one of the words off the text. */
static bool take_word(const char **text, const char *const *words, unsigned count, unsigned *index)
{
    if (**text != ':')
        return false;
    for (unsigned i = 0; i < count; i++) {
        const size_t length = strlen(words[i]);
        if (!strncmp(*text + 1, words[i], length)) {
            *index = i;
            *text += 1 + length;
            return true;
        }
    }
    return false;
}

/* Returns 0 unless the text starts with a number from 1 to `most`. */
static uint64_t take_number(const char **text, uint64_t most)
{
    if (**text < '1' || **text > '9')
        return 0;
    char *end;
    const uint64_t number = strtoull(*text, &end, 10);
    *text = end;
    return number <= most ? number : 0;
}

static bool take_orders(const char **text, Layout *layout)
{
    if (!take_word(text, order_names, ORDERS, &layout->data_order))
        return false;
    if (layout->data_order != ORDER_ROWS) {
        if (**text != '-')
            return false;
        *text += 1;
        layout->run = take_number(text, LIMIT_ELEMENTS);
        if (!layout->run)
            return false;
    }
    return take_word(text, order_names, ORDERS, &layout->scale_order);
}

static bool parse(const char *text, LayoutFamily family, Layout *layout)
{
    *layout = (Layout){.family = family, .bits = (unsigned)take_number(&text, 8)};
    const unsigned fewest_bits = family == FAMILY_TILED ? 4 : 2;
    if (!is_power_of_two(layout->bits) || layout->bits < fewest_bits)
        return false;
    if (!take_word(&text, mapping_names, MAPPINGS, &layout->mapping))
        return false;
    if (family == FAMILY_TILED && !take_orders(&text, layout))
        return false;
    if (layout->bits == 8)
        return !*text || !strcmp(text, ":low");
    return take_word(&text, packing_names, COUNT_OF(packing_names), &layout->packing) && !*text;
}

bool layout_parse_stated(const OpenOptions *options, LayoutFamily family, StatedLayouts *stated, Error *err)
{
    *stated = (StatedLayouts){0};
    list_each (const char, text, &options->layouts) {
        Layout layout;
        if (!parse(text, family, &layout))
            return fail_as(err, ERROR_MISUSE, "layout=%.80s is malformed; expected %s", text, layout_grammar(family));
        Layout *slot = &stated->of_width[layout.bits];
        if (slot->bits && strcmp(layout_text(slot).text, layout_text(&layout).text))
            return fail_as(err, ERROR_MISUSE, "layout=%s contradicts layout=%s; expected one for each width", text,
                           layout_text(slot).text);
        *slot = layout;
    }
    return true;
}
