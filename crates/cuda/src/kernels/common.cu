// The prelude of every kernel. It includes no header, so that NVRTC works without a CUDA toolkit.

constexpr int WARP_SIZE = 32, WARP_COUNT = BLOCK_SIZE / WARP_SIZE;
constexpr unsigned FULL_MASK = 0xffffffffu;
#define F32_INFINITY __int_as_float(0x7f800000)
#define UNROLL _Pragma("unroll")

struct Args {
    long long row_count, values[ARGUMENT_COUNT];
};
#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK_SIZE) void KERNEL_NAME(const Args args)

using i32 = int;
using i64 = long long;
using f32 = float;
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

// `widen` converts a stored element to its compute type: f32 for floats, and the same type for integers. `narrow`
// converts back.
template <class T> T widen(T x) { return x; }
inline float widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
inline float widen(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

inline void narrow(i32& destination, i32 x) { destination = x; }
inline void narrow(i64& destination, i64 x) { destination = x; }
inline void narrow(f32& destination, float x) { destination = x; }
inline void narrow(bf16& destination, float x) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(destination.bits) : "f"(x)); }
// The conversion saturates, because an infinite key in the KV cache would make every later attention score NaN.
inline void narrow(f16& destination, float x) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(destination.bits) : "f"(fabsf(x) > 65504.f ? copysignf(65504.f, x) : x));
}

template <class T> float round_to(float x) {
    T narrowed;
    narrow(narrowed, x);
    return widen(narrowed);
}

template <int BYTES> struct RawBits { uint4 raw[BYTES / 16]; };
template <> struct RawBits<8> { uint2 raw; };
template <> struct RawBits<4> { unsigned raw; };
template <> struct RawBits<2> { unsigned short raw; };

// Adjacent elements, which are loaded and stored with the widest instructions.
template <class T, int N> union Vector {
    RawBits<N * sizeof(T)> bits;
    T elements[N];
    float operator[](int i) const { return widen(elements[i]); }
};

template <int N, class Generator> Vector<f32, N> generate_vector(Generator generate) {
    Vector<f32, N> result;
    UNROLL for (int i = 0; i < N; i++) result.elements[i] = generate(i);
    return result;
}
// A vector of VECTOR_WIDTH floats, whose element `i` is the value of the given expression.
#define VECTOR_OF(...) generate_vector<VECTOR_WIDTH>([&](int i) { return __VA_ARGS__; })

// A tensor as a row-major matrix over its last dimension. Most sizes are constants, which the compiler folds.
template <class T> struct Matrix {
    T* data;
    i64 columns, stride;
    Matrix(i64 address, i64 columns, i64 stride) : data((T*)address), columns(columns), stride(stride) {}
    T& operator()(i64 row, i64 column = 0) const { return data[row * stride + column]; }
    auto get(i64 row, i64 column) const { return widen((*this)(row, column)); }

    // These take a flat index, which does not count the padding between rows.
    T& get_element(i64 index) const {
        return columns == stride ? data[index] : (*this)(index / columns, index % columns);
    }
    auto operator[](i64 index) const { return widen(get_element(index)); }
    template <class Source> void set(i64 index, Source x) const { narrow(get_element(index), x); }

    template <int N> Vector<T, N> load(long long row, int column) const {
        Vector<T, N> vector;
        vector.bits = *(const RawBits<N * sizeof(T)>*)&(*this)(row, column);
        return vector;
    }

    template <int N> void store(long long row, int column, Vector<f32, N> values) const {
        Vector<T, N> vector;
        UNROLL for (int i = 0; i < N; i++) narrow(vector.elements[i], values[i]);
        *(RawBits<N * sizeof(T)>*)&(*this)(row, column) = vector.bits;
    }
};

inline int get_lane_id() { return threadIdx.x % WARP_SIZE; }
inline int get_warp_id() { return threadIdx.x / WARP_SIZE; }

