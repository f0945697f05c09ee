// One block runs the fused ops on `row_count` rows, starting at `first_row`.
//
// The generated `run_first_ops` computes VECTOR_WIDTH columns of a row up to the norm, if there is one, and
// `run_ops_after_norm` continues from the norm's result. They write to global memory only if `writes_results` is set.

#if HAS_NORM
inline void run_fused_ops(const Args& args, int first_row, int row_count, bool writes_results) {
    if (get_warp_id() >= row_count) return;
    constexpr int ITERATIONS = (WIDTH / VECTOR_WIDTH + WARP_SIZE - 1) / WARP_SIZE;
    const int row = first_row + get_warp_id();
    const auto for_each_vector = [&](auto body) {
        UNROLL for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            int column = (iteration * WARP_SIZE + get_lane_id()) * VECTOR_WIDTH;
            if (WIDTH % (WARP_SIZE * VECTOR_WIDTH) == 0 || column < WIDTH) body(iteration, column);
        }
    };
    Vector<f32, VECTOR_WIDTH> x[ITERATIONS], scale[ITERATIONS], bias[ITERATIONS];
    const auto compute_mean = [&](auto term) {
        float sum = 0.f;
        for_each_vector([&](int iteration, int) {
            UNROLL for (int i = 0; i < VECTOR_WIDTH; i++) sum += term(x[iteration][i]);
        });
        return warp_reduce_sum(sum) * (1.f / WIDTH);
    };

    // All loads precede the reductions, so that their latencies overlap.
    for_each_vector([&](int iteration, int column) {
        scale[iteration] = NORM_SCALE;
        bias[iteration] = NORM_BIAS;
    });
    for_each_vector(
        [&](int iteration, int column) { x[iteration] = run_first_ops(args, row, column, writes_results); });
    const float mean = CENTER ? compute_mean([](float x) { return x; }) : 0.f;
    const float inverse_std = rsqrtf(compute_mean([&](float x) { return (x - mean) * (x - mean); }) + EPSILON);
    for_each_vector([&](int iteration, int column) {
        run_ops_after_norm(
            args, row, column, writes_results,
            VECTOR_OF((x[iteration][i] - mean) * inverse_std * scale[iteration][i] + bias[iteration][i]));
    });
}
#else
inline void run_fused_ops(const Args& args, int first_row, int row_count, bool writes_results) {
    constexpr int VECTORS_PER_ROW = WIDTH / VECTOR_WIDTH;
    _Pragma("unroll 4") for (int index = threadIdx.x; index < row_count * VECTORS_PER_ROW; index += BLOCK_SIZE) {
        run_first_ops(args, first_row + index / VECTORS_PER_ROW, index % VECTORS_PER_ROW * VECTOR_WIDTH,
                      writes_results);
    }
}
#endif

#ifdef ROWS_PER_BLOCK
KERNEL {
    wait_for_inputs();
    const int first_row = blockIdx.x * ROWS_PER_BLOCK;
    run_fused_ops(args, first_row, min(ROWS_PER_BLOCK, int(args.row_count) - first_row), true);
}
#endif
