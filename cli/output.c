#include "cli/output.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/scope.h"
#include "base/text.h"

/* One very long name must not push every other row off the screen. */
enum { WIDEST_PADDING = 80 };

typedef char *Cell;

static int count_characters(const char *text)
{
    int count = 0;
    for (; *text; text++) {
        const bool is_utf8_continuation = (*text & 0xc0) == 0x80;
        if (!is_utf8_continuation)
            count++;
    }
    return count;
}

bool table_add(Table *table, const char *const *cells, Error *err)
{
    const size_t columns = strlen(table->alignment);
    if (!table->widths)
        table->widths = arena_array(table->arena, columns, sizeof *table->widths, err);
    if (!table->widths)
        return false;
    Cell *row = arena_array(table->arena, columns, sizeof *row, err);
    if (!row)
        return false;
    for (size_t i = 0; i < columns; i++) {
        /* text_printable() may write an escape of four characters for each byte. */
        const size_t capacity = 4 * strlen(cells[i]) + 1;
        row[i] = arena_array(table->arena, capacity, 1, err);
        if (!row[i])
            return false;
        const int width = count_characters(text_printable(cells[i], row[i], capacity));
        if (width > table->widths[i] && width <= WIDEST_PADDING)
            table->widths[i] = width;
    }
    return list_push(&table->rows, table->arena, row, err);
}

void table_print(const Table *table)
{
    list_each (const Cell, row, &table->rows) {
        for (size_t i = 0; table->alignment[i]; i++) {
            const bool is_last = !table->alignment[i + 1];
            const bool is_right = table->alignment[i] == 'r';
            const int missing = table->widths[i] - count_characters(row[i]);
            const int padding = missing > 0 ? missing : 0;
            const int before = is_right ? padding : 0;
            const int after = is_right || is_last ? 0 : padding;
            printf("%*s%s%*s%s", before, "", row[i], after, "", is_last ? "\n" : "  ");
        }
    }
}

bool output_json(const json_t *value, Error *err)
{
    AUTO_FREE char *text = json_write(value, 2, err);
    if (!text)
        return false;
    fputs(text, stdout);
    return true;
}
