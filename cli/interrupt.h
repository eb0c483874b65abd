/* Defers Ctrl-C and other fatal signals, for a command that must remove its unfinished files before it dies. */
#pragma once

#include <stdbool.h>

/* From now on such a signal is only noted. A second one, or a few seconds in which the work is stuck, still kills. */
void interrupt_defer(void);
bool interrupt_has_come(void);
/* Dies of the signal that was noted, if any, so that the shell learns of it. */
void interrupt_deliver(void);