// A butterfly reduction over the lanes whose ids differ only in the bits from MIN_DISTANCE up to, but excluding,
// END_DISTANCE.
template <int MIN_DISTANCE = 1, int END_DISTANCE = WARP_SIZE, class T, class Combine>
T warp_reduce(T x, Combine combine) {
    UNROLL for (int distance = MIN_DISTANCE; distance < END_DISTANCE; distance *= 2) {
        x = combine(x, __shfl_xor_sync(FULL_MASK, x, distance));
    }
    return x;
}
template <int MIN_DISTANCE = 1, int END_DISTANCE = WARP_SIZE> float warp_reduce_sum(float x) {
    return warp_reduce<MIN_DISTANCE, END_DISTANCE>(x, [](float a, float b) { return a + b; });
}
template <int MIN_DISTANCE = 1, int END_DISTANCE = WARP_SIZE, class T> T warp_reduce_max(T x) {
    return warp_reduce<MIN_DISTANCE, END_DISTANCE>(x, [](T a, T b) { return max(a, b); });
}

// Reduces over a thread group, which is one thread, a warp or the whole block. The order is deterministic.
template <int GROUP_SIZE, class T, class Combine> T group_reduce(T x, Combine combine) {
    if constexpr (GROUP_SIZE > 1) x = warp_reduce(x, combine);
    if constexpr (GROUP_SIZE > WARP_SIZE) {
        __shared__ T partials[WARP_COUNT];
        __syncthreads();
        if (get_lane_id() == 0) partials[get_warp_id()] = x;
        __syncthreads();
        x = warp_reduce<1, WARP_COUNT>(partials[get_lane_id() % WARP_COUNT], combine);
    }
    return x;
}
template <int GROUP_SIZE, class T> T group_reduce_sum(T x) {
    return group_reduce<GROUP_SIZE>(x, [](T a, T b) { return a + b; });
}
template <int GROUP_SIZE, class T> T group_reduce_max(T x) {
    return group_reduce<GROUP_SIZE>(x, [](T a, T b) { return max(a, b); });
}

// An online log-sum-exp accumulator. `exp_sum` is the sum of exp(x - max_value).
struct LogSumExp {
    // The initial maximum is finite, so that `update_max` never subtracts one infinity from another.
    float max_value = -3e38f, exp_sum = 0.f;

    // Raises the maximum to at least `x`, and returns the factor by which `exp_sum` was rescaled.
    float update_max(float x) {
        if (!(x > max_value)) return 1.f;
        const float rescale = __expf(max_value - x);
        max_value = x, exp_sum *= rescale;
        return rescale;
    }
    void add(float x) { update_max(x), exp_sum += __expf(x - max_value); }
    template <int GROUP_SIZE> void reduce_group() {
        update_max(group_reduce_max<GROUP_SIZE>(max_value)), exp_sum = group_reduce_sum<GROUP_SIZE>(exp_sum);
    }
    float get_value() const { return max_value + logf(exp_sum); }
};

// The SplitMix64 finalizer.
inline unsigned long long mix_bits(unsigned long long x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

// The mask that the op `dropout` defines.
struct DropoutMask {
    unsigned long long seed;
    unsigned threshold;
    float scale;
    DropoutMask(i64 key, i64 stream, unsigned threshold, float scale)
        : seed(mix_bits(mix_bits(*(const i64*)key) + stream)), threshold(threshold), scale(scale) {}

    float get_factor(unsigned index) const {
        unsigned x = index * 0x9e3779b9u + unsigned(seed);
        x = (x ^ x >> 16) * 0x21f0aaadu ^ unsigned(seed >> 32);
        return (x ^ x >> 15) * 0x735a2d97u >= threshold ? scale : 0.f;
    }
};

// With programmatic dependent launch, a kernel starts while the preceding one still runs. Before this call it may read
// only constants and uploads. The call also allows the next kernel to start.
inline void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
