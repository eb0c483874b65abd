#include "formats/layouts/symmetric/settle.h"

#include <stdio.h>
#include <string.h>

#include "formats/layouts/inference/inference.h"

/* The work for one class is bounded, so this bounds the work for a model. */
enum { MAX_INFERRED_CLASSES = 16 };

typedef struct {
    Model *model;
    LayoutFamily family;
    StatedLayouts stated;
    const List *matrices;
    unsigned inferred_classes;
} Settling;

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* A class shares a layout. The widest comes first, because its layout helps to infer the others. */
static int compare_classes(const SymmetricMatrix *a, const SymmetricMatrix *b, LayoutFamily family)
{
    if (a->bits != b->bits || family == FAMILY_ROW_MAJOR)
        return compare_numbers(b->bits, a->bits);
    if (a->group_size != b->group_size)
        return compare_numbers(a->group_size, b->group_size);
    return compare_numbers(a->tile, b->tile);
}

static int compare_in_family(const SymmetricMatrix *a, const SymmetricMatrix *b, LayoutFamily family)
{
    const int order = compare_classes(a, b, family);
    return order ? order : strcmp(a->name, b->name);
}

static int compare_row_major(const void *a, const void *b)
{
    return compare_in_family(a, b, FAMILY_ROW_MAJOR);
}

static int compare_tiled(const void *a, const void *b)
{
    return compare_in_family(a, b, FAMILY_TILED);
}

typedef struct {
    char text[112];
} ClassText;

static ClassText class_text(const SymmetricMatrix *member, LayoutFamily family)
{
    ClassText out;
    const int length = sprintf(out.text, "the %u-bit tensors", member->bits);
    if (family == FAMILY_TILED)
        sprintf(out.text + length, " (group size %" PRIu64 ", tile %" PRIu64 ")", member->group_size, member->tile);
    return out;
}

static bool record(Model *model, const List *members, const char *verdict, Error *err)
{
    const SymmetricMatrix *member = members->items[0];
    json_t *entry = json_pack("{ss ss si sI}", "layout", layout_text(member->layout).text, "verdict", verdict, "bits",
                              (int)member->bits, "tensors", (json_int_t)members->count);
    if (!json_push(model->layouts, entry, err))
        return false;
    if (member->layout->family != FAMILY_TILED)
        return true;
    return json_put(entry, "group_size", json_integer((json_int_t)member->group_size), err) &&
           json_put(entry, "output_tile", json_integer((json_int_t)member->tile), err);
}

/* Returns the verdict. */
static const char *infer(Settling *settling, const List *members, Layout *layout, Error *err)
{
    Model *model = settling->model;
    const ClassText class = class_text(members->items[0], settling->family);
    settling->inferred_classes++;
    if (settling->inferred_classes > MAX_INFERRED_CLASSES)
        return as_null(
            fail_as(err, ERROR_LIMIT,
                    "past the limit of %d classes of tensors whose layout is inferred; state it with -o layout=%s",
                    MAX_INFERRED_CLASSES, layout_grammar(settling->family)));
    const TensorClass tensors = {
        .family = settling->family,
        .members = members,
        .model = settling->matrices,
        .simd = model->open_state->options.simd,
    };
    bool is_confirmed;
    if (!infer_layout(&tensors, layout, &is_confirmed, err)) {
        /* The bytes may be sound, in a layout that is not among the candidates. */
        if (err->kind == ERROR_DAMAGED)
            err->kind = ERROR_UNSUPPORTED;
        return as_null(fail_in_file(err, "%s: cannot infer the layout of %s", model->folder->path, class.text));
    }
    if (!model_warn(model, err, "inferred_layout",
                    "%s: layout=%s was inferred from the bytes of %s, and %s; qfs has not been verified against "
                    "published %s weights",
                    model->folder->path, layout_text(layout).text, class.text,
                    is_confirmed ? "confirmed by the link between MLP layers"
                                 : "is right only if rows and columns keep their natural order",
                    model->format))
        return NULL;
    return is_confirmed ? "confirmed" : "inferred";
}

static bool settle_class(Settling *settling, const List *members, Error *err)
{
    const SymmetricMatrix *first = members->items[0];
    Layout *layout = arena_copy(&settling->model->arena, &settling->stated.of_width[first->bits], sizeof *layout, err);
    if (!layout)
        return false;
    const char *verdict = layout->bits ? "stated" : infer(settling, members, layout, err);
    if (!verdict)
        return false;
    if (layout->run && first->group_size % layout->run)
        return fail_as(err, ERROR_MISUSE,
                       "layout=%s does not fit %s: its run of %" PRIu64 " must divide the group size",
                       layout_text(layout).text, class_text(first, settling->family).text, layout->run);
    list_each (SymmetricMatrix, matrix, members)
        matrix->layout = layout;
    return record(settling->model, members, verdict, err);
}

bool settle_layouts(Model *model, LayoutFamily family, List *matrices, Error *err)
{
    Settling settling = {.model = model, .family = family, .matrices = matrices};
    if (!layout_parse_stated(&model->open_state->options, family, &settling.stated, err))
        return false;
    model->layouts = json_keep(&model->arena, json_array(), err);
    if (!model->layouts)
        return false;
    list_sort(matrices, family == FAMILY_TILED ? compare_tiled : compare_row_major);
    for (size_t done = 0; done < matrices->count;) {
        List members = {.items = matrices->items + done, .count = 1};
        while (done + members.count < matrices->count &&
               !compare_classes(members.items[0], members.items[members.count], family))
            members.count++;
        if (!settle_class(&settling, &members, err))
            return false;
        done += members.count;
    }
    return true;
}
