/* Attention for a few rows, each on its own. Its time is that of the longest chain of dependent
 * steps, so threads take few FMA chains each, and blocks ask for all their bytes at once. The
 * launch bounds name few blocks, or the compiler would save registers by reading shared memory
 * late. */
#include "backend/cuda/kernels/attention.cuh"

enum { COPY_BYTES = 16 };

template <typename Element> DEVICE void read_columns(float (&to)[1], const Element *from)
{
    to[0] = page_value(*from);
}

DEVICE void read_columns(float (&to)[2], const uint16_t *from)
{
    const uint32_t both = *(const uint32_t *)from;
    to[0] = widen_half(both), to[1] = widen_half(both >> 16);
}

DEVICE void read_columns(float (&to)[2], const float *from)
{
    const float2 both = *(const float2 *)from;
    to[0] = both.x, to[1] = both.y;
}

/* These two stand in for pointers to quantised elements: to two keys within one block of dims, and
 * to the values of rows that lie STRIDE apart. */
struct scaled_keys {
    const int8_t *bytes;
    float scales[2];
};

template <int STRIDE> struct scaled_values {
    const int8_t *bytes;
    const float *scale;
};

DEVICE scaled_keys operator+(scaled_keys keys, int elements)
{
    keys.bytes += elements;
    return keys;
}

template <int STRIDE>
DEVICE scaled_values<STRIDE> operator+(scaled_values<STRIDE> values, int elements)
{
    return {values.bytes + elements, values.scale + elements / STRIDE};
}

DEVICE void read_columns(float (&to)[2], scaled_keys from)
{
    const uint32_t both = *(const uint16_t *)from.bytes;
    to[0] = widen_byte(both, 0) * from.scales[0], to[1] = widen_byte(both, 1) * from.scales[1];
}

template <int N, int STRIDE> DEVICE void read_columns(float (&to)[N], scaled_values<STRIDE> from)
{
    const uint32_t all = N == 1 ? *(const uint8_t *)from.bytes : *(const uint16_t *)from.bytes;
#pragma unroll
    for (int j = 0; j < N; j++)
        to[j] = widen_byte(all, j) * *from.scale;
}

/* sums[i][j] += a[i][k] * b[k][j], for each k below COUNT that is in `taken`. */
template <int COUNT, int A_STRIDE, int B_STRIDE, int M, int N, typename Pointer>
DEVICE void extend_by(float (&sums)[M][N], const float *a, Pointer b, key_range taken)
{
#pragma unroll
    for (int first = 0; first < COUNT; first += 4) {
        float left[M][4];
#pragma unroll
        for (int i = 0; i < M; i++)
            read_four(left[i], a + i * A_STRIDE + first);
#pragma unroll
        for (int k = 0; k < 4; k++) {
            float right[N];
            read_columns(right, b + (first + k) * B_STRIDE);
#pragma unroll
            for (int i = 0; i < M; i++)
#pragma unroll
                for (int j = 0; j < N; j++)
                    sums[i][j] = holds(taken, first + k) ? fmaf(left[i][k], right[j], sums[i][j])
                                                         : sums[i][j];
        }
    }
}

template <int A_STRIDE, int B_STRIDE, int M, int N, typename Pointer>
DEVICE void extend_chains(float (&sums)[M][N], const float *a, Pointer b, key_range taken)
{
    enum { LONG = 64, SHORT = 16 };
    for (int k = taken.start / SHORT * SHORT; k < taken.end;) {
        if (k >= taken.start && k + LONG <= taken.end) {
            extend_by<LONG, A_STRIDE, B_STRIDE>(sums, a + k, b + k * B_STRIDE, {0, LONG});
            k += LONG;
        } else {
            extend_by<SHORT, A_STRIDE, B_STRIDE>(sums, a + k, b + k * B_STRIDE,
                                                 {taken.start - k, taken.end - k});
            k += SHORT;
        }
    }
}

/* Some of the queries that share a KV head, in the row of blockIdx.z. */
struct query_bundle {
    uint32_t kv_head;
    int count;
    size_t first; /* among the op's [row][head] */
};

DEVICE query_bundle bundle_at(const attention_layer &layer, uint32_t index, uint32_t size)
{
    const uint32_t n_bundles = (layer.group + size - 1) / size;
    const uint32_t kv_head = index / n_bundles, skipped = index % n_bundles * size;
    return {kv_head, (int)min(size, layer.group - skipped),
            (size_t)blockIdx.z * layer.n_heads + kv_head * layer.group + skipped};
}

