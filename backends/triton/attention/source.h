// The fixed part of attention's kernels, in Triton's language. emitter.cc writes what comes before it:
//
//   BATCHES, HEADS, GROUP, QUERIES, KEYS  the sizes, where GROUP heads share one of keys
//   DEPTH, WIDTH                          the features of a key and of a value, padded to powers of two
//   M, N                                  the queries and the keys of a tile
//   Q, K, V, OUT, D_OUT, D_Q, D_K, D_V    each array's rows, features, and strides of batches, rows and heads
//   MIN_OFFSET, MAX_OFFSET, HIDDEN, HIDDEN_HAS_GRADIENT, PRECISION  the op's attributes
//   HAS_BAND, MAY_WEIGH_HIDDEN, GAP       whether there are keys outside the band, and can matter within this gap
//   USES_TMA                              whether q, k, v and d_out are tensor descriptors
//   SUMS, TRIPS                           the dimensions of a further sum, and the tiles that each program adds up
//   mask, score, dropout, gradient        the op's bodies
//
// $EXTRAS stands for the pointers to the extras, and $PARAMETERS for those of the kernel.
#pragma once

#include <string_view>

namespace hlofarm::backends::triton {

inline constexpr std::string_view kSharedAttentionSource = R"python(
INFINITY = tl.constexpr(float('inf'))

# This instruction flushes denormals. Such a weight is lost beside its row's largest.
@triton.jit
def exp(x):
    return tl.inline_asm_elementwise('ex2.approx.ftz.f32 $0, $1;', '=f,f', [x * 1.4426950408889634], tl.float32, True, 1)

@triton.jit
def dot(a, b, sums=None):
    return tl.dot(a, b, sums, input_precision=PRECISION)

# Returns the addresses of a tile of rows, and which of them exist.
@triton.jit
def locate(array, LAYOUT: tl.constexpr, batch, head, first, ROWS: tl.constexpr, FEATURES: tl.constexpr):
    array += tl.cast(batch, tl.int64) * LAYOUT[2] + tl.cast(first, tl.int64) * LAYOUT[3] + tl.cast(head, tl.int64) * LAYOUT[4]
    row = tl.arange(0, ROWS)[:, None]
    feature = tl.arange(0, FEATURES)[None, :]
    return array + (row * LAYOUT[3] + feature), (first + row < LAYOUT[0]) & (feature < LAYOUT[1])

@triton.jit
def load(array, LAYOUT: tl.constexpr, batch, head, first, ROWS: tl.constexpr, FEATURES: tl.constexpr):
    if USES_TMA:
        tile = array.load([batch, head, first, 0]).reshape(ROWS, FEATURES)
    else:
        addresses, exists = locate(array, LAYOUT, batch, head, first, ROWS, FEATURES)
        tile = tl.load(addresses, exists, 0.0)
    return tile

@triton.jit
def store(array, LAYOUT: tl.constexpr, batch, head, first, tile):
    addresses, exists = locate(array, LAYOUT, batch, head, first, tile.shape[0], tile.shape[1])
    tl.store(addresses, tile, exists)

# Returns where a query's entries are in the arrays that have a number for each row.
@triton.jit
def row_of(batch, head, query):
    return (batch * HEADS + head) * QUERIES + query

# Returns the first tile that holds any of the positions from `low` to `high`, and how many tiles do.
@triton.jit
def tiles_between(low, high, LENGTH: tl.constexpr, SIZE: tl.constexpr):
    first = tl.minimum(tl.maximum(low, 0), LENGTH) // SIZE
    return first, tl.maximum(tl.cdiv(tl.minimum(tl.maximum(high + 1, 0), LENGTH), SIZE) - first, 0)

@triton.jit
def key_tiles_in_band(first_query):
    return tiles_between(first_query + MIN_OFFSET, first_query + (M - 1 + MAX_OFFSET), KEYS, N)

# Whether the hidden score has a weight beside any of these scores. It has if one is NaN.
@triton.jit
def weighs_hidden(scores, exists):
    return tl.max((exists & ~(HIDDEN - scores < -GAP)).to(tl.int32)) != 0

# Takes the tiles of one head's queries from the last, since under a causal mask that has the most work.
@triton.jit
def tile_of_queries():
    TILES: tl.constexpr = (QUERIES + M - 1) // M
    program = tl.program_id(0)
    return program // (TILES * HEADS), program // TILES % HEADS, (TILES - 1 - program % TILES) * M

# Replaces the elements that are hidden, if HIDES is set, and those that lie past the queries or the keys.
@triton.jit
def screen(tile, HIDES: tl.constexpr, hidden, past, batch, head, query, key, first_query, first_key$EXTRAS):
    if HIDES:
        tile = tl.where(mask(tile, tile, batch, head, query, key$EXTRAS), tile, hidden)
        if HAS_BAND:
            offset = first_key - first_query
            if (offset - (M - 1) < MIN_OFFSET) | (offset + (N - 1) > MAX_OFFSET):
                tile = tl.where((key >= query + MIN_OFFSET) & (key <= query + MAX_OFFSET), tile, hidden)
    if QUERIES % M != 0 or KEYS % N != 0:
        if (first_query + M > QUERIES) | (first_key + N > KEYS):
            tile = tl.where((query < QUERIES) & (key < KEYS), tile, past)
    return tile

@triton.jit
def scores_of(products, batch, head, query, key, first_query, first_key$EXTRAS):
    scores = score(products, products, batch, head, query, key$EXTRAS)
    return screen(scores, True, HIDDEN, -INFINITY, batch, head, query, key, first_query, first_key$EXTRAS)
)python";

