/* qfs: the mounted tree's contents, without a mount. */
#include "cli/command.h"

int main(int argc, char **argv)
{
    return command_main(argc, argv, NULL);
}