/* ---- Scores: a warp takes two queries, and a lane two keys ---- */

enum { SCORE_QUERIES = 8, SCORE_THREADS = SCORE_QUERIES / 2 * WARP };

template <typename Element> struct score_room {
    static constexpr int DIMS = 512 / sizeof(Element);
    float queries[SCORE_QUERIES][DIMS];
    Element keys[DIMS][NUMERICS_PAGE]; /* a shorter head's launch leaves the end off */
};

template <> struct score_room<int8_t> {
    static constexpr int DIMS = 256;
    float queries[SCORE_QUERIES][DIMS];
    uint16_t scales[DIMS / NUMERICS_BLOCK][NUMERICS_PAGE];
    int8_t keys[DIMS][NUMERICS_PAGE];
};

DEVICE uint16_t *staged_scales()
{
    return (uint16_t *)(dynamic_shared() + offsetof(score_room<int8_t>, scales));
}

/* Of `count` dims from `first`. */
DEVICE void stage_scales(const int8_t *keys, int dim, int first, int count)
{
    const uint32_t at = threadIdx.x * COPY_BYTES / sizeof(uint16_t);
    if (at < quantised_blocks(count) * NUMERICS_PAGE)
        copy_async(staged_scales() + at, scales_of(keys, dim, first) + at);
}

template <typename Element>
DEVICE void score_keys(float (&sums)[2][2], const float *queries, const Element *keys, int count)
{
    extend_chains<score_room<Element>::DIMS, NUMERICS_PAGE>(sums, queries, keys, {0, count});
}

DEVICE void score_keys(float (&sums)[2][2], const float *queries, const int8_t *keys, int count)
{
    enum { HALF = NUMERICS_BLOCK / 2 };
    const uint16_t *scales = staged_scales() + threadIdx.x % WARP * 2;
#pragma unroll 2
    for (int first = 0; first < count; first += HALF) {
        scaled_keys own = {keys + first * NUMERICS_PAGE, {}};
        read_columns(own.scales, scales + first / NUMERICS_BLOCK * NUMERICS_PAGE);
        extend_by<HALF, score_room<int8_t>::DIMS, NUMERICS_PAGE>(sums, queries + first, own,
                                                                 {0, HALF});
    }
}

template <typename Element>
static __global__ void __launch_bounds__(SCORE_THREADS, 8) score_page(const attend_arguments args)
{
    constexpr int DIMS = score_room<Element>::DIMS, PER_COPY = COPY_BYTES / sizeof(Element);
    float *queries = (float *)dynamic_shared();
    Element *staged = (Element *)(dynamic_shared() + offsetof(score_room<Element>, keys));
    const attention_layer &layer = args.layer;
    const query_bundle bundle = bundle_at(layer, blockIdx.y, SCORE_QUERIES);
    const int dim = layer.head_dim, lane = threadIdx.x % WARP, query = threadIdx.x / WARP * 2;
    const float *q[2];
    for (int i = 0; i < 2; i++)
        q[i] = args.q + (bundle.first + min(query + i, bundle.count - 1)) * dim + 4 * lane;
    follow_earlier_kernels();

    uint8_t *const *table = read_pointer(&layer.rows[blockIdx.z].pages);
    const key_range seen = seen_from(layer, position_of(layer.rows + blockIdx.z));
    const int page = seen.start / NUMERICS_PAGE + blockIdx.x;
    if (page * NUMERICS_PAGE >= seen.end)
        return;
    const Element *keys = head_page<Element>(layer, table, page, bundle.kv_head);
    float sums[2][2] = {};
    for (int first = 0; first < dim; first += DIMS) {
        const int count = min(DIMS, dim - first);
        if (first)
            __syncthreads();
        const Element *from = keys + first * NUMERICS_PAGE + threadIdx.x * PER_COPY;
#pragma unroll
        for (int at = 0; at < DIMS * NUMERICS_PAGE; at += SCORE_THREADS * PER_COPY)
            if (at < count * NUMERICS_PAGE)
                copy_async(staged + threadIdx.x * PER_COPY + at, from + at);
#pragma unroll
        for (int i = 0; i < 2; i++)
#pragma unroll
            for (int at = 0; at < DIMS; at += 4 * WARP)
                if (at + 4 * lane < count)
                    copy_async(queries + (query + i) * DIMS + 4 * lane + at, q[i] + first + at);
        if constexpr (IS_QUANTISED<Element>)
            stage_scales(keys, dim, first, count);
        commit_copies();
        await_copies<0>();
        __syncthreads();
        if (query < bundle.count)
            score_keys(sums, queries + query * DIMS, staged + 2 * lane, count);
    }
    const int key = page * NUMERICS_PAGE - seen.start / NUMERICS_SPAN * NUMERICS_SPAN + 2 * lane;
#pragma unroll
    for (int i = 0; i < 2; i++)
        if (query + i < bundle.count)
            *(float2 *)(args.scores + (bundle.first + query + i) * args.n_slots * NUMERICS_SPAN +
                        key) = make_float2(sums[i][0], sums[i][1]);
}

