/* How many CPUs this process can keep busy. */
#pragma once

/* Counts the CPUs that it may run on, but no more than its container's quota. Gives 0 if that cannot be told. */
unsigned cpus_available(void);
