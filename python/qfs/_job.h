/* One of the library's jobs as a Python type. */
#pragma once

#include "python/qfs/_handle.h"

extern PyType_Spec job_spec;
