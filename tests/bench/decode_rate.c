/* Prints the seconds that one thread takes to decode a whole tensor to f32, source reads included.
 * usage: decode-rate SOURCE TENSOR OPTIONS */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "io/local_storage.h"
#include "lib/catalog.h"
#include "program/log.h"
#include "tensor/decode.h"

enum { STEP = 1 << 20 };

static bool time_decode(Options *options, char **argv, Error *err)
{
    static float values[STEP];
    AUTO_ARENA Arena arena = {0};
    Runtime *runtime = options_parse(options, argv[3], OPTIONS_ALL, NULL, NULL, err)
                           ? runtime_create(&options->runtime, &arena, err)
                           : NULL;
    const Catalog *catalog = runtime ? catalog_open(runtime, &local_storage, argv[1], options, &arena, err) : NULL;
    const Tensor *tensor = catalog && catalog->top ? names_get(&catalog->top->by_name, argv[2]) : NULL;
    if (!tensor)
        return catalog && fail_as(err, ERROR_NOT_FOUND, "there is no tensor %s", argv[2]);

    const uint64_t elements = shape_elements(&tensor->shape), step = max_u64(STEP - STEP % tensor->granule, 1);
    memset(values, 0, sizeof values); /* so that its page faults are not timed */
    const double start = clock_seconds();
    for (uint64_t first = 0; first < elements; first += step) {
        if (!tensor_decode_floats(tensor, first, min_u64(step, elements - first), values, err))
            return false;
    }
    printf("%.9f\n", clock_seconds() - start);
    return true;
}

int main(int argc, char **argv)
{
    Options options = options_default();
    Error err = {"usage: decode-rate SOURCE TENSOR OPTIONS"};
    const bool is_timed = argc == 4 && time_decode(&options, argv, &err);
    if (!is_timed)
        log_line(LOG_ERR, "%s", err.text);
    options_free(&options);
    return !is_timed;
}
