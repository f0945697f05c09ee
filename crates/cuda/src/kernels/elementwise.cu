// Activation functions, their derivatives, and sinusoidal position embeddings.

inline float sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
inline float relu(float x) { return fmaxf(x, 0.f); }
inline float swish(float x) { return x * sigmoid(x); }
inline float gelu(float x) { return .5f * x * (1.f + erff(x * .70710678f)); }
inline float gelu_tanh(float x) { return .5f * x * (1.f + tanhf(.79788456f * (x + .044715f * x * x * x))); }
inline float gelu_sigmoid(float x) { return x * sigmoid(1.702f * x); }
inline float tanh_activation(float x) { return tanhf(x); }

// The derivative of x·σ(u), given u and x·du/dx.
inline float gated_derivative(float u, float x_du_dx) { return sigmoid(u) * (1.f + x_du_dx * sigmoid(-u)); }
inline float relu_derivative(float x) { return x > 0.f; }
inline float swish_derivative(float x) { return gated_derivative(x, x); }
inline float gelu_derivative(float x) {
    return .5f * (1.f + erff(x * .70710678f)) + x * __expf(-.5f * x * x) * .39894228f;
}
inline float gelu_tanh_derivative(float x) {
    return gated_derivative(1.5957691f * (x + .044715f * x * x * x), 1.5957691f * (x + .134145f * x * x * x));
}
inline float gelu_sigmoid_derivative(float x) { return gated_derivative(1.702f * x, 1.702f * x); }
inline float sigmoid_derivative(float x) { return sigmoid(x) * sigmoid(-x); }
inline float tanh_activation_derivative(float x) { return 1.f - tanhf(x) * tanhf(x); }

// Range reduction uses double precision, because large positions would lose their low digits in f32.
template <int DIM, int EXPONENT_DIVISOR> float compute_sinusoid(int position, int column) {
    constexpr double LOG2_OF_10000 = 13.287712379549449, TWO_PI = 6.283185307179586;
    bool is_cosine = column >= DIM / 2;
    int frequency_index = is_cosine ? column - DIM / 2 : column;
    double cycles =
        position * exp2(frequency_index * (-LOG2_OF_10000 / EXPONENT_DIVISOR)) * (1 / TWO_PI) + (is_cosine ? .25 : 0.);
    return sinpif(2.f * float(cycles - rint(cycles)));
}
