/* Everything that a source offers: one model, or several variants that are opened on first use. Not thread-safe. */
#pragma once

#include "formats/format.h"

typedef struct {
    const Variant *variant;
    Model *model;       /* once opened */
    const Error *error; /* once found incomplete or broken */
    bool is_checked;
} CatalogEntry;

typedef struct {
    Location *location;
    const Format *format;
    List entries;            /* in natural order; empty for a format without variants */
    CatalogEntry *top_entry; /* the variant at the top, if any */
    Model *top;              /* NULL if there are variants to choose from */
    const Model *base;
} Catalog;

/* Lives as long as the arena. */
Catalog *catalog_open(Runtime *runtime, const char *source, Arena *arena, Error *err);
/* Sets the entry's `error` if its files are incomplete. Fails if that cannot be told just now. */
bool catalog_check(Catalog *catalog, CatalogEntry *entry, Error *err);
Model *catalog_load(Catalog *catalog, CatalogEntry *entry, Error *err);
/* Fails with "PATH: problem; the variants are ...". */
bool catalog_fail_with_choices(const Catalog *catalog, const char *problem, Error *err);
