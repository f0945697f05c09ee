// The general kernel for every attention variant and its gradients. A thread group computes one row. Its threads split
// the columns, and iterate over the row's attention entries together.
//
// If SCORE_VECTOR is defined, the attention is additive (Bahdanau). Otherwise a score is a scaled dot product,
// optionally with a relative position BIAS or with relative position embeddings.

// One float for each column of a head that this thread owns.
template <int COLUMNS> struct ColumnFragment {
    static constexpr int ITERATIONS = (COLUMNS + GROUP_SIZE - 1) / GROUP_SIZE;
    float elements[ITERATIONS] = {};

    template <class Visitor> void for_each(Visitor visit) {
        UNROLL for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            if (int column = iteration * GROUP_SIZE + threadIdx.x % GROUP_SIZE; column < COLUMNS) {
                visit(elements[iteration], column);
            }
        }
    }
    template <class T> void store(Matrix<T> destination, int row, int head) {
        for_each([&](float x, int column) { narrow(destination(row, head * COLUMNS + column), x); });
    }
};

template <int COLUMNS, class Term> float sum_over_columns(Term term) {
    float sum = 0.f;
    ColumnFragment<COLUMNS>().for_each([&](float, int column) { sum += term(column); });
    return group_reduce_sum<GROUP_SIZE>(sum);
}

// One entry of the attention matrix: a query, a head and a key.
struct AttentionEntry {
    const Args& args;
    int query, head, key, key_row;
    int4 span;

    AttentionEntry(const Args& args, int query, int head, int key)
        : args(args), query(query), head(head), key(key), key_row(key), span((const int4&)SPANS(query)) {
#ifdef HISTORIES
        key_row = HISTORIES(key);
#endif
    }

    int get_key_position() const { return key - span.x; }
    float load_query(int column) const { return QUERIES.get(query, head * HEAD_DIM + column); }
#ifdef MAX_DISTANCE
    int get_distance_index() const { return min(max(key - span.z, -MAX_DISTANCE), MAX_DISTANCE) + MAX_DISTANCE; }
    int get_bias_index() const { return get_distance_index() * HEAD_COUNT + head; }
#endif
#ifdef RELATIVE_KEYS
    float load_key(int column) const {
        return KEYS.get(key_row, head * HEAD_DIM + column) + RELATIVE_KEYS.get(get_distance_index(), column);
    }
    float load_value(int column) const {
        return VALUES.get(key_row, head * HEAD_DIM + column) + RELATIVE_VALUES.get(get_distance_index(), column);
    }
#else
    float load_key(int column) const { return KEYS.get(key_row, head / HEADS_PER_KV_HEAD * HEAD_DIM + column); }
#ifdef VALUES
    float load_value(int column) const {
        return VALUES.get(key_row, head / HEADS_PER_KV_HEAD * VALUE_HEAD_DIM + column);
    }
#endif
#endif

#ifdef SCORE_VECTOR
    float compute_hidden(int column) const { return tanhf(load_query(column) + load_key(column)); }
    float compute_score_term(int column) const { return compute_hidden(column) * SCORE_VECTOR[column]; }
    float get_query_derivative(int column) const {
        return SCORE_VECTOR[column] * (1.f - compute_hidden(column) * compute_hidden(column));
    }
    float get_key_derivative(int column) const { return get_query_derivative(column); }
#else
    float compute_score_term(int column) const { return load_query(column) * load_key(column); }
    float get_query_derivative(int column) const { return SCALE * load_key(column); }
    float get_key_derivative(int column) const { return SCALE * load_query(column); }
#endif

    float compute_score() const {
        float score = SCALE * sum_over_columns<HEAD_DIM>([&](int column) { return compute_score_term(column); });
#ifdef BIAS
        score += BIAS[get_bias_index()];
#endif
        return score;
    }

    // The factor by which dropout multiplies the attention weight.
    float get_dropout_factor() const {
#ifdef DROPOUT_MASK
        return DROPOUT_MASK.get_factor((unsigned(query) * HEAD_COUNT + head) * MASK_ROW_STRIDE + get_key_position());
#else
        return 1.f;
#endif
    }

#ifdef RESULT_GRAD
    float load_result_grad(int column) const { return RESULT_GRAD.get(query, head * VALUE_HEAD_DIM + column); }
#endif
    // The gradient of the attention weight.
    float compute_weight_grad() const {
        float grad = 0.f;
#ifdef RESULT_GRAD
        grad = get_dropout_factor() * sum_over_columns<VALUE_HEAD_DIM>([&](int column) {
            return load_result_grad(column) * load_value(column);
        });
#endif
#ifdef WEIGHTS_GRAD
        if (get_key_position() < WEIGHTS_GRAD.columns) {
            grad += WEIGHTS_GRAD.get(query, get_key_position()) / USED_HEAD_COUNT;
        }
#endif
        return grad;
    }
};

template <class Visitor> void for_each_entry(const Args& args, int query, int head, Visitor visit) {
    const int4 span = (const int4&)SPANS(query);
    const int end = head >= USED_HEAD_COUNT ? 0 : CAUSAL ? min(span.y, span.z + 1) : span.y;
    for (int key = span.x; key < end; key++) visit(AttentionEntry(args, query, head, key));
}

