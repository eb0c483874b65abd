/* The local filesystem as a storage. It checks symlinks and special files. It holds each folder open, which lets the
 * mount cover that folder. */
#pragma once

#include "io/storage.h"

extern const Storage local_storage;
