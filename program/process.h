/* What the programs do to their own process, and the library must not do to its caller's. */
#pragma once

/* main() calls this first. */
void process_prepare(void);