template <typename Element> static attention_kernel describe_scores(uint32_t head_dim)
{
    /* The threads' copies of bytes take a whole block of dims at a time. */
    const uint32_t n_dims = IS_QUANTISED<Element>
                                ? (head_dim + NUMERICS_BLOCK - 1) / NUMERICS_BLOCK * NUMERICS_BLOCK
                                : head_dim;
    const size_t bytes =
        offsetof(score_room<Element>, keys) + n_dims * NUMERICS_PAGE * sizeof(Element);
    return {KERNEL_HANDLE(score_page<Element>), SCORE_THREADS,
            (uint32_t)(bytes < sizeof(score_room<Element>) ? bytes : sizeof(score_room<Element>)),
            SCORE_QUERIES, 0};
}

attention_kernel kernel_score_page(page_form form, uint32_t head_dim)
{
    return form == PAGE_FLOATS   ? describe_scores<float>(head_dim)
           : form == PAGE_HALVES ? describe_scores<uint16_t>(head_dim)
                                 : describe_scores<int8_t>(head_dim);
}

/* ---- Values ----
 * Each warp softens one query's scores. Then half of the threads each weigh SIDE dims for SIDE
 * queries, while the others add up the weights and keep a ring of steps of values filled. */

template <typename Stored, int N_QUERIES, int N_DIMS, int TILE_SIDE, int STEP_KEYS, int N_STEPS>
struct weigh_room {
    using Element = Stored;
    static constexpr int QUERIES = N_QUERIES, DIMS = N_DIMS, SIDE = TILE_SIDE;
    static constexpr int STEP = STEP_KEYS, RING = N_STEPS;
    static constexpr int THREADS = QUERIES * WARP, WEIGHERS = THREADS / 2;
    static constexpr int STRIDE = NUMERICS_SPAN + 16; /* two queries' weights in different banks */
    static_assert(QUERIES * DIMS == WEIGHERS * SIDE * SIDE, "a tile for each weigher");

    Element values[RING][STEP][DIMS];
    float weights[QUERIES][STRIDE];
    span_softmax softmax[QUERIES];
    const Element *pages[SPAN_PAGES];
};

template <int QUERIES, int DIMS, int SIDE, int STEP, int RING>
struct quantised_weigh_room : weigh_room<int8_t, QUERIES, DIMS, SIDE, STEP, RING> {
    static constexpr int BLOCKS = (DIMS + NUMERICS_BLOCK - 1) / NUMERICS_BLOCK;
    float scales[BLOCKS][NUMERICS_SPAN];
};

/* For every thread, once the pages are known. Each asks for all of its share before it uses any. */
template <typename Room>
DEVICE void fetch_scales(Room &room, key_range keys, int dim, int first_dim)
{
    constexpr int COUNT = Room::BLOCKS * NUMERICS_SPAN / Room::THREADS;
    uint32_t halves[COUNT] = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const uint32_t at = i * Room::THREADS + threadIdx.x, key = at % NUMERICS_SPAN;
        const int column = first_dim + at / NUMERICS_SPAN * NUMERICS_BLOCK;
        if (column < dim && holds(keys, key))
            halves[i] = __ldcg(scales_of(room.pages[key / NUMERICS_PAGE] - first_dim, dim, column) +
                               key % NUMERICS_PAGE);
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const uint32_t at = i * Room::THREADS + threadIdx.x;
        room.scales[at / NUMERICS_SPAN][at % NUMERICS_SPAN] = widen_half(halves[i]);
    }
}

