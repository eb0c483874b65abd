/* The text of README.txt, for someone who comes upon a mount without the manual. */
#pragma once

extern const char readme_text[];
