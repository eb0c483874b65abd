#include "base/figure.h"

#include <inttypes.h>
#include <stdio.h>

Figure figure_printf(const char *format, ...)
{
    Figure figure;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(figure.text, sizeof figure.text, format, arguments);
    va_end(arguments);
    return figure;
}

Figure figure_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.5; unit++)
        value /= 1000;
    return figure_printf("%.3g %s", value, units[unit]);
}

Figure figure_count(uint64_t count)
{
    if (count < 1000)
        return figure_printf("%" PRIu64, count);
    return figure_printf("%s,%03" PRIu64, figure_count(count / 1000).text, count % 1000);
}
