/* Gives each integer format its unpacker. */
#pragma once

#include "backend/cpu/vector/integer_walk.h"
#include "backend/cpu/vector/spread_codes.h"
#include "backend/cpu/vector/spread_grids.h"
#include "backend/cpu/vector/spread_plain.h"

static void walk_q8_0(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q8_0);
}

static void walk_q4_0(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q4_0);
}

static void walk_q5_0(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q5_0);
}

static void walk_q4_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q4_k);
}

static void walk_q5_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q5_k);
}

static void walk_q6_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q6_k);
}

static void walk_q4_1(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q4_1);
}

static void walk_q5_1(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q5_1);
}

static void walk_q2_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q2_k);
}

static void walk_q3_k(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_q3_k);
}

static void walk_mxfp4(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_mxfp4, false);
}

static void walk_iq4_nl(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_iq4_nl);
}

static void walk_iq4_xs(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_iq4_xs);
}

static void walk_iq3_s(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq3_s, false);
}

static void walk_iq3_xxs(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq3_xxs, false);
}

static void walk_iq2_s(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq2_s, false);
}

static void walk_iq2_xs(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq2_xs, false);
}

static void walk_iq2_xxs(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq2_xxs, false);
}

static void walk_iq1_s(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq1_s, false);
}

static void walk_iq1_m(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_iq1_m, false);
}

static void walk_int8(const cpu_tile *tile, panel_span *span)
{
    walk_either(tile, span, spread_int8);
}

static void walk_int4(const cpu_tile *tile, panel_span *span)
{
    cpu_tile dealt = *tile;
    if (!span)
        deal_input(&dealt);
    walk_either(&dealt, span, spread_int4);
}

static void walk_int3(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_int3, false);
}

static void walk_int2(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_int2, false);
}

static void walk_e8(const cpu_tile *tile, panel_span *span)
{
    walk(tile, span, spread_e8, false);
}

static const format_walker walkers[FORMAT_COUNT] = {
    [FORMAT_Q8_0] = {walk_q8_0, true},        [FORMAT_Q4_0] = {walk_q4_0, true},
    [FORMAT_Q5_0] = {walk_q5_0, true},        [FORMAT_Q4_K] = {walk_q4_k, true},
    [FORMAT_Q5_K] = {walk_q5_k, true},        [FORMAT_Q6_K] = {walk_q6_k, true},
    [FORMAT_Q4_1] = {walk_q4_1, true},        [FORMAT_Q5_1] = {walk_q5_1, true},
    [FORMAT_Q2_K] = {walk_q2_k, true},        [FORMAT_Q3_K] = {walk_q3_k, true},
    [FORMAT_MXFP4] = {walk_mxfp4, false},     [FORMAT_IQ4_NL] = {walk_iq4_nl, true},
    [FORMAT_IQ4_XS] = {walk_iq4_xs, true},    [FORMAT_IQ3_S] = {walk_iq3_s, false},
    [FORMAT_IQ3_XXS] = {walk_iq3_xxs, false}, [FORMAT_IQ2_S] = {walk_iq2_s, false},
    [FORMAT_IQ2_XS] = {walk_iq2_xs, false},   [FORMAT_IQ2_XXS] = {walk_iq2_xxs, false},
    [FORMAT_IQ1_S] = {walk_iq1_s, false},     [FORMAT_IQ1_M] = {walk_iq1_m, false},
    [FORMAT_INT8] = {walk_int8, true},        [FORMAT_INT4] = {walk_int4, true},
    [FORMAT_INT3] = {walk_int3, false},       [FORMAT_INT2] = {walk_int2, false},
    [FORMAT_E8] = {walk_e8, false},
};
