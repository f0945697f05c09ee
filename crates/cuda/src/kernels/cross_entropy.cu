// Cross-entropy with label smoothing, and its gradient. Each block reads one row of logits twice: for the softmax, and
// to write the gradient.

KERNEL {
    const int row = blockIdx.x;
    const auto for_each_vector = [&](auto body) {
        _Pragma("unroll 4") for (int start = threadIdx.x * VECTOR_WIDTH; start < CLASS_COUNT;
                                 start += BLOCK_SIZE * VECTOR_WIDTH) {
            const auto loaded = LOGITS.load<VECTOR_WIDTH>(row, start);
            body(start,
                 VECTOR_OF(CLASS_COUNT % VECTOR_WIDTH == 0 || start + i < CLASS_COUNT ? loaded[i] : -F32_INFINITY));
        }
    };
    wait_for_inputs();
    const int label = LABELS[row];
    float weight = 1.f, logit_sum = 0.f;
#ifdef WEIGHTS
    weight = WEIGHTS[row];
#endif

    LogSumExp softmax;
    for_each_vector([&](int start, auto logits) {
        float max_value = logits[0];
        UNROLL for (int i = 1; i < VECTOR_WIDTH; i++) max_value = fmaxf(max_value, logits[i]);
        softmax.update_max(max_value);
        UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) {
            softmax.exp_sum += __expf(logits[i] - softmax.max_value);
            logit_sum += CLASS_COUNT % VECTOR_WIDTH == 0 || start + i < CLASS_COUNT ? logits[i] : 0.f;
        }
    });
    softmax.reduce_group<BLOCK_SIZE>();
    const float log_sum_exp = softmax.get_value(),
                mean_logit = SMOOTHING > 0.f ? group_reduce_sum<BLOCK_SIZE>(logit_sum) / CLASS_COUNT : 0.f;
    if (threadIdx.x == 0) {
        const float label_logit = LOGITS.get(row, max(label, 0));
        LOSSES.set(row,
                   label < 0 ? 0.f : weight * (log_sum_exp - (1.f - SMOOTHING) * label_logit - SMOOTHING * mean_logit));
        LABEL_COUNTS.set(row, float(label >= 0));
        IS_CORRECT.set(row, float(label >= 0 && label_logit == softmax.max_value));
    }
    for_each_vector([&](int start, auto logits) {
        const auto target = VECTOR_OF(SMOOTHING / CLASS_COUNT + (start + i == label ? 1.f - SMOOTHING : 0.f));
        LOGITS_GRAD.store(row, start,
                          VECTOR_OF(label < 0 ? 0.f : weight * (__expf(logits[i] - log_sum_exp) - target[i])));
    });
}
