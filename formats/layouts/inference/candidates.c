#include "formats/layouts/inference/candidates.h"

#include <stdio.h>

/* This many layouts fit in an Error beside its cause. */
enum { MAX_OFFERED = 45 };

static void add_scale_orders(Candidates *candidates, Layout layout)
{
    const Order last_order = layout.family == FAMILY_TILED ? ORDER_GROUP : ORDER_ROWS;
    for (; layout.scale_order <= last_order; layout.scale_order++)
        candidates->items[candidates->count++] = (Candidate){.layout = layout};
}

static void add_data_orders(Candidates *candidates, Layout layout, uint64_t group_size)
{
    add_scale_orders(candidates, layout);
    if (layout.family != FAMILY_TILED)
        return;
    for (layout.data_order = ORDER_TILE; layout.data_order < ORDERS; layout.data_order++) {
        for (layout.run = 1; layout.run <= MAX_POWER_RUN && layout.run < group_size; layout.run *= 2) {
            if (group_size % layout.run == 0)
                add_scale_orders(candidates, layout);
        }
        layout.run = group_size;
        add_scale_orders(candidates, layout);
    }
}

void candidates_list(const TensorClass *class, Candidates *candidates)
{
    const SymmetricMatrix *member = class->members->items[0];
    const Packing last_packing = member->bits < 8 ? PACK_HIGH_FIRST : PACK_LOW_FIRST;
    Layout layout = {.family = class->family, .bits = member->bits};
    candidates->count = 0;
    for (layout.mapping = 0; layout.mapping < MAPPINGS; layout.mapping++) {
        for (layout.packing = PACK_LOW_FIRST; layout.packing <= last_packing; layout.packing++)
            add_data_orders(candidates, layout, member->group_size);
    }
}

bool candidates_keep(Candidates *candidates, bool (*passes)(const Candidate *candidate))
{
    size_t kept = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        if (passes(&candidates->items[i]))
            candidates->items[kept++] = candidates->items[i];
    }
    if (!kept)
        return false;
    candidates->count = kept;
    return true;
}

bool candidates_offer(const Candidates *candidates, Error *err)
{
    const Layout *first = &candidates->items[0].layout;
    if (candidates->count > MAX_OFFERED)
        return fail_more(
            err, "; %zu layouts are still possible, such as layout=%s; if you know which is right, state it as %s",
            candidates->count, layout_text(first).text, layout_grammar(first->family));
    char list[MAX_OFFERED * (sizeof(LayoutText) + sizeof " layout=")] = "";
    char *at = list;
    for (size_t i = 0; i < candidates->count; i++)
        at += sprintf(at, " layout=%s", layout_text(&candidates->items[i].layout).text);
    return fail_more(err, "; if you know the layout, state it with -o; still possible:%s", list);
}
