// Attention with an online softmax. Each warp computes one head of one query in a single pass.
//
// A group of LANES_PER_KEY lanes shares each key, so a warp processes GROUP_COUNT keys at once. A block computes one
// head of adjacent queries, so the hypotheses of a beam, or the tokens of a sequence, find their common keys in the L1
// cache.

constexpr int GROUP_COUNT = WARP_SIZE / LANES_PER_KEY, LOAD_COUNT = 4;

KERNEL {
    const int head = blockIdx.x % HEAD_COUNT, query = blockIdx.x / HEAD_COUNT * WARP_COUNT + get_warp_id();
    if (query >= args.row_count) return;
    const int4 span = (const int4&)SPANS(query);
    const int query_position = span.z, end = CAUSAL ? min(span.y, query_position + 1) : span.y;
    const int group_id = get_lane_id() / LANES_PER_KEY;
    const bool has_columns = get_lane_id() % LANES_PER_KEY * VECTOR_WIDTH < HEAD_DIM;
    const int offset = has_columns ? get_lane_id() % LANES_PER_KEY * VECTOR_WIDTH : 0;
    const int column = head * HEAD_DIM + offset, kv_column = head / HEADS_PER_KV_HEAD * HEAD_DIM + offset;

    // Out-of-range keys are clamped to the last key, and get zero weight.
    int key_rows[LOAD_COUNT];
    const auto resolve_key_rows = [&](int first_key) {
        if (first_key < end) UNROLL for (int j = 0; j < LOAD_COUNT; j++) {
            key_rows[j] = min(first_key + j * GROUP_COUNT + group_id, end - 1);
#ifdef HISTORIES
            key_rows[j] = HISTORIES(key_rows[j]);
#endif
        }
    };
    resolve_key_rows(span.x);
    wait_for_inputs();

    const auto q = QUERIES.load<VECTOR_WIDTH>(query, column);
    auto sums = VECTOR_OF(0.f);
    // The initial maximum is finite, so that a group with no keys never subtracts one infinity from another.
    float max_value = -3e38f, exp_sum = 0.f;
    for (int first_key = span.x; first_key < end; first_key += GROUP_COUNT * LOAD_COUNT) {
        decltype(KEYS.load<VECTOR_WIDTH>(0, 0)) keys[LOAD_COUNT], values[LOAD_COUNT];
        UNROLL for (int j = 0; j < LOAD_COUNT; j++) {
            keys[j] = KEYS.load<VECTOR_WIDTH>(key_rows[j], kv_column);
            values[j] = VALUES.load<VECTOR_WIDTH>(key_rows[j], kv_column);
        }
        resolve_key_rows(first_key + GROUP_COUNT * LOAD_COUNT);

        float scores[LOAD_COUNT], previous_max = max_value;
        UNROLL for (int j = 0; j < LOAD_COUNT; j++) {
            const int key = first_key + j * GROUP_COUNT + group_id;
            float dot = 0.f;
            UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) dot += q[i] * keys[j][i];
            float score = warp_reduce_sum<1, LANES_PER_KEY>(has_columns ? dot : 0.f) * SCALE;
#ifdef BIAS
            score += BIAS.get(min(max(key - query_position, -MAX_DISTANCE), MAX_DISTANCE) + MAX_DISTANCE, head);
#endif
            scores[j] = key < end ? score : -F32_INFINITY;
            max_value = fmaxf(max_value, scores[j]);
        }
        const float rescale = __expf(previous_max - max_value);
        exp_sum *= rescale;
        sums = VECTOR_OF(sums[i] * rescale);
        UNROLL for (int j = 0; j < LOAD_COUNT; j++) {
            const float weight = __expf(scores[j] - max_value);
            exp_sum += weight;
            sums = VECTOR_OF(sums[i] + weight * values[j][i]);
        }
    }

    const float rescale = __expf(max_value - warp_reduce_max<LANES_PER_KEY>(max_value));
    exp_sum = warp_reduce_sum<LANES_PER_KEY>(exp_sum * rescale);
    const float normalizer = exp_sum == 0.f ? 0.f : rescale / exp_sum;
    sums = VECTOR_OF(warp_reduce_sum<LANES_PER_KEY>(sums[i] * normalizer));
    if (group_id == 0 && has_columns) RESULT.store(query, column, sums);
}
