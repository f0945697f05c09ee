// Column sums. Each block sums one of PARTITION_COUNT partitions of the rows, in a strip of columns that a warp reads
// with one load.

KERNEL {
    constexpr int STRIP_WIDTH = WARP_SIZE * VECTOR_WIDTH, ROW_STEP = PARTITION_COUNT * WARP_COUNT, LOAD_COUNT = 4;
    const int partition = blockIdx.x / STRIP_COUNT, first_column = blockIdx.x % STRIP_COUNT * STRIP_WIDTH,
              column = first_column + get_lane_id() * VECTOR_WIDTH;
    __shared__ Vector<f32, VECTOR_WIDTH> warp_sums[WARP_COUNT][WARP_SIZE];
    auto sums = VECTOR_OF(0.f);
    wait_for_inputs();
    if (column < WIDTH) {
        for (i64 row = partition * WARP_COUNT + get_warp_id(); row < ROW_COUNT; row += LOAD_COUNT * ROW_STEP) {
            // The loads are issued together, so that their latencies overlap. An out-of-range row is replaced by `row`,
            // and is not added.
            decltype(X.load<VECTOR_WIDTH>(0, 0)) x[LOAD_COUNT];
            UNROLL for (int j = 0; j < LOAD_COUNT; j++) {
                x[j] = X.load<VECTOR_WIDTH>(row + j * ROW_STEP < ROW_COUNT ? row + j * ROW_STEP : row, column);
            }
            UNROLL for (int j = 0; j < LOAD_COUNT; j++) {
                if (row + j * ROW_STEP < ROW_COUNT) sums = VECTOR_OF(sums[i] + x[j][i]);
            }
        }
    }
    warp_sums[get_warp_id()][get_lane_id()] = sums;
    __syncthreads();
    if (const int index = threadIdx.x; index < STRIP_WIDTH && first_column + index < WIDTH) {
        float sum = 0.f;
        UNROLL for (int warp_id = 0; warp_id < WARP_COUNT; warp_id++) {
            sum += warp_sums[warp_id][index / VECTOR_WIDTH][index % VECTOR_WIDTH];
        }
        SUMS.set(i64(partition) * WIDTH + first_column + index, sum);
    }
}
