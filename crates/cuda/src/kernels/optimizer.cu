// Runs the generated `update_vector` on each group of VECTOR_WIDTH elements of the flat weight arrays.

KERNEL {
    wait_for_inputs();
    float accumulator = 0.f;
#ifdef PARTIAL_MAXIMA
    for (int index = threadIdx.x; index < PARTIAL_COUNT; index += BLOCK_SIZE) {
        accumulator = fmaxf(accumulator, PARTIAL_MAXIMA[index]);
    }
    accumulator = group_reduce_max<BLOCK_SIZE>(accumulator);
#endif
    for (i64 row = i64(blockIdx.x) * BLOCK_SIZE + threadIdx.x; row < args.row_count;
         row += i64(gridDim.x) * BLOCK_SIZE) {
        update_vector(args, row, accumulator);
    }
#ifdef PARTIALS
    const double partial = GROUP_REDUCE<BLOCK_SIZE>(double(accumulator));
    if (threadIdx.x == 0) PARTIALS[blockIdx.x] = partial;
#endif
}