// Accumulates into one row of a matrix. Only the first thread of the group writes, so the order of the terms is
// deterministic.
template <class T> struct RowAccumulator {
    Matrix<T> matrix;
    int row;
    RowAccumulator(Matrix<T> matrix, int row) : matrix(matrix), row(row) {
        if (threadIdx.x % GROUP_SIZE == 0) {
            for (int index = 0; index < matrix.columns; index++) narrow(matrix(row, index), 0.f);
        }
    }
    void add(int index, float term) const {
        if (threadIdx.x % GROUP_SIZE == 0 && index < matrix.columns) {
            narrow(matrix(row, index), matrix.get(row, index) + term);
        }
    }
};

#if FORWARD_PASS
inline void compute_row(const Args& args, int query) {
#ifdef WEIGHTS
    const RowAccumulator weights(WEIGHTS, query);
#endif
    for (int head = 0; head < USED_HEAD_COUNT; head++) {
        LogSumExp softmax;
        for_each_entry(args, query, head, [&](const AttentionEntry& entry) { softmax.add(entry.compute_score()); });
        ColumnFragment<VALUE_HEAD_DIM> sums;
        for_each_entry(args, query, head, [&](const AttentionEntry& entry) {
            const float weight =
                __expf(entry.compute_score() - softmax.max_value) / softmax.exp_sum * entry.get_dropout_factor();
#ifdef WEIGHTS
            weights.add(entry.get_key_position(), weight / USED_HEAD_COUNT);
#endif
#ifdef RESULT
            sums.for_each([&](float& sum, int column) { sum += weight * entry.load_value(column); });
#endif
        });
#ifdef RESULT
        sums.store(RESULT, query, head);
#endif
    }
}

#elif QUERY_GRADIENT_PASS
inline void compute_row(const Args& args, int query) {
#ifdef BIAS
    const RowAccumulator bias_grad(TABLE_GRAD, query);
#endif
    for (int head = 0; head < HEAD_COUNT; head++) {
        // The mean of the weights' gradients, weighted by the attention weights.
        float mean = 0.f;
        LogSumExp softmax;
        for_each_entry(args, query, head, [&](const AttentionEntry& entry) {
            const float score = entry.compute_score();
            mean *= softmax.update_max(score);
            softmax.add(score);
            mean += __expf(score - softmax.max_value) * entry.compute_weight_grad();
        });
        mean /= softmax.exp_sum;
        if (threadIdx.x % GROUP_SIZE == 0) (float2&)SOFTMAX_STATS(query, 2 * head) = {softmax.get_value(), mean};

        ColumnFragment<HEAD_DIM> query_grad, score_vector_grad;
        for_each_entry(args, query, head, [&](const AttentionEntry& entry) {
            const float score_grad =
                __expf(entry.compute_score() - softmax.get_value()) * (entry.compute_weight_grad() - mean);
            query_grad.for_each(
                [&](float& sum, int column) { sum += score_grad * entry.get_query_derivative(column); });
#ifdef SCORE_VECTOR
            score_vector_grad.for_each(
                [&](float& sum, int column) { sum += score_grad * entry.compute_hidden(column); });
#elif defined(BIAS)
            bias_grad.add(entry.get_bias_index(), score_grad);
#endif
        });
        query_grad.store(QUERIES_GRAD, query, head);
#ifdef SCORE_VECTOR
        score_vector_grad.store(TABLE_GRAD, query, 0);
#endif
    }
}

#else
inline void compute_row(const Args& args, int key) {
    const int4 span = (const int4&)KEY_SPANS(key);
    // A scan step has no rows for the sequences that have ended.
    const int start = CAUSAL ? span.z : span.x, end = min(span.y, int(QUERY_COUNT));
    for (int kv_head = 0; kv_head < HEAD_COUNT / HEADS_PER_KV_HEAD; kv_head++) {
        ColumnFragment<HEAD_DIM> key_grad;
        ColumnFragment<VALUE_HEAD_DIM> value_grad;
        for (int head = kv_head * HEADS_PER_KV_HEAD; head < min((kv_head + 1) * HEADS_PER_KV_HEAD, USED_HEAD_COUNT);
             head++) {
            for (int query = start; query < end; query++) {
                const AttentionEntry entry(args, query, head, key);
                const float2 stats = (const float2&)SOFTMAX_STATS(query, 2 * head);
                const float weight = __expf(entry.compute_score() - stats.x);
                const float score_grad = weight * (entry.compute_weight_grad() - stats.y);
                key_grad.for_each(
                    [&](float& sum, int column) { sum += score_grad * entry.get_key_derivative(column); });
#ifdef VALUES_GRAD
                const float dropped_weight = weight * entry.get_dropout_factor();
                value_grad.for_each(
                    [&](float& sum, int column) { sum += dropped_weight * entry.load_result_grad(column); });
#endif
            }
        }
        key_grad.store(KEYS_GRAD, key, kv_head);
#ifdef VALUES_GRAD
        value_grad.store(VALUES_GRAD, key, kv_head);
#endif
    }
}
#endif

KERNEL {
    wait_for_inputs();
    const int row = blockIdx.x * (BLOCK_SIZE / GROUP_SIZE) + threadIdx.x / GROUP_SIZE;
    if (row < args.row_count) compute_row(args, row);
}