/* For the threads that do not weigh. `keys` count from the span's start. */
template <typename Room>
DEVICE void fetch_step(Room &room, int step, key_range keys, int dim, int first_dim)
{
    constexpr int PER_COPY = COPY_BYTES / sizeof(typename Room::Element);
    constexpr int COPIES = Room::DIMS / PER_COPY, KEYS_AT_ONCE = Room::WEIGHERS / COPIES;
    const uint32_t thread = threadIdx.x - Room::WEIGHERS;
    const int column = thread % COPIES * PER_COPY;
#pragma unroll
    for (int first = 0; first < Room::STEP; first += NUMERICS_PAGE) {
        const int start = step * Room::STEP + first, key = thread / COPIES;
        if (first_dim + column >= dim || start >= keys.end || start + NUMERICS_PAGE <= keys.start)
            continue;
        const auto *from = room.pages[(uint32_t)start / NUMERICS_PAGE] + key * dim + column;
#pragma unroll
        for (int at = 0; at < NUMERICS_PAGE; at += KEYS_AT_ONCE)
            copy_async(&room.values[step % Room::RING][first + key + at][column], from + at * dim);
    }
    commit_copies();
}

/* A lane softens four neighbouring scores in each part of a span. */
enum { PART = 4 * WARP, PARTS = NUMERICS_SPAN / PART };

/* A bit for each of those, set if its key is seen. */
DEVICE uint32_t seen_by_lane(key_range keys)
{
    uint32_t bits = 0;
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        const key_range own = within(keys, part * PART + threadIdx.x % WARP * 4, 4);
        bits |= ((1u << own.end) - (1u << own.start)) << 4 * part;
    }
    return bits;
}

/* For a whole warp. Returns the maximum. A hidden key gets a weight of zero. */
DEVICE float soften(float *weights, const float *scores, uint32_t seen)
{
    const int first = threadIdx.x % WARP * 4;
    float own[PARTS][4] = {}, maxima[PARTS];
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        if (seen >> 4 * part & 15)
            read_four(own[part], scores + part * PART + first);
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            own[part][i] = seen >> (4 * part + i) & 1 ? own[part][i] : -INFINITY;
        maxima[part] = fmaxf(fmaxf(own[part][0], own[part][1]), fmaxf(own[part][2], own[part][3]));
    }
    float largest = fmaxf(fmaxf(maxima[0], maxima[1]), fmaxf(maxima[2], maxima[3]));
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, step));
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            own[part][i] = maths_exp(own[part][i] - largest);
        write_four(weights + part * PART + first, own[part]);
    }
    return largest;
}

/* For a whole warp, each half of it with a query. `weights` start at the lane's first. */
DEVICE void add_weights(span_softmax &softmax, const float *weights)
{
    float lane = 0;
#pragma unroll
    for (int at = 0; at < NUMERICS_SPAN; at += NUMERICS_LANES)
        lane += weights[at];
    const float sum = lanes_sum(lane);
    if (threadIdx.x % NUMERICS_LANES == 0)
        softmax.sum = sum;
}

