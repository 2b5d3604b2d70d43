/* The formats that have a faster unpacker with VBMI, in place of vector/integer_formats.h. */
#pragma once

#include "backend/cpu/avx512/spread_permuted.h"
#include "backend/cpu/vector/integer_walk.h"

static void walk_iq3_s(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, permute_iq3_s);
}

static void walk_iq3_xxs(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, permute_iq3_xxs);
}

static void walk_iq2_s(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, permute_iq2_s);
}

static void walk_iq2_xs(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, permute_iq2_xs);
}

static void walk_iq2_xxs(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, permute_iq2_xxs);
}

static void walk_e8(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, permute_e8);
}

static const format_walker walkers[FORMAT_COUNT] = {
    [FORMAT_IQ3_S] = {walk_iq3_s, true},     [FORMAT_IQ3_XXS] = {walk_iq3_xxs, true},
    [FORMAT_IQ2_S] = {walk_iq2_s, true},     [FORMAT_IQ2_XS] = {walk_iq2_xs, true},
    [FORMAT_IQ2_XXS] = {walk_iq2_xxs, true}, [FORMAT_E8] = {walk_e8, true},
};
