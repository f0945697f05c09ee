// Packs a score and an index into one integer, which sorts by score and then by lower index. The key 0 means no entry.
using SortKey = unsigned long long;

inline SortKey make_sort_key(float score, int index) {
    // Adding 0.0 makes -0.0 and 0.0 compare equal.
    const unsigned bits = __float_as_uint(score + 0.f);
    return SortKey(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~unsigned(index);
}
inline int get_key_index(SortKey key) { return ~unsigned(key); }
inline float get_key_score(SortKey key) {
    const unsigned bits = key >> 32;
    return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits);
}
