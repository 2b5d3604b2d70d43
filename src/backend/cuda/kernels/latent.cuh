/* Where a row of a latent layer finds its positions. */
#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/latent.h"

/* Null if the row sees every position up to its own. */
DEVICE int32_t *row_list(const latent_rows &at, const card_row &row)
{
    return at.lists && row.position >= at.top_k ? at.lists + (size_t)row.in_batch * at.top_k
                                                : nullptr;
}

DEVICE int count_keys(const latent_rows &at, const card_row &row)
{
    return row_list(at, row) ? at.top_k : row.position + 1;
}

template <typename Element>
DEVICE Element *page_of(const latent_rows &at, const card_row &row, uint32_t position)
{
    return (Element *)row.pages[at.first_page + position / NUMERICS_PAGE];
}

template <typename Element>
DEVICE Element *latent_of(const latent_rows &at, const card_row &row, uint32_t position)
{
    return page_of<Element>(at, row, position) +
           position % NUMERICS_PAGE * (at.rank + at.rotary_dim);
}

/* Its values are NUMERICS_PAGE apart. */
template <typename Element>
DEVICE Element *index_key_of(const latent_rows &at, const card_row &row, uint32_t position)
{
    return page_of<Element>(at, row, position) + NUMERICS_PAGE * (at.rank + at.rotary_dim) +
           position % NUMERICS_PAGE;
}
