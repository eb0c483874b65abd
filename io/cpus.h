/* How many CPUs this process can keep busy. */
#pragma once

/* Those that it may run on, but no more than its container's quota. 0 if that cannot be told. */
unsigned cpus_available(void);
