/* Whatever the JSON dialect accepts must come back equal from a round trip. */
#include <assert.h>
#include <string.h>

#include "base/json.h"
#include "base/scope.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err;
    AUTO_JSON json_t *value = json_parse((const char *)data, size, JSON_LAST_KEY_WINS, &err);
    if (!value)
        return 0;
    AUTO_FREE char *text = json_write(value, size % 2, &err);
    AUTO_JSON json_t *again = json_parse(text, strlen(text), JSON_UNIQUE_KEYS, &err);
    assert(json_equal(value, again));
    return 0;
}
