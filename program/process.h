/* What the programs do to their own process, and the library must not do to its caller's. */
#pragma once

/* The first call of main(). */
void process_prepare(void);
