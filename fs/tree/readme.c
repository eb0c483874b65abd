#include "fs/tree/readme.h"

// clang-format off
const char readme_text[] =
    "This is a qfs mount: a quantized model, shown as dense tensors. It is read-only.\n"
    "\n"
    "The files take no disk space, whatever du says. Each byte is decoded from the\n"
    "model's own files when it is read. Copying a file out does take its full size.\n"
    "\n"
    "  manifest.json   each tensor's name, shape and encoding, and any warnings\n"
    "  npy/            a .npy file for each tensor: numpy.load(path, mmap_mode=\"r\")\n"
    "  fp16/ fp32/ bf16/\n"
    "                  the same values with no header: little-endian, in C order\n"
    "  int/            integer and boolean tensors, as they are stored\n"
    "  checkpoint/     a Hugging Face model folder in each dtype, for from_pretrained\n"
    "  single/         the model as one .safetensors file in each dtype\n"
    "  stored/         the codes, scales and zero points behind each tensor\n"
    "  variants/       this tree again, for each quantization in the source\n"
    "  stats.json      live counters, and the cause of the latest failed reads\n"
    "\n"
    "A folder is left out where it would be empty or wrong. For checkpoint/ and\n"
    "single/, manifest.json then says why.\n"
    "\n"
    "  qfs info FOLDER         describes what is mounted on FOLDER\n"
    "  fusermount3 -u FOLDER   unmounts it\n"
    "  man 5 qfs               has the details\n";
// clang-format on