template <typename Room>
static __global__ void __launch_bounds__(Room::THREADS, 3) weigh_span(const attend_arguments args)
{
    constexpr int SIDE = Room::SIDE, STEP = Room::STEP, RING = Room::RING;
    constexpr int AHEAD = RING > 1 ? RING - 1 : 1;
    Room &room = *(Room *)dynamic_shared();
    const attention_layer &layer = args.layer;
    const int dim = layer.head_dim, thread = threadIdx.x;
    const uint32_t n_slices = (layer.head_dim + Room::DIMS - 1) / Room::DIMS;
    const query_bundle bundle = bundle_at(layer, blockIdx.x / n_slices, Room::QUERIES);
    const int first_dim = blockIdx.x % n_slices * Room::DIMS;
    const bool weighs = thread < Room::WEIGHERS;

    /* The kernel before this one writes only scores, so the values can be on their way already. */
    uint8_t *const *table = read_pointer(&layer.rows[blockIdx.z].pages);
    const key_range seen = seen_from(layer, position_of(layer.rows + blockIdx.z));
    const int span = seen.start / NUMERICS_SPAN + blockIdx.y;
    const key_range keys = within(seen, span * NUMERICS_SPAN, NUMERICS_SPAN);
    if (is_empty(keys)) {
        follow_earlier_kernels();
        return;
    }
    if (thread < SPAN_PAGES && !is_empty(within(keys, thread * NUMERICS_PAGE, NUMERICS_PAGE)))
        room.pages[thread] =
            head_page<typename Room::Element>(layer, table, span * SPAN_PAGES + thread,
                                              bundle.kv_head) +
            NUMERICS_PAGE * dim + scale_bytes<typename Room::Element>(dim) + first_dim;
    __syncthreads();
    const int first_step = keys.start / STEP;
#pragma unroll 1
    for (int step = first_step; !weighs && step < first_step + AHEAD; step++)
        fetch_step(room, step, keys, dim, first_dim);
    if constexpr (IS_QUANTISED<typename Room::Element>)
        fetch_scales(room, keys, dim, first_dim);
    const uint32_t seen_bits = seen_by_lane(keys);
    const size_t first_slot = bundle.first * args.n_slots + blockIdx.y;
    const int warp = thread / WARP;
    const float *scores =
        args.scores + (first_slot + min(warp, bundle.count - 1) * args.n_slots) * NUMERICS_SPAN;
    follow_earlier_kernels();

    const float largest = soften(room.weights[warp], scores, seen_bits);
    if (thread % WARP == 0)
        room.softmax[warp].max = largest;
    const int query =
        weighs ? thread / (Room::DIMS / SIDE) * SIDE : (thread - Room::WEIGHERS) / NUMERICS_LANES;
    const int column = weighs ? thread % (Room::DIMS / SIDE) * SIDE : thread % NUMERICS_LANES;
    float sums[SIDE][SIDE] = {};
    for (int step = first_step; step * STEP < keys.end; step++) {
        await_copies<AHEAD - 1>();
        __syncthreads();
        if (weighs && query < bundle.count) {
            if constexpr (IS_QUANTISED<typename Room::Element>)
                extend_chains<Room::STRIDE, Room::DIMS>(
                    sums, room.weights[query] + step * STEP,
                    scaled_values<Room::DIMS>{room.values[step % RING][0] + column,
                                              room.scales[column / NUMERICS_BLOCK] + step * STEP},
                    within(keys, step * STEP, STEP));
            else
                extend_chains<Room::STRIDE, Room::DIMS>(sums, room.weights[query] + step * STEP,
                                                        room.values[step % RING][0] + column,
                                                        within(keys, step * STEP, STEP));
        } else if (!weighs) {
            if (RING > 1)
                fetch_step(room, step + AHEAD, keys, dim, first_dim);
            if (step == first_step)
                add_weights(room.softmax[query], room.weights[query] + column);
        }
    }
    __syncthreads();
    if (!weighs || first_dim + column >= dim)
        return;
#pragma unroll
    for (int i = 0; i < SIDE; i++) {
        if (query + i >= bundle.count)
            break;
        const size_t slot = first_slot + (query + i) * args.n_slots;
        const span_softmax softmax = room.softmax[query + i];
        if (args.softmax && first_dim + column == 0)
            args.softmax[slot] = softmax;
        float *out = (args.softmax ? args.span_out : args.out) + slot * dim + first_dim + column;
        /* All that merging an only span does is to add it to +0. */
#pragma unroll
        for (int j = 0; j < SIDE; j++)
            out[j] = args.softmax ? sums[i][j] : (sums[i][j] + 0.0f) * (1 / softmax.sum);
    }
}

template <typename Room> static attention_kernel describe_weighing()
{
    return {KERNEL_HANDLE(weigh_span<Room>), Room::THREADS, sizeof(Room), Room::QUERIES,
            Room::DIMS};
}

attention_kernel kernel_weigh_span(page_form form, bool wide)
{
    if (form == PAGE_QUANTISED)
        return wide ? describe_weighing<quantised_weigh_room<8, 64, 2, NUMERICS_PAGE, 4>>()
                    : describe_weighing<quantised_weigh_room<4, 16, 1, NUMERICS_SPAN, 1>>();
    if (form == PAGE_FLOATS)
        return describe_weighing<weigh_room<float, 4, 16, 1, NUMERICS_SPAN, 1>>();
    return wide ? describe_weighing<weigh_room<uint16_t, 8, 64, 2, NUMERICS_PAGE, 4>>()
                : describe_weighing<weigh_room<uint16_t, 4, 16, 1, NUMERICS_SPAN, 1>>();
}
