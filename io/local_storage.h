/* The filesystem. Here is where symlinks and special files are checked. A folder is held open, which lets the mount
 * cover it. */
#pragma once

#include "io/storage.h"

extern const Storage local_storage;
