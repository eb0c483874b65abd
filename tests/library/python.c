/* An interpreter that has the build's sanitizer, without which it could not load the extension. */
#include <Python.h>

int main(int argc, char **argv)
{
    return Py_BytesMain(argc, argv);
}
