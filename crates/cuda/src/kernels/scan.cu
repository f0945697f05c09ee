// Gathers or scatters the rows of one scan step. BLOCKS_PER_ROW blocks run the generated COPY_STATEMENTS for each row.

template <class Source, class Destination>
void copy_row(Source source, i64 source_row, Destination destination, i64 destination_row, i64 len) {
    for (i64 index = blockIdx.x % BLOCKS_PER_ROW * BLOCK_SIZE + threadIdx.x; index < len;
         index += BLOCKS_PER_ROW * BLOCK_SIZE) {
        destination.set(destination_row * len + index, source[source_row * len + index]);
    }
}

KERNEL {
    const i64 row = blockIdx.x / BLOCKS_PER_ROW;
#ifdef SCHEDULE
    const i64 sequence = SCHEDULE(row, 0), start = SCHEDULE(row, 1), end = SCHEDULE(row, 2);
#else
    const i64 sequence = 0, start = 0, end = LENGTH;
#endif
    const i64 token = REVERSE ? end - 1 - STEP : start + STEP;
    wait_for_inputs();
    COPY_STATEMENTS
}
