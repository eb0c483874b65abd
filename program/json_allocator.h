/* A program owns jansson's allocator, and so can see each allocation that fails while JSON is read. */
#pragma once

/* Call it before any thread starts. */
void json_allocator_install(void);
