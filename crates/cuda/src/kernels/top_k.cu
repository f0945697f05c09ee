// Top-k selection with log-softmax, in two kernels. The first reduces each segment of a row's logits to its best token
// and its partial softmax statistics. The second repeatedly takes the best of those tokens, and rescans only that
// token's segment.

struct alignas(16) SegmentSummary {
    SortKey best_key;
    // The sum of exp(score - max_value).
    float max_value, exp_sum;
};

// One lane's part of a segment. Scores beyond the vocabulary are minus infinity.
struct Segment {
    static constexpr int ITERATIONS = SEGMENT_LEN / (WARP_SIZE * VECTOR_WIDTH);
    int first_token;
    Vector<f32, VECTOR_WIDTH> scores[ITERATIONS];

    Segment(const Args& args, int row, int segment_index)
        : first_token(segment_index * SEGMENT_LEN + get_lane_id() * VECTOR_WIDTH) {
        UNROLL for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            const int token = first_token + iteration * WARP_SIZE * VECTOR_WIDTH;
            scores[iteration] = SCORES.load<VECTOR_WIDTH>(row, token < VOCAB_SIZE ? token : 0);
        }
        if (segment_index == SEGMENT_COUNT - 1) {
            for_each([](float& score, int token) { score = token < VOCAB_SIZE ? score : -F32_INFINITY; });
        }
    }

    template <class Visitor> void for_each(Visitor visit) {
        UNROLL for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) {
                visit(scores[iteration].elements[i], first_token + iteration * WARP_SIZE * VECTOR_WIDTH + i);
            }
        }
    }

    SortKey find_best_key_below(SortKey limit) {
        SortKey best_key = 0;
        for_each([&](float score, int token) {
            const SortKey key = make_sort_key(score, token);
            if (token < VOCAB_SIZE && key < limit) best_key = max(best_key, key);
        });
        return warp_reduce_max(best_key);
    }
};

#if !IS_SELECTION_PASS
KERNEL {
    constexpr int BLOCKS_PER_ROW = (SEGMENT_COUNT + WARP_COUNT - 1) / WARP_COUNT;
    const int row = blockIdx.x / BLOCKS_PER_ROW,
              segment_index = blockIdx.x % BLOCKS_PER_ROW * WARP_COUNT + get_warp_id();
    if (segment_index >= SEGMENT_COUNT) return;
    wait_for_inputs();
    Segment segment(args, row, segment_index);
    // This loop visits every score, so it compares floats, which is several times cheaper than building sort keys.
    float lane_max = -F32_INFINITY;
    int lane_argmax = segment.first_token;
    segment.for_each([&](float score, int token) {
        if (score > lane_max) lane_max = score, lane_argmax = token;
    });
    const SortKey best_key = warp_reduce_max(make_sort_key(lane_max, lane_argmax));
    // The maximum is kept finite, in case every score is minus infinity.
    const float max_value = fmaxf(get_key_score(best_key), -3e38f);
    float exp_sum = 0.f;
    segment.for_each([&](float score, int) { exp_sum += __expf(score - max_value); });
    exp_sum = warp_reduce_sum(exp_sum);
    if (get_lane_id() == 0) ((SegmentSummary*)&SUMMARIES(row))[segment_index] = {best_key, max_value, exp_sum};
}
#else
KERNEL {
    const int row = blockIdx.x * WARP_COUNT + get_warp_id();
    if (row >= args.row_count) return;
    const int top_k = TOP_K[row];
    wait_for_inputs();

    constexpr int ITERATIONS = (SEGMENT_COUNT + WARP_SIZE - 1) / WARP_SIZE;
    SegmentSummary summaries[ITERATIONS];
    float max_value = -3e38f, exp_sum = 0.f;
    UNROLL for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        const int segment_index = iteration * WARP_SIZE + get_lane_id();
        summaries[iteration] = segment_index < SEGMENT_COUNT ? ((const SegmentSummary*)&SUMMARIES(row))[segment_index]
                                                             : SegmentSummary{0, -3e38f, 0.f};
        max_value = fmaxf(max_value, summaries[iteration].max_value);
    }
    max_value = warp_reduce_max(max_value);
    UNROLL for (const SegmentSummary& summary : summaries) {
        exp_sum += summary.exp_sum * __expf(summary.max_value - max_value);
    }
    const float log_exp_sum = logf(warp_reduce_sum(exp_sum));

    i32* ids = &IDS(row);
    const auto write_result = [&](int result_index, int token, float score) {
        ids[result_index] = token;
        narrow(LOG_PROBS(row, result_index), score);
    };
    int result_index = 0;
    while (result_index < top_k) {
        SortKey best_key = 0;
        UNROLL for (const SegmentSummary& summary : summaries) best_key = max(best_key, summary.best_key);
        best_key = warp_reduce_max(best_key);
        if (best_key == 0) break;
        if (!is_banned(get_key_index(best_key))) {
            if (get_lane_id() == 0) {
                write_result(result_index, get_key_index(best_key), get_key_score(best_key) - max_value - log_exp_sum);
            }
            if (++result_index == top_k) break;
        }
        const SortKey next_key =
            Segment(args, row, get_key_index(best_key) / SEGMENT_LEN).find_best_key_below(best_key);
        UNROLL for (SegmentSummary& summary : summaries) {
            summary.best_key = summary.best_key == best_key ? next_key : summary.best_key;
        }
    }
    for (result_index += get_lane_id(); result_index < IDS.columns; result_index += WARP_SIZE) {
        write_result(result_index, -1, -F32_INFINITY);
    }
}
#endif
