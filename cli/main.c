/* qfs: the mounted tree's contents, without a mount. */
#include "cli/command.h"
#include "io/local_storage.h"

int main(int argc, char **argv)
{
    return command_main(argc, argv, &local_storage);
}
