/* How each dtype is stored, loaded and converted. */
#include "lower/dtypes.h"

static const struct {
    const char *type;
    const char *unpack; /* from storage to the kind that it computes in */
    const char *pack;   /* from two floats to two elements */
    const char *narrow; /* from that kind to storage */
} storage[EVT_DTYPE_COUNT] = {
    [EVT_F32] = {T_FLOAT},
    [EVT_TF32] = {T_FLOAT, .narrow = "to_tf32"},
    [EVT_F16] = {T_U16, "unpack_f16", "pack_f16"},
    [EVT_BF16] = {T_U16, "unpack_bf16", "pack_bf16"},
    [EVT_E4M3] = {T_U8, "unpack_e4m3", "pack_e4m3"},
    [EVT_E5M2] = {T_U8, "unpack_e5m2", "pack_e5m2"},
    [EVT_I8] = {"int8_t", .narrow = "saturate_i8"},
    [EVT_U8] = {T_U8, .narrow = "saturate_u8"},
    [EVT_I32] = {T_INT},
    [EVT_I64] = {T_I64},
    [EVT_BOOL] = {T_U8},
};

const char *storage_type(evt_dtype dtype) {
    return storage[dtype].type;
}

const char *kind_type(Kind kind) {
    return kind == KIND_BOOL ? T_BOOL : storage_type(kind_dtype(kind));
}

const char *word_type(Kind kind) {
    return kind_type(kind == KIND_BOOL ? KIND_INT : kind);
}

Val shuffle_xor(Builder *b, const char *type, Val value, Val bit) {
    static const char *const suffixes[][2] = {
        {T_FLOAT, "f32"}, {T_INT, "i32"}, {T_I64, "i64"}, {T_U64, "u64"}, {T_U128, "u128"}};
    int row = 0;
    while (!same(suffixes[row][0], type)) row++;
    return apply(b, format(b->arena, "shuffle_xor_%s", suffixes[row][1]), value, bit);
}

Val load_global(Builder *b, const char *type, Val pointer) {
    return with_type(apply(b, "EVT_LOAD", pointer), type);
}

Val load_shared(Builder *b, const char *type, Val address) {
    return with_type(apply(b, "EVT_LOAD_SHARED", outside(b, type, T_VOID), address), type);
}

void store_shared(Builder *b, const char *type, Val address, Val stored) {
    DO(b, "EVT_STORE_SHARED", outside(b, type, T_VOID), address, stored);
}

static Val is_nonzero(Builder *b, Val value) {
    return binary(C_NE, (Val){expr_of(b->arena, value), 0}, VAL(0));
}

Val decode(Builder *b, evt_dtype dtype, Kind kind, Val stored) {
    if (kind < dtype_kind(dtype)) return apply(b, "saturate_i32", stored);
    if (dtype == EVT_BOOL) return is_nonzero(b, stored);
    return storage[dtype].unpack ? apply(b, storage[dtype].unpack, stored)
                                 : cast(b, kind_type(dtype_kind(dtype)), stored);
}

const char *pair_type(evt_dtype dtype) {
    return !storage[dtype].pack ? NULL : dtype_bytes(dtype) == 2 ? T_U32 : T_U16;
}

Val encode_pair(Builder *b, evt_dtype dtype, Val low, Val high) {
    return apply(b, storage[dtype].pack, low, high);
}

Val encode(Builder *b, evt_dtype dtype, Kind kind, Val value) {
    if (storage[dtype].pack)
        return cast(b, storage[dtype].type, encode_pair(b, dtype, value, real(b, 0)));
    if (dtype == EVT_BOOL) return kind == KIND_BOOL ? value : is_nonzero(b, value);
    if (kind > dtype_kind(dtype))
        value = apply(b,
                      kind == KIND_LONG  ? "saturate_i32"
                      : dtype == EVT_I64 ? "to_i64"
                                         : "round_to_i32",
                      value);
    return storage[dtype].narrow ? apply(b, storage[dtype].narrow, value) : value;
}
