// Attention over whole sequences in bf16, and its gradients, on tensor cores.
//
// A warp owns one head of 16 adjacent rows, which may belong to several sequences. It iterates, 16 rows at a time, over
// the remote rows: the keys that any of its queries attends to, or the queries that attend to any of its keys. Tiles
// are loaded directly into registers. The order of a dot product's terms is arbitrary, so each lane reads 8 adjacent
// columns with one load.

constexpr int TILE_ROWS = 16, PAIR_COUNT = HEAD_DIM / 8;

inline int get_quad_id() { return get_lane_id() / 4; }
inline int get_quad_lane() { return get_lane_id() % 4; }

// A lane holds some columns of the rows `get_quad_id()` and `get_quad_id() + 8`, as bf16 pairs. Rows from `end` on are
// clamped to the last row.
struct Tile {
    unsigned elements[2][PAIR_COUNT];

    Tile(Matrix<bf16> matrix, int first_row, int end, int head) {
        UNROLL for (int half = 0; half < 2; half++) UNROLL for (int pair = 0; pair < PAIR_COUNT; pair += 4) {
            const int row = min(first_row + 8 * half + get_quad_id(), end - 1);
            const uint4 loaded = (const uint4&)matrix(row, head * HEAD_DIM + 8 * (pair + get_quad_lane()));
            elements[half][pair] = loaded.x, elements[half][pair + 1] = loaded.y;
            elements[half][pair + 2] = loaded.z, elements[half][pair + 3] = loaded.w;
        }
    }
};

