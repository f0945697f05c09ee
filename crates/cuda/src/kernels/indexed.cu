// A group of GROUP_SIZE threads runs the generated `compute_element` for each element of the result.

#define TERM(...) [&](i64 k) { return float(__VA_ARGS__); }

template <class Term> float reduce_sum(i64 start, i64 end, Term term) {
    float sum = 0.f;
    _Pragma("unroll 4") for (i64 k = start + threadIdx.x % GROUP_SIZE; k < end; k += GROUP_SIZE) sum += term(k);
    return group_reduce_sum<GROUP_SIZE>(sum);
}

template <class Term> float reduce_max(i64 start, i64 end, Term term) {
    float max_value = -F32_INFINITY;
    for (i64 k = start + threadIdx.x % GROUP_SIZE; k < end; k += GROUP_SIZE) max_value = fmaxf(max_value, term(k));
    return group_reduce_max<GROUP_SIZE>(max_value);
}

// Returns the index of the first maximum. Each thread evaluates every term.
template <class Term> i64 find_argmax(i64 start, i64 end, Term term) {
    i64 argmax = start;
    for (i64 k = start + 1; k < end; k++) argmax = term(k) > term(argmax) ? k : argmax;
    return argmax;
}

inline void compute_element(const Args& args, i64 index);

KERNEL {
    wait_for_inputs();
    const i64 index = i64(blockIdx.x) * (BLOCK_SIZE / GROUP_SIZE) + threadIdx.x / GROUP_SIZE;
    if (index < args.row_count) compute_element(args, index);
}
