#include "architectures/diffusion_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

/* A leaf gives the last words of a module's name, in the original and in diffusers. */
typedef struct {
    const char *original, *diffusers[DIFFUSION_MAX_PARTS];
    bool swaps_halves;
} Leaf;

/* A group gives the starts of some modules' names, in which # is a number. In diffusers, the first # is the block i,
 * and a second # is the layer j of that block, which has `layers` of them. The original has one number for both, which
 * is step * i + j + offset. */
typedef struct {
    const char *original, *diffusers;
    const Leaf *leaves; /* ends with an empty leaf; NULL if the rest of a name is the same on both sides */
    unsigned step, offset, layers;
} Group;

static const Leaf flux_double_block[] = {
    {"img_attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
    {"txt_attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}},
    {"img_attn.proj", {"attn.to_out.0"}},
    {"txt_attn.proj", {"attn.to_add_out"}},
    {"img_mod.lin", {"norm1.linear"}},
    {"txt_mod.lin", {"norm1_context.linear"}},
    {"img_mlp.0", {"ff.net.0.proj"}},
    {"img_mlp.2", {"ff.net.2"}},
    {"txt_mlp.0", {"ff_context.net.0.proj"}},
    {"txt_mlp.2", {"ff_context.net.2"}},
    {0},
};

static const Leaf flux_single_block[] = {
    {"linear1", {"attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"}},
    {"linear2", {"proj_out"}},
    {"modulation.lin", {"norm.linear"}},
    {0},
};

static const Leaf flux_top[] = {
    {"img_in", {"x_embedder"}},
    {"txt_in", {"context_embedder"}},
    {"final_layer.linear", {"proj_out"}},
    {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, .swaps_halves = true},
    {0},
};

static const Leaf flux_embedder[] = {{"in_layer", {"linear_1"}}, {"out_layer", {"linear_2"}}, {0}};
static const Leaf numbered_embedder[] = {{"0", {"linear_1"}}, {"2", {"linear_2"}}, {0}};

static const Leaf resnet[] = {
    {"in_layers.0", {"norm1"}},
    {"in_layers.2", {"conv1"}},
    {"emb_layers.1", {"time_emb_proj"}},
    {"out_layers.0", {"norm2"}},
    {"out_layers.3", {"conv2"}},
    {"skip_connection", {"conv_shortcut"}},
    {0},
};

static const Leaf downsampler[] = {{"0.op", {"conv"}}, {0}};
/* An upsampler follows the block's attention, if the block has one, and so has either number. */
static const Leaf upsampler[] = {{"1.conv", {"conv"}}, {"2.conv", {"conv"}}, {0}};

static const Leaf unet_top[] = {
    {"input_blocks.0.0", {"conv_in"}},
    {"out.0", {"conv_norm_out"}},
    {"out.2", {"conv_out"}},
    {0},
};

static const Leaf wan_attention[] = {
    {"q", {"to_q"}},        {"k", {"to_k"}},           {"v", {"to_v"}},
    {"o", {"to_out.0"}},    {"k_img", {"add_k_proj"}}, {"v_img", {"add_v_proj"}},
    {"norm_q", {"norm_q"}}, {"norm_k", {"norm_k"}},    {0},
};

static const Leaf wan_block[] = {
    {"ffn.0", {"ffn.net.0.proj"}},
    {"ffn.2", {"ffn.net.2"}},
    {"norm3", {"norm2"}},
    {"modulation", {"scale_shift_table"}},
    {0},
};

static const Leaf wan_top[] = {
    {"time_projection.1", {"condition_embedder.time_proj"}},
    {"head.head", {"proj_out"}},
    {0},
};

static const Group groups[] = {
    /* FLUX */
    {"double_blocks.#.", "transformer_blocks.#.", flux_double_block, .step = 1},
    {"single_blocks.#.", "single_transformer_blocks.#.", flux_single_block, .step = 1},
    {"time_in.", "time_text_embed.timestep_embedder.", flux_embedder},
    {"vector_in.", "time_text_embed.text_embedder.", flux_embedder},
    {"guidance_in.", "time_text_embed.guidance_embedder.", flux_embedder},
    {"", "", flux_top},
    /* The UNet of Stable Diffusion 1, 2 and XL */
    {"input_blocks.#.0.", "down_blocks.#.resnets.#.", resnet, .step = 3, .offset = 1, .layers = 2},
    {"input_blocks.#.1.", "down_blocks.#.attentions.#.", .step = 3, .offset = 1, .layers = 2},
    {"input_blocks.#.", "down_blocks.#.downsamplers.0.", downsampler, .step = 3, .offset = 3},
    {"middle_block.0.", "mid_block.resnets.0.", resnet},
    {"middle_block.1.", "mid_block.attentions.0."},
    {"middle_block.2.", "mid_block.resnets.1.", resnet},
    {"output_blocks.#.0.", "up_blocks.#.resnets.#.", resnet, .step = 3, .layers = 3},
    {"output_blocks.#.1.", "up_blocks.#.attentions.#.", .step = 3, .layers = 3},
    {"output_blocks.#.", "up_blocks.#.upsamplers.0.", upsampler, .step = 3, .offset = 2},
    {"time_embed.", "time_embedding.", numbered_embedder},
    {"label_emb.0.", "add_embedding.", numbered_embedder},
    {"", "", unet_top},
    /* Wan */
    {"blocks.#.self_attn.", "blocks.#.attn1.", wan_attention, .step = 1},
    {"blocks.#.cross_attn.", "blocks.#.attn2.", wan_attention, .step = 1},
    {"blocks.#.", "blocks.#.", wan_block, .step = 1},
    {"text_embedding.", "condition_embedder.text_embedder.", numbered_embedder},
    {"time_embedding.", "condition_embedder.time_embedder.", numbered_embedder},
    {"", "", wan_top},
};

/* With the table's texts and numbers of this length, a name always fits in DIFFUSION_NAME_BYTES. */
enum { MAX_DIGITS = 6, MAX_MODULE_BYTES = 160 };

/* Gives what follows the start in `name`, or NULL if it starts otherwise. Reads a number for each #. */
static const char *match_start(const char *start, const char *name, unsigned numbers[2])
{
    for (; *start; start++) {
        if (*start != '#') {
            if (*name != *start)
                return NULL;
            name++;
            continue;
        }
        const size_t digits = strspn(name, "0123456789");
        if (!digits || digits > MAX_DIGITS || (digits > 1 && *name == '0'))
            return NULL;
        *numbers = (unsigned)strtoul(name, NULL, 10);
        numbers++;
        name += digits;
    }
    return name;
}

/* Writes `start`, with a number for each #, and then `end`. */
static void spell(const char *start, const unsigned numbers[2], const char *end, char name[DIFFUSION_NAME_BYTES])
{
    size_t length = 0;
    for (; *start; start++) {
        if (*start == '#') {
            length += (size_t)snprintf(name + length, DIFFUSION_NAME_BYTES - length, "%u", *numbers);
            numbers++;
        } else {
            name[length++] = *start;
        }
    }
    snprintf(name + length, DIFFUSION_NAME_BYTES - length, "%s", end);
}

/* A module's name, taken apart by a group. */
typedef struct {
    unsigned original[2], diffusers[2]; /* the numbers on each side */
    const char *end;
} Match;

static bool match_group(const Group *group, const char *module, bool is_original, Match *match)
{
    *match = (Match){0};
    if (is_original)
        match->end = match_start(group->original, module, match->original);
    else
        match->end = match_start(group->diffusers, module, match->diffusers);
    if (!match->end)
        return false;
    const bool has_numbers = group->step != 0;
    if (!has_numbers)
        return true;

    if (is_original) {
        if (match->original[0] < group->offset)
            return false;
        match->diffusers[0] = (match->original[0] - group->offset) / group->step;
        match->diffusers[1] = (match->original[0] - group->offset) % group->step;
    } else {
        match->original[0] = group->step * match->diffusers[0] + match->diffusers[1] + group->offset;
    }
    return match->diffusers[1] < max_u64(group->layers, 1);
}

static DiffusionNames names_of(const Group *group, const Match *match, const Leaf *leaf)
{
    DiffusionNames names = {.swaps_halves = leaf->swaps_halves};
    spell(group->original, match->original, leaf->original, names.original);
    for (; names.parts < DIFFUSION_MAX_PARTS && leaf->diffusers[names.parts]; names.parts++)
        spell(group->diffusers, match->diffusers, leaf->diffusers[names.parts], names.diffusers[names.parts]);
    return names;
}

static bool visit_group(const Group *group, const char *module, bool is_original, DiffusionVisit *visit, void *context)
{
    Match match;
    if (!match_group(group, module, is_original, &match))
        return true;
    const Leaf same[] = {{.original = match.end, .diffusers = {match.end}}, {0}};
    for (const Leaf *leaf = group->leaves ? group->leaves : same; leaf->original; leaf++) {
        const char *end = is_original ? leaf->original : leaf->diffusers[0];
        if (strcmp(match.end, end) != 0)
            continue;
        const DiffusionNames names = names_of(group, &match, leaf);
        if (!visit(context, &names, is_original))
            return false;
    }
    return true;
}

bool diffusion_names_visit(const char *module, DiffusionVisit *visit, void *context)
{
    if (strlen(module) > MAX_MODULE_BYTES)
        return true;
    for (const Group *group = groups; group < groups + COUNT_OF(groups); group++) {
        if (!visit_group(group, module, true, visit, context) || !visit_group(group, module, false, visit, context))
            return false;
    }
    return true;
}
