#include "formats/discovery/pickles.h"

#include <fnmatch.h>
#include <string.h>

#include "base/arith.h"

#define USUAL "@(pytorch_model|diffusion_pytorch_model)"

bool pickles_is_name(const char *name)
{
    return !fnmatch("*.@(bin|pt|pth|ckpt)", name, FNM_EXTMATCH);
}

bool pickles_is_index(const char *name)
{
    return !fnmatch("*.bin.index*.json", name, 0);
}

bool pickles_is_training_state(const char *name)
{
    return !fnmatch("@(training_args.bin|@(optimizer|scheduler|scaler)?(_+([0-9])).*|rng_state*|random_states_*|"
                    "*_optim_states.pt|trainer_state*|dataloader*)",
                    name, FNM_EXTMATCH);
}

bool pickles_choose(const Folder *folder, const char **chosen, Error *err)
{
    /* The first pattern that any file matches decides. */
    static const char *const preferred[] = {USUAL ".bin.index.json", USUAL ".bin",
                                            USUAL "[-_]+([0-9])-of-+([0-9]).bin"};
    *chosen = NULL;
    for (size_t i = 0; i < COUNT_OF(preferred); i++) {
        list_each (const char, name, &folder->names) {
            if (!fnmatch(preferred[i], name, FNM_EXTMATCH)) {
                *chosen = name;
                return true;
            }
        }
    }
    list_each (const char, name, &folder->names) {
        if (!pickles_is_name(name) || pickles_is_training_state(name) || !strcmp(name, "adapter_model.bin"))
            continue;
        if (*chosen)
            return fail_file(err, ERROR_MISUSE,
                             "%s: it has both %s and %s, which may be different models, or slices of the same tensors; "
                             "name one as the source",
                             folder->path, *chosen, name);
        *chosen = name;
    }
    return true;
}
