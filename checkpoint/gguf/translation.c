#include "checkpoint/gguf/translation.h"

#include "tensor/plain.h"

bool gguf_take_count(Translation *translation, const char *key, int64_t fallback, int64_t *out)
{
    json_t *settings = translation->settings;
    *out = fallback;
    if ((!fallback || json_member(settings, key)) &&
        !json_get_int(settings, key, 1, MAX_SETTING, out, translation->err))
        return false;
    json_object_del(settings, key);
    return true;
}

bool gguf_take_real(Translation *translation, const char *key, double fallback, double *out)
{
    const json_t *value = json_member(translation->settings, key);
    *out = value ? json_number_value(value) : fallback;
    if (*out <= 0)
        return json_unexpected(translation->settings, key, "a positive number", translation->err);
    json_object_del(translation->settings, key);
    return true;
}

int64_t gguf_configured(const Translation *translation, const char *name)
{
    return json_integer_value(json_object_get(translation->config, name));
}

const Tensor *gguf_take_tensor(Translation *translation, const char *name, const Shape *shape)
{
    Error *err = translation->err;
    if (!name)
        return NULL;
    const Tensor *tensor = names_get(&translation->model->by_name, name);
    if (!tensor)
        return fail_null(err, "tensor %s is missing", name);
    if (tensor_is_integer(tensor) || !shape_equal(&tensor->shape, shape))
        return fail_null(err, "tensor %s is %s of shape %s; expected floats of shape %s", name, tensor->encoding,
                         shape_text(&tensor->shape).text, shape_text(shape).text);
    return names_put(&translation->taken, translation->scratch, tensor->name, tensor, err) ? tensor : NULL;
}