inline void mma_bf16(float (&sums)[4], uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

inline unsigned transpose_fragment(unsigned pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

inline unsigned pack_bf16x2(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// One float for each pair of a row of the warp's local tile and a row of a remote tile.
struct ScoreTile {
    float elements[2][4] = {};

    // Computes the dot products of the rows.
    ScoreTile(const Tile& local, const Tile& remote) {
        UNROLL for (int half = 0; half < 2; half++) UNROLL for (int pair = 0; pair < PAIR_COUNT; pair += 2) {
            mma_bf16(elements[half],
                     {local.elements[0][pair], local.elements[1][pair],
                      local.elements[0][pair + 1], local.elements[1][pair + 1]},
                     {remote.elements[half][pair], remote.elements[half][pair + 1]});
        }
    }

    // Visits each of the lane's elements, with the same element of `companion`, the half of the local tile that its row
    // is in, and its row in the remote tile.
    template <class Visitor> void for_each(ScoreTile& companion, Visitor visit) {
        UNROLL for (int half = 0; half < 2; half++) UNROLL for (int i = 0; i < 4; i++) {
            visit(elements[half][i], companion.elements[half][i], i / 2, 8 * half + 2 * get_quad_lane() + i % 2);
        }
    }
};

// Weighted sums of rows, in the layout of a `Tile`.
struct OutputTile {
    float elements[PAIR_COUNT][4] = {};

    void accumulate(const ScoreTile& weights, const Tile& rows) {
        const auto& w = weights.elements;
        const uint4 a = {pack_bf16x2(w[0][0], w[0][1]), pack_bf16x2(w[0][2], w[0][3]),
                         pack_bf16x2(w[1][0], w[1][1]), pack_bf16x2(w[1][2], w[1][3])};
        UNROLL for (int pair = 0; pair < PAIR_COUNT; pair++) {
            mma_bf16(elements[pair], a,
                     {transpose_fragment(rows.elements[0][pair]), transpose_fragment(rows.elements[1][pair])});
        }
    }

    void scale_half(int half, float factor) {
        UNROLL for (auto& sums : elements) sums[2 * half] *= factor, sums[2 * half + 1] *= factor;
    }

    template <class T> void store(Matrix<T> destination, int first_row, int end, int head, float factor = 1.f) const {
        constexpr int VECTOR_WIDTH = 8;
        UNROLL for (int half = 0; half < 2; half++) UNROLL for (int pair = 0; pair < PAIR_COUNT; pair += 4) {
            if (int row = first_row + 8 * half + get_quad_id(); row < end) {
                destination.store(row, head * HEAD_DIM + 8 * (pair + get_quad_lane()),
                                  VECTOR_OF(elements[pair + i / 2][2 * half + i % 2] * factor));
            }
        }
    }
};

// The range of remote rows for each of the lane's two local rows, and the union of those ranges over the warp.
struct AttentionRange {
    int starts[2], ends[2], start = 0x7fffffff, end = 0;

    AttentionRange(Matrix<i32> spans, int first_row, int row_count, bool is_key) {
        UNROLL for (int half = 0; half < 2; half++) {
            const int row = first_row + 8 * half + get_quad_id();
            const int4 span = row < row_count ? (const int4&)spans(row) : int4{0, 0, 0, 0};
            starts[half] = CAUSAL && is_key ? span.z : span.x;
            ends[half] = CAUSAL && !is_key ? min(span.y, span.z + 1) : span.y;
            if (starts[half] < ends[half]) start = min(start, starts[half]), end = max(end, ends[half]);
        }
        start = -warp_reduce_max<4>(-start), end = warp_reduce_max<4>(end);
    }

    bool contains(int half, int remote) const { return remote >= starts[half] && remote < ends[half]; }
};

// Returns the factor by which dropout multiplies an attention weight.
struct AttentionDropout {
#ifdef DROPOUT_MASK
    const DropoutMask mask;
    AttentionDropout(const Args& args) : mask(DROPOUT_MASK) {}
    float operator()(int query, int head, int position) const {
        return mask.get_factor((unsigned(query) * HEAD_COUNT + head) * MASK_ROW_STRIDE + position);
    }
#else
    AttentionDropout(const Args&) {}
    float operator()(int, int, int) const { return 1.f; }
#endif
};

#if FORWARD_PASS || QUERY_GRADIENT_PASS
constexpr int GRID_HEAD_COUNT = HEAD_COUNT;

// Replaces `scores` by exp(score - running maximum), and calls `rescale` for each half with the factor that the new
// maximum requires.
template <class Rescaler> void apply_online_softmax(ScoreTile& scores, const AttentionRange& range, int first_key,
                                                    LogSumExp (&softmax_states)[2], Rescaler rescale) {
    float max_value[2] = {-F32_INFINITY, -F32_INFINITY};
    scores.for_each(scores, [&](float& score, float, int half, int key) {
        score = range.contains(half, first_key + key) ? score * SCALE : -F32_INFINITY;
        max_value[half] = fmaxf(max_value[half], score);
    });
    UNROLL for (int half = 0; half < 2; half++) {
        rescale(half, softmax_states[half].update_max(warp_reduce_max<1, 4>(max_value[half])));
    }
    scores.for_each(scores, [&](float& score, float, int half, int) {
        score = __expf(score - softmax_states[half].max_value);
        softmax_states[half].exp_sum += score;
    });
}

inline void compute_tile(const Args& args, int first_row, int head) {
    const int row_count = args.row_count, kv_head = head / HEADS_PER_KV_HEAD;
    const AttentionRange range(SPANS, first_row, row_count, false);
    const Tile queries(QUERIES, first_row, row_count, head);
    const AttentionDropout dropout(args);
    const auto get_factor = [&](int half, int key) {
        return dropout(first_row + 8 * half + get_quad_id(), head, key - range.starts[half]);
    };
    LogSumExp softmax_states[2];
    OutputTile sums;
#if FORWARD_PASS
    for (int tile_start = range.start; tile_start < range.end; tile_start += TILE_ROWS) {
        const Tile keys(KEYS, tile_start, range.end, kv_head), values(VALUES, tile_start, range.end, kv_head);
        ScoreTile weights(queries, keys);
        apply_online_softmax(weights, range, tile_start, softmax_states,
                             [&](int half, float rescale) { sums.scale_half(half, rescale); });
        weights.for_each(
            weights, [&](float& weight, float, int half, int key) { weight *= get_factor(half, tile_start + key); });
        sums.accumulate(weights, values);
    }
    UNROLL for (int half = 0; half < 2; half++) {
        const float exp_sum = warp_reduce_sum<1, 4>(softmax_states[half].exp_sum);
        sums.scale_half(half, exp_sum == 0.f ? 0.f : 1.f / exp_sum);
    }
    sums.store(RESULT, first_row, row_count, head);
#else
    // For each query, the mean of the weights' gradients, weighted by the attention weights.
    float means[2] = {}, log_sum_exps[2];
    const Tile result_grads(RESULT_GRAD, first_row, row_count, head);
    for (int tile_start = range.start; tile_start < range.end; tile_start += TILE_ROWS) {
        const Tile keys(KEYS, tile_start, range.end, kv_head), values(VALUES, tile_start, range.end, kv_head);
        ScoreTile weights(queries, keys), grads(result_grads, values);
        apply_online_softmax(weights, range, tile_start, softmax_states,
                             [&](int half, float rescale) { means[half] *= rescale; });
        weights.for_each(grads, [&](float weight, float grad, int half, int key) {
            means[half] += weight * grad * get_factor(half, tile_start + key);
        });
    }
    UNROLL for (int half = 0; half < 2; half++) {
        softmax_states[half].exp_sum = warp_reduce_sum<1, 4>(softmax_states[half].exp_sum);
        means[half] = warp_reduce_sum<1, 4>(means[half]) / softmax_states[half].exp_sum;
        log_sum_exps[half] = softmax_states[half].get_value();
        const int query = first_row + 8 * half + get_quad_id();
        if (get_quad_lane() == 0 && query < row_count) {
            (float2&)SOFTMAX_STATS(query, 2 * head) = {log_sum_exps[half], means[half]};
        }
    }
    for (int tile_start = range.start; tile_start < range.end; tile_start += TILE_ROWS) {
        const Tile keys(KEYS, tile_start, range.end, kv_head), values(VALUES, tile_start, range.end, kv_head);
        ScoreTile scores(queries, keys), grads(result_grads, values);
        scores.for_each(grads, [&](float score, float& grad, int half, int key) {
            const float score_grad =
                __expf(score * SCALE - log_sum_exps[half]) * (grad * get_factor(half, tile_start + key) - means[half]);
            grad = range.contains(half, tile_start + key) ? score_grad : 0.f;
        });
        sums.accumulate(grads, keys);
    }
    sums.store(QUERIES_GRAD, first_row, row_count, head, SCALE);
#endif
}

#else
constexpr int GRID_HEAD_COUNT = HEAD_COUNT / HEADS_PER_KV_HEAD;

inline void compute_tile(const Args& args, int first_row, int kv_head) {
    const int row_count = args.row_count;
    const AttentionRange range(KEY_SPANS, first_row, row_count, true);
    // A scan step has no rows for the sequences that have ended.
    const int end = min(range.end, int(QUERY_COUNT));
    const Tile keys(KEYS, first_row, row_count, kv_head), values(VALUES, first_row, row_count, kv_head);
    const AttentionDropout dropout(args);
    OutputTile key_grads, value_grads;
    for (int head = kv_head * HEADS_PER_KV_HEAD; head < (kv_head + 1) * HEADS_PER_KV_HEAD; head++) {
        for (int tile_start = range.start; tile_start < end; tile_start += TILE_ROWS) {
            const Tile queries(QUERIES, tile_start, end, head), result_grads(RESULT_GRAD, tile_start, end, head);
            ScoreTile weights(keys, queries), grads(values, result_grads);
            weights.for_each(grads, [&](float& weight, float& grad, int half, int remote) {
                const int query = min(tile_start + remote, end - 1);
                const float2 stats = (const float2&)SOFTMAX_STATS(query, 2 * head);
                const float factor = dropout(query, head, first_row + 8 * half + get_quad_id() - SPANS(query));
                const bool is_attended = tile_start + remote < end && range.contains(half, query);
                weight = __expf(weight * SCALE - stats.x);
                grad = is_attended ? weight * (grad * factor - stats.y) : 0.f;
                weight = is_attended ? weight * factor : 0.f;
            });
            key_grads.accumulate(grads, queries);
            value_grads.accumulate(weights, result_grads);
        }
    }
    key_grads.store(KEYS_GRAD, first_row, row_count, kv_head, SCALE);
    value_grads.store(VALUES_GRAD, first_row, row_count, kv_head);
}
#endif

KERNEL {
    constexpr int BLOCKS_PER_TILE = (GRID_HEAD_COUNT + WARP_COUNT - 1) / WARP_COUNT;
    wait_for_inputs();
    const int head = blockIdx.x % BLOCKS_PER_TILE * WARP_COUNT + get_warp_id();
    if (head < GRID_HEAD_COUNT) compute_tile(args, blockIdx.x / BLOCKS_PER_TILE * TILE_ROWS, head);
}
