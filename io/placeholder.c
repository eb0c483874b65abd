#include "io/placeholder.h"

#include <string.h>

#include "base/arith.h"

static const char web_page[] = "an HTML or XML page, probably a server's error message; download the file again";

static const struct {
    const char *start, *meaning;
} placeholders[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {"/annex/objects/", "a git-annex pointer, not the file itself; run `git annex get`"},
    {"<!doctype html", web_page},
    {"<html", web_page},
    {"<?xml ", web_page},
};

bool check_not_placeholder(const Source *source, Error *err)
{
    char head[64] = {0};
    if (!source_read(source, 0, head, min_u64(source->size, sizeof head - 1), err))
        return false;
    const char *text = head + strspn(head, " \t\r\n\xef\xbb\xbf");
    for (size_t i = 0; i < COUNT_OF(placeholders); i++) {
        if (!strncasecmp(text, placeholders[i].start, strlen(placeholders[i].start)))
            return fail_file(err, ERROR_NOT_FOUND, "%s: this is %s", source->path, placeholders[i].meaning);
    }
    return true;
}
