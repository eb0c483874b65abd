/* Prints the seconds that one thread takes to read a whole tensor as f32, as a user of the library does.
 * usage: decode-rate SOURCE TENSOR OPTIONS */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "io/local_storage.h"
#include "lib/catalog.h"
#include "lib/read.h"
#include "program/log.h"

enum { STEP = 1 << 20 };

static bool time_decode(Options *options, char **argv, Error *err)
{
    static float values[STEP];
    AUTO_ARENA Arena arena = {0};
    if (!options_parse(options, argv[3], OPTIONS_ALL, NULL, NULL, err))
        return false;
    options->runtime.threads = 1;
    Runtime *runtime = runtime_create(&options->runtime, &arena, err);
    if (!runtime)
        return false;
    const Catalog *catalog = catalog_open(runtime, &local_storage, argv[1], options, &arena, err);
    if (!catalog)
        return false;
    const Tensor *tensor = catalog->top ? names_get(&catalog->top->by_name, argv[2]) : NULL;
    if (!tensor)
        return fail_as(err, ERROR_NOT_FOUND, "there is no tensor %s", argv[2]);

    const uint64_t elements = shape_elements(&tensor->shape);
    const uint64_t step = max_u64(STEP - STEP % tensor->granule, 1);
    memset(values, 0, sizeof values); /* so that its page faults are not timed */
    const double start = clock_seconds();
    for (uint64_t first = 0; first < elements; first += step) {
        if (!tensor_read(tensor, TYPE_F32, first, min_u64(step, elements - first), values, NULL, err))
            return false;
    }
    printf("%.9f\n", clock_seconds() - start);
    return true;
}

int main(int argc, char **argv)
{
    Options options = options_default();
    Error err = {.text = "usage: decode-rate SOURCE TENSOR OPTIONS"};
    const bool is_timed = argc == 4 && time_decode(&options, argv, &err);
    if (!is_timed)
        log_line(LOG_ERR, "%s", err.text);
    options_free(&options);
    return is_timed ? 0 : 1;
}
