// The gradient of a layer norm or an RMS norm. Each thread group computes the input gradient of every GROUP_COUNT-th
// row, and partial sums of the gradients of the scale and the bias.

KERNEL {
    constexpr int ITERATIONS = (WIDTH / VECTOR_WIDTH + GROUP_SIZE - 1) / GROUP_SIZE;
    const int group_id = blockIdx.x * (BLOCK_SIZE / GROUP_SIZE) + threadIdx.x / GROUP_SIZE;
    wait_for_inputs();
    if (group_id >= args.row_count) return;
    const auto for_each_vector = [&](auto body) {
        UNROLL for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            const int column = (iteration * GROUP_SIZE + threadIdx.x % GROUP_SIZE) * VECTOR_WIDTH;
            if (WIDTH % (GROUP_SIZE * VECTOR_WIDTH) == 0 || column < WIDTH) body(iteration, column);
        }
    };
    const auto compute_mean = [&](auto term) {
        float sum = 0.f;
        for_each_vector([&](int iteration, int) {
            UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) sum += term(iteration, i);
        });
        return group_reduce_sum<GROUP_SIZE>(sum) * (1.f / WIDTH);
    };

    Vector<f32, VECTOR_WIDTH> x[ITERATIONS], dy[ITERATIONS], scale_grad[ITERATIONS], bias_grad[ITERATIONS];
    for_each_vector([&](int iteration, int) { scale_grad[iteration] = bias_grad[iteration] = VECTOR_OF(0.f); });
    for (i64 row = group_id; row < args.row_count; row += GROUP_COUNT) {
        for_each_vector([&](int iteration, int column) {
            const auto loaded_x = X.load<VECTOR_WIDTH>(row, column);
            const auto loaded_dy = RESULT_GRAD.load<VECTOR_WIDTH>(row, column);
            x[iteration] = VECTOR_OF(loaded_x[i]), dy[iteration] = VECTOR_OF(loaded_dy[i]);
        });
        const float mean = CENTER ? compute_mean([&](int iteration, int i) { return x[iteration][i]; }) : 0.f;
        const float variance =
            compute_mean([&](int iteration, int i) { return (x[iteration][i] - mean) * (x[iteration][i] - mean); });
        const float inverse_std = rsqrtf(variance + EPSILON);
        // From here on, `x` is the standardized row and `dy` is its gradient.
        for_each_vector([&](int iteration, int column) {
            const auto scale = SCALE.load<VECTOR_WIDTH>(0, column);
            x[iteration] = VECTOR_OF((x[iteration][i] - mean) * inverse_std);
            scale_grad[iteration] = VECTOR_OF(scale_grad[iteration][i] + dy[iteration][i] * x[iteration][i]);
            bias_grad[iteration] = VECTOR_OF(bias_grad[iteration][i] + dy[iteration][i]);
            dy[iteration] = VECTOR_OF(dy[iteration][i] * scale[i]);
        });
        const float mean_dy = CENTER ? compute_mean([&](int iteration, int i) { return dy[iteration][i]; }) : 0.f;
        const float mean_dy_x = compute_mean([&](int iteration, int i) { return dy[iteration][i] * x[iteration][i]; });
        for_each_vector([&](int iteration, int column) {
            X_GRAD.store(row, column,
                         VECTOR_OF((dy[iteration][i] - mean_dy - x[iteration][i] * mean_dy_x) * inverse_std));
        });
    }
    for_each_vector([&](int iteration, int column) {
        SCALE_GRAD_PARTIALS.store(group_id, column, scale_grad[iteration]);
        BIAS_GRAD_PARTIALS.store(group_id, column, bias_grad[iteration]);
    });
}