// A program takes a tile of queries through the keys in its band. It keeps each row's largest score so far, and
// rescales its sums whenever that grows. If the hidden score then still has a weight, it takes the other keys too.
inline constexpr std::string_view kAttentionSource = R"python(
@triton.jit
def kernel($PARAMETERS):
    batch, head, first_query = tile_of_queries()
    query = first_query + tl.arange(0, M)
    queries = load(q, Q, batch, head, first_query, M, DEPTH)
    # The maximum starts at the lowest finite number, so that a tile of minus infinities does not give NaN.
    largest = tl.full((M,), -3.4028234663852886e38, tl.float32)
    total = tl.zeros((M,), tl.float32)
    sums = tl.zeros((M, WIDTH), tl.float32)
    TILES: tl.constexpr = (KEYS + N - 1) // N
    first_tile, tiles = key_tiles_in_band(first_query)
    for part in range(2 if MAY_WEIGH_HIDDEN else 1):
        # These two are derived anew, because Triton drops a loop's variable that only bounds an inner loop.
        begin = first_tile + part * tiles
        end = first_tile + tiles
        if part == 1:
            end = tl.where(weighs_hidden(largest, query < QUERIES), first_tile + TILES, end)
        for tile in range(begin, end):
            first_key = tl.where(tile < TILES, tile, tile - TILES) * N
            key = first_key + tl.arange(0, N)[None, :]
            keys = load(k, K, batch, head // GROUP, first_key, N, DEPTH)
            scores = scores_of(dot(queries, keys.T), batch, head, query[:, None], key, first_query, first_key$EXTRAS)
            grown = tl.maximum(largest, tl.max(scores, 1))
            powers = exp(scores - grown[:, None])
            decay = exp(largest - grown)
            largest = grown
            total = tl.fma(total, decay, tl.sum(powers, 1))
            values = load(v, V, batch, head // GROUP, first_key, N, WIDTH)
            weights = powers * dropout(powers, powers, batch, head, query[:, None], key$EXTRAS)
            sums = dot(weights.to(values.dtype), values, sums * decay[:, None])
    store(out, OUT, batch, head, first_query, sums * libdevice.rcp_rn(total)[:, None])
    logarithm = tl.where(total == 0, float('nan'), libdevice.log(total))
    rounded = largest + logarithm
    tl.store(log_sum_exp + row_of(batch, head, query), rounded, query < QUERIES)
    tl.store(remainder + row_of(batch, head, query), largest - rounded + logarithm, query < QUERIES)
)python";

// The gradient's kernels compute each tile's weights again. Each owns the elements that it sums, so it needs no
// atomics.
inline constexpr std::string_view kSharedGradientSource = R"python(
@triton.jit
def load_rows(array, batch, head, query):
    return tl.load(array + row_of(batch, head, query), query < QUERIES, 0.0)

# Returns a tile's weights after dropout, and what the gradient's body gives. The tile may be transposed.
@triton.jit
def differentiate(products, d_weights, log_sums, remainders, means, batch, head, query, key, first_query, first_key$EXTRAS):
    weights = exp(scores_of(products, batch, head, query, key, first_query, first_key$EXTRAS) - log_sums - remainders)
    kept = dropout(products, products, batch, head, query, key$EXTRAS)
    terms = gradient(products, weights * (kept * d_weights - means), batch, head, query, key$EXTRAS)
    terms = screen(terms, not HIDDEN_HAS_GRADIENT, 0.0, 0.0, batch, head, query, key, first_query, first_key$EXTRAS)
    return weights * kept, terms
)python";

