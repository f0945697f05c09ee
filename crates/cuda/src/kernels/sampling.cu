// Logits processors and token sampling. Each block selects the tokens of one row. It neither stores nor sorts the
// scores: each filter is a minimum sort key, which is found by binary search over the key's bits.

// One row of RULES, as `SamplingRules::encode` writes it. Generated assertions check it against the Rust struct.
struct EncodedSamplingRules {
    struct { int start, len; } candidate_ids, banned_ids, penalized_ids;
    int result_count;
    unsigned top_k;
    int forced_id;
    unsigned rng_key[2];
    float repetition_penalty, temperature, top_p, epsilon;
    int penalize_logits, returns_logits, is_sampling, temperature_last;
};
// NVRTC 12.0 has neither `offsetof` nor `__builtin_offsetof`. `__INTADDR__` makes an address an integer constant.
#define ASSERT_RULES_FIELD(field, offset, size)                                \
    static_assert(__INTADDR__(&((EncodedSamplingRules*)0)->field) == offset && \
                  sizeof(EncodedSamplingRules::field) == size, "the layout of " #field " differs from Rust's")

constexpr int BITSET_LEN = (VOCAB_SIZE + 31) / 32;
extern __shared__ uint4 shared_memory[];

// The candidates are `candidate_ids`, or the whole vocabulary if that list is empty. A sort key holds a candidate's
// index, which increases with its token id.
struct RowSampler {
    const Args& args;
    const int row;
    const EncodedSamplingRules rules;
    const int candidate_count;
    unsigned *banned_bits = (unsigned*)shared_memory, *penalized_bits = banned_bits + BITSET_LEN;
    float log_sum_exps[MODEL_COUNT], weighted_log_sum_exp = 0.f;

    RowSampler(const Args& args, int row)
        : args(args), row(row), rules((const EncodedSamplingRules&)RULES(row)),
          candidate_count(rules.candidate_ids.len ? rules.candidate_ids.len : VOCAB_SIZE) {}

    int get_token_id(int candidate) const {
        return rules.candidate_ids.len ? LISTS[rules.candidate_ids.start + candidate] : candidate;
    }

    template <class Visitor> void for_each_candidate(Visitor visit) const {
        _Pragma("unroll 4") for (int index = threadIdx.x; index < candidate_count; index += BLOCK_SIZE) visit(index);
    }

    void compute_log_sum_exps() {
        for_each_model(args, [&](int model, auto logits, float weight) {
            LogSumExp softmax;
            for_each_candidate([&](int candidate) { softmax.add(logits.get(row, get_token_id(candidate))); });
            softmax.reduce_group<BLOCK_SIZE>();
            log_sum_exps[model] = softmax.get_value();
            weighted_log_sum_exp += weight * log_sum_exps[model];
        });
    }

    void fill_bitsets() const {
        for (int index = threadIdx.x; index < 2 * BITSET_LEN; index += BLOCK_SIZE) banned_bits[index] = 0;
        __syncthreads();
        const auto set_bits = [&](unsigned* bitset, auto list) {
            for (int index = threadIdx.x; index < list.len; index += BLOCK_SIZE) {
                const int id = LISTS[list.start + index];
                atomicOr(bitset + id / 32, 1u << id % 32);
            }
        };
        set_bits(banned_bits, rules.banned_ids), set_bits(penalized_bits, rules.penalized_ids);
        __syncthreads();
    }

    float compute_log_prob(int id) const {
        float sum = 0.f;
        for_each_model(args, [&](int model, auto logits, float weight) {
            sum += weight * (logits.get(row, id) - log_sum_exps[model]);
        });
        return sum;
    }

    SortKey compute_key(int candidate) const {
        const int id = get_token_id(candidate);
        float score = compute_log_prob(id);
        if (penalized_bits[id / 32] >> id % 32 & 1) {
            const float shift = rules.penalize_logits ? weighted_log_sum_exp : 0.f, shifted = score + shift;
            score = (shifted < 0.f ? shifted * rules.repetition_penalty : shifted / rules.repetition_penalty) - shift;
        }
        return fabsf(score) < F32_INFINITY && !(banned_bits[id / 32] >> id % 32 & 1) ? make_sort_key(score, candidate)
                                                                                     : 0;
    }

    void write_result(int result_index, int id, float score) const {
        IDS(row, result_index) = id;
        narrow(SCORES(row, result_index), rules.returns_logits ? score + weighted_log_sum_exp : score);
        for_each_model(args, [&](int model, auto logits, float) {
            const float model_score =
                id < 0 ? -F32_INFINITY : logits.get(row, id) - (rules.returns_logits ? 0.f : log_sum_exps[model]);
            narrow(MODEL_SCORES(row * IDS.columns + result_index, model), model_score);
        });
    }

    // Each of the following functions returns the number of results that it has written.

    int write_forced_token() const {
        int is_candidate = 0;
        for_each_candidate([&](int candidate) { is_candidate |= get_token_id(candidate) == rules.forced_id; });
        is_candidate = group_reduce_max<BLOCK_SIZE>(is_candidate);
        if (is_candidate && threadIdx.x == 0) write_result(0, rules.forced_id, compute_log_prob(rules.forced_id));
        return is_candidate;
    }

    int write_top_k(SortKey thread_best_key) const {
        for (int result_index = 0; result_index < rules.result_count; result_index++) {
            const SortKey best_key = group_reduce_max<BLOCK_SIZE>(thread_best_key);
            if (best_key == 0) return result_index;
            if (threadIdx.x == 0) {
                write_result(result_index, get_token_id(get_key_index(best_key)), get_key_score(best_key));
            }
            // All threads cooperate to find the next best candidate of the thread whose best was taken.
            const int owner = get_key_index(best_key) % BLOCK_SIZE;
            SortKey next_key = 0;
            for (int index = owner + threadIdx.x * BLOCK_SIZE; index < candidate_count;
                 index += BLOCK_SIZE * BLOCK_SIZE) {
                if (const SortKey key = compute_key(index); key < best_key) next_key = max(next_key, key);
            }
            next_key = group_reduce_max<BLOCK_SIZE>(next_key);
            if (threadIdx.x == owner) thread_best_key = next_key;
        }
        return rules.result_count;
    }

    int write_samples(SortKey thread_best_key) const {
        const SortKey best_key = group_reduce_max<BLOCK_SIZE>(thread_best_key);
        if (best_key == 0) return 0;
        // The filters keep the keys from `min_key` up. The kept candidates are ordered by `key & order_mask`,
        // descending.
        SortKey min_key = 1, order_mask = ~SortKey(0);
        const auto make_weight_function = [&](float temperature) {
            return [=](SortKey key) { return expf((get_key_score(key) - get_key_score(best_key)) / temperature); };
        };
        const auto sum_weights_from = [&](SortKey first_key, auto get_weight) {
            double mass = 0.;
            if (thread_best_key >= max(min_key, first_key)) for_each_candidate([&](int candidate) {
                if (const SortKey key = compute_key(candidate); key >= min_key && (key & order_mask) >= first_key) {
                    mass += get_weight(key);
                }
            });
            return group_reduce_sum<BLOCK_SIZE>(mass);
        };
        // Returns the masked key of the first candidate at which the cumulative weight exceeds `limit`, or a key below
        // all candidates if there is none.
        const auto find_quantile_key = [&](double limit, auto get_weight) {
            SortKey found = 0;
            for (int bit = order_mask >> 32 ? 63 : 31; bit >= 0; bit--) {
                // These bits are set in every key.
                const bool is_always_set = bit < 32 && bit >= TOKEN_ID_BITS;
                if (is_always_set || sum_weights_from(found | SortKey(1) << bit, get_weight) > limit) {
                    found |= SortKey(1) << bit;
                }
            }
            return found;
        };

        const auto get_filter_weight = make_weight_function(rules.temperature_last ? 1.f : rules.temperature),
                   get_sample_weight = make_weight_function(rules.temperature);
        if (rules.top_k > 0) min_key = find_quantile_key(rules.top_k - .5, [](SortKey) { return 1.f; });
        if (rules.top_p < 1.f) {
            min_key = max(min_key,
                          find_quantile_key(rules.top_p * sum_weights_from(0, get_filter_weight), get_filter_weight));
        }
        if (rules.epsilon > 0.f) {
            const double min_weight = min(rules.epsilon * sum_weights_from(0, get_filter_weight), 1.);
            SortKey lowest_key = best_key;
            for_each_candidate([&](int candidate) {
                if (const SortKey key = compute_key(candidate);
                    key >= min_key && get_filter_weight(key) >= min_weight) {
                    lowest_key = min(lowest_key, key);
                }
            });
            min_key = ~group_reduce_max<BLOCK_SIZE>(~lowest_key);
        }
        // Without a filter that sorts the candidates, the CPU samples in the order of token ids.
        if (rules.top_k == 0 && rules.top_p == 1.f) order_mask = ~0u;
        const double total = sum_weights_from(0, get_sample_weight);
        for (int result_index = 0; result_index < rules.result_count; result_index++) {
            const auto rng_state =
                (SortKey(rules.rng_key[1]) << 32 | rules.rng_key[0]) + (result_index + 1) * 0x9e3779b97f4a7c15ull;
            const double uniform = (mix_bits(rng_state) >> 11) * 0x1p-53;
            const int candidate =
                get_key_index(find_quantile_key(min(uniform, 1. - 0x1p-50) * total, get_sample_weight));
            if (threadIdx.x == 0) {
                write_result(result_index, get_token_id(candidate), get_key_score(compute_key(candidate)));
            }
        }
        return rules.result_count;
    }
};

KERNEL {
    wait_for_inputs();
    RowSampler sampler(args, blockIdx.x);
    int written_count = 0;
    if (sampler.rules.result_count > 0) {
        sampler.compute_log_sum_exps();
        if (sampler.rules.forced_id >= 0) {
            written_count = sampler.write_forced_token();
        } else {
            sampler.fill_bitsets();
            SortKey thread_best_key = 0;
            sampler.for_each_candidate(
                [&](int candidate) { thread_best_key = max(thread_best_key, sampler.compute_key(candidate)); });
            written_count = sampler.rules.is_sampling ? sampler.write_samples(thread_best_key)
                                                      : sampler.write_top_k(thread_best_key);
        }
    }
    for (int result_index = written_count + threadIdx.x; result_index < IDS.columns; result_index += BLOCK_SIZE) {
        sampler.write_result(result_index, -1, -F32_INFINITY);
    }
}
