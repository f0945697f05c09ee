// RESULT = X · WEIGHTSᵀ + BIAS in bf16, for at most 8 rows. It is bound by reading the weights, most of which overlaps
// with the preceding kernel.
//
// A block computes tiles of 16 outputs, and its warps split the inputs. The order of a dot product's terms is
// arbitrary, so each lane passes 8 adjacent inputs from one load directly to the tensor-core instruction.

constexpr int MAX_ROWS = 8, TILE_OUTPUTS = 16, CHUNK_INPUTS = 32,
              CHUNKS_PER_WARP = (INPUT_SIZE / CHUNK_INPUTS + WARP_COUNT - 1) / WARP_COUNT;

inline void mma_bf16(float (&sums)[4], uint2 upper_weights, uint2 lower_weights, uint2 x) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper_weights.x), "r"(lower_weights.x), "r"(upper_weights.y), "r"(lower_weights.y), "r"(x.x), "r"(x.y));
}

KERNEL {
    const int quad_id = get_lane_id() / 4, quad_lane = get_lane_id() % 4;
    const auto for_each_chunk = [&](auto body) {
        UNROLL for (int chunk = 0; chunk < CHUNKS_PER_WARP; chunk++) {
            int start = (chunk * WARP_COUNT + get_warp_id()) * CHUNK_INPUTS;
            if (INPUT_SIZE % (WARP_COUNT * CHUNK_INPUTS) == 0 || start < INPUT_SIZE) body(chunk, start + 8 * quad_lane);
        }
    };
    uint4 upper_weights[CHUNKS_PER_WARP], lower_weights[CHUNKS_PER_WARP], x[CHUNKS_PER_WARP];
    float bias = 0.f;
    const auto load_weights = [&](int tile) {
        for_each_chunk([&](int chunk, int input) {
            upper_weights[chunk] = (const uint4&)WEIGHTS(tile + quad_id, input);
            lower_weights[chunk] = (const uint4&)WEIGHTS(tile + quad_id + TILE_OUTPUTS / 2, input);
        });
#ifdef BIAS
        bias = BIAS.get(0, tile + threadIdx.x % TILE_OUTPUTS);
#endif
    };

    load_weights(blockIdx.x * TILE_OUTPUTS);
    wait_for_inputs();
#if HAS_PROLOGUE
    run_fused_ops(args, 0, args.row_count, blockIdx.x == 0);
    __syncthreads();
#endif
    for_each_chunk([&](int chunk, int input) {
        x[chunk] = make_uint4(0, 0, 0, 0);
        if (quad_id < args.row_count) x[chunk] = (const uint4&)X(quad_id, input);
    });

    __shared__ float partial_sums[WARP_COUNT][MAX_ROWS][TILE_OUTPUTS];
    for (int tile = blockIdx.x * TILE_OUTPUTS, next_tile; tile < OUTPUT_SIZE; tile = next_tile) {
        float sums[4] = {}, total = bias;
        for_each_chunk([&](int chunk, int) {
            const uint4 a = upper_weights[chunk], b = lower_weights[chunk], c = x[chunk];
            mma_bf16(sums, {a.x, a.y}, {b.x, b.y}, {c.x, c.y});
            mma_bf16(sums, {a.z, a.w}, {b.z, b.w}, {c.z, c.w});
        });
        next_tile = tile + gridDim.x * TILE_OUTPUTS;
        if (next_tile < OUTPUT_SIZE) load_weights(next_tile);

        UNROLL for (int i = 0; i < 4; i++) {
            partial_sums[get_warp_id()][2 * quad_lane + i % 2][quad_id + i / 2 * (TILE_OUTPUTS / 2)] = sums[i];
        }
        __syncthreads();
        if (int row = threadIdx.x / TILE_OUTPUTS, output = threadIdx.x % TILE_OUTPUTS; row < args.row_count) {
            UNROLL for (int warp_id = 0; warp_id < WARP_COUNT; warp_id++) total += partial_sums[warp_id][row][output];
            narrow(RESULT(row, tile + output), total);
        }
        __syncthreads();
    }
}