// This kernel runs first, and leaves d_out . out for the others in `row_sums`.
inline constexpr std::string_view kQueryGradientSource = R"python(
@triton.jit
def kernel($PARAMETERS):
    batch, head, first_query = tile_of_queries()
    query = first_query + tl.arange(0, M)[:, None]
    queries = load(q, Q, batch, head, first_query, M, DEPTH)
    d_outs = load(d_out, D_OUT, batch, head, first_query, M, WIDTH)
    addresses, exists = locate(out, OUT, batch, head, first_query, M, WIDTH)
    means = tl.sum(d_outs.to(tl.float32) * tl.load(addresses, exists, 0.0).to(tl.float32), 1, keep_dims=True)
    tl.store(row_sums + row_of(batch, head, query), means, query < QUERIES)
    log_sums = load_rows(log_sum_exp, batch, head, query)
    remainders = load_rows(remainder, batch, head, query)
    first_tile, tiles = key_tiles_in_band(first_query)
    if HAS_BAND and HIDDEN_HAS_GRADIENT:
        takes_all = weighs_hidden(log_sums, query < QUERIES)
        first_tile = tl.where(takes_all, 0, first_tile)
        tiles = tl.where(takes_all, (KEYS + N - 1) // N, tiles)
    sums = tl.zeros((M, DEPTH), tl.float32)
    for tile in range(first_tile, first_tile + tiles):
        first_key = tile * N
        keys = load(k, K, batch, head // GROUP, first_key, N, DEPTH)
        values = load(v, V, batch, head // GROUP, first_key, N, WIDTH)
        weights, d_products = differentiate(
            dot(queries, keys.T), dot(d_outs, values.T), log_sums, remainders, means, batch, head, query,
            first_key + tl.arange(0, N)[None, :], first_query, first_key$EXTRAS)
        sums = dot(d_products.to(keys.dtype), keys, sums)
    store(d_q, D_Q, batch, head, first_query, sums)
)python";

// A program takes a tile of keys through the queries of all the heads that share them. Its tiles are transposed.
inline constexpr std::string_view kKeyGradientSource = R"python(
@triton.jit
def kernel($PARAMETERS):
    TILES: tl.constexpr = (KEYS + N - 1) // N
    batch = tl.program_id(0) // (TILES * (HEADS // GROUP))
    key_head = tl.program_id(0) // TILES % (HEADS // GROUP)
    first_key = tl.program_id(0) % TILES * N
    key = first_key + tl.arange(0, N)[:, None]
    keys = load(k, K, batch, key_head, first_key, N, DEPTH)
    values = load(v, V, batch, key_head, first_key, N, WIDTH)
    first_tile, tiles = tiles_between(first_key - MAX_OFFSET, first_key + (N - 1 - MIN_OFFSET), QUERIES, M)
    if HAS_BAND:
        ROWS_AT_ONCE: tl.constexpr = 2048
        for start in tl.range(0, GROUP * QUERIES, ROWS_AT_ONCE, num_stages=1):
            row = start + tl.arange(0, ROWS_AT_ONCE)
            exists = row < GROUP * QUERIES
            takes_all = weighs_hidden(tl.load(log_sum_exp + row_of(batch, key_head * GROUP, row), exists, 0.0), exists)
            first_tile = tl.where(takes_all, 0, first_tile)
            tiles = tl.where(takes_all, (QUERIES + M - 1) // M, tiles)
    key_sums = tl.zeros((N, DEPTH), tl.float32)
    value_sums = tl.zeros((N, WIDTH), tl.float32)
    for trip in range(tiles * GROUP):
        head = key_head * GROUP + trip % GROUP
        first_query = (first_tile + trip // GROUP) * M
        query = first_query + tl.arange(0, M)
        queries = load(q, Q, batch, head, first_query, M, DEPTH)
        d_outs = load(d_out, D_OUT, batch, head, first_query, M, WIDTH)
        weights, d_products = differentiate(
            dot(keys, queries.T), dot(values, d_outs.T), load_rows(log_sum_exp, batch, head, query)[None, :],
            load_rows(remainder, batch, head, query)[None, :], load_rows(row_sums, batch, head, query)[None, :],
            batch, head, query[None, :], key, first_query, first_key$EXTRAS)
        value_sums = dot(weights.to(d_outs.dtype), d_outs, value_sums)
        key_sums = dot(d_products.to(queries.dtype), queries, key_sums)
    store(d_k, D_K, batch, key_head, first_key, key_sums)
    store(d_v, D_V, batch, key_head, first_key, value_sums)
)python";

// A program owns one tile of a further sum, and goes along each dimension that the sum lacks.
inline constexpr std::string_view kFurtherSumSource = R"python(
# Takes one coordinate from the program's number if the sum has that dimension, and otherwise from the trip's.
@triton.jit
def take(program, trip, SIZE: tl.constexpr, COUNT: tl.constexpr):
    if SIZE > 1:
        taken = program // COUNT, trip, program % COUNT
    else:
        taken = program, trip // COUNT, trip % COUNT
    return taken

@triton.jit
def tile_of(trip):
    program, trip, key_tile = take(tl.program_id(0), trip, SUMS[3], (KEYS + N - 1) // N)
    program, trip, query_tile = take(program, trip, SUMS[2], (QUERIES + M - 1) // M)
    program, trip, head = take(program, trip, SUMS[1], HEADS)
    program, trip, batch = take(program, trip, SUMS[0], BATCHES)
    return batch, head, query_tile * M, key_tile * N

@triton.jit
def kernel($PARAMETERS):
    sums = tl.zeros((M, N), tl.float32)
    lost = tl.zeros((M, N), tl.float32)
    for trip in range(TRIPS):
        batch, head, first_query, first_key = tile_of(trip)
        query = first_query + tl.arange(0, M)[:, None]
        queries = load(q, Q, batch, head, first_query, M, DEPTH)
        d_outs = load(d_out, D_OUT, batch, head, first_query, M, WIDTH)
        keys = load(k, K, batch, head // GROUP, first_key, N, DEPTH)
        values = load(v, V, batch, head // GROUP, first_key, N, WIDTH)
        weights, terms = differentiate(
            dot(queries, keys.T), dot(d_outs, values.T), load_rows(log_sum_exp, batch, head, query),
            load_rows(remainder, batch, head, query), load_rows(row_sums, batch, head, query), batch, head, query,
            first_key + tl.arange(0, N)[None, :], first_query, first_key$EXTRAS)
        # The sum may be very long, so it is compensated while it is finite.
        terms += lost
        grown = sums + terms
        lost = tl.where(tl.abs(grown) < INFINITY, terms - (grown - sums), 0.0)
        sums = grown
    if SUMS[2] == 1:
        sums = tl.sum(sums, 0, keep_dims=True)
    if SUMS[3] == 1:
        sums = tl.sum(sums, 1, keep_dims=True)
    batch, head, first_query, first_key = tile_of(tl.full((), 0, tl.int32))
    row = first_query + tl.arange(0, sums.shape[0])[:, None]
    column = first_key + tl.arange(0, sums.shape[1])[None, :]
    place = (tl.cast(batch * SUMS[1] + head, tl.int64) * SUMS[2] + row) * SUMS[3] + column
    tl.store(further_sum + place, sums, (row < SUMS[2]) & (column < SUMS[3]))
)python";

}  // namespace hlofarm::backends::triton
