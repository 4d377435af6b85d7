// The operators of classical machine learning that cannot be composed from others.
#include "ops/definition/family.hpp"
#include "ops/kernels/table/coupling.hpp"
#include "ops/kernels/table/forest.hpp"
#include "ops/kernels/table/lookup.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// Positions are held in 32 bits, and some are multiplied by 8.
constexpr int64_t most_entries = int64_t{1} << 28;

void require_rank(Builder& builder, Value x, int rank, std::string_view message) {
  builder.require(rank_of(x) == rank ? 1 : 0, message, {rank_of(x)});
}

int64_t checked_count(Builder& builder, const Attribute& count, int64_t least, int64_t most, std::string_view message) {
  builder.require(count.integer >= least && count.integer <= most ? 1 : 0, message, {least, most, count.integer});
  return count.integer;
}

void require_within_limit(Builder& builder, Dim entries) {
  builder.require(less_equal(entries, most_entries), "{} entries are above the limit of {}", {entries, most_entries});
}

Value index_of(Builder& builder, Value keys) {
  require_within_limit(builder, keys->shape[0]);
  return run_kernel(builder, {keys}, {DType::int32, {index_size(keys->shape[0])}}, plan_key_index);
}

Values define_lookup(Builder& builder, const Call& call) {
  const DType given = call.args[0]->dtype;
  const DType dtype = given == DType::string ? given : is_float(given) ? DType::float64 : DType::int64;
  require_rank(builder, call.args[1], 1, "'keys' must be a vector, not of rank {}");
  const Value x = builder.dense(as_dtype(builder, call.args[0], dtype));
  const Value keys = builder.dense(as_dtype(builder, call.args[1], dtype));
  return {run_kernel(builder, {x, keys, index_of(builder, keys)}, {DType::int64, x->shape}, plan_lookup)};
}

Values define_ngram_counts(Builder& builder, const Call& call) {
  const Value tokens = builder.dense(call.args[0]), ngrams = builder.dense(call.args[1]),
              columns = builder.dense(call.args[2]);
  require_rank(builder, tokens, 2, "'tokens' must be a matrix, not of rank {}");
  require_rank(builder, ngrams, 2, "'ngrams' must be a matrix, not of rank {}");
  require_rank(builder, columns, 1, "'columns' must be a vector, not of rank {}");
  builder.require(equal(columns->shape[0], ngrams->shape[0]), "there are {} columns for {} n-grams",
                  {columns->shape[0], ngrams->shape[0]});
  const int64_t size =
      checked_count(builder, call.attrs["size"], 0, most_entries, "'size' must be from {} to {}, not {}");
  const int64_t skip =
      checked_count(builder, call.attrs["max_skip"], 0, most_entries, "'max_skip' must be from {} to {}, not {}");
  return {run_kernel(
      builder, {tokens, ngrams, index_of(builder, ngrams), columns}, {DType::float32, {tokens->shape[0], size}},
      [skip](const KernelRequest& request) { return plan_ngram_counts(request, skip); }, true)};
}

Values define_tree_ensemble(Builder& builder, const Call& call) {
  const std::string& aggregate = call.attrs["aggregate"].text;
  const ForestSettings settings{
      checked_count(builder, call.attrs["features"], 0, most_entries, "'features' must be from {} to {}, not {}"),
      checked_count(builder, call.attrs["outputs"], 0, most_entries, "'outputs' must be from {} to {}, not {}"),
      aggregate == "sum"   ? Aggregate::sum
      : aggregate == "min" ? Aggregate::min
                           : Aggregate::max};
  const Value x = call.args[0], branches = call.args[2], bounds = call.args[3], targets = call.args[5],
              weights = call.args[6];
  require_rank(builder, x, 2, "'x' must be a matrix, not of rank {}");
  builder.require(less_equal(settings.features, x->shape[1]), "the trees need {} features, but there are {}",
                  {settings.features, x->shape[1]}, 1);
  Values inputs{x};
  for (std::size_t i = 1; i < call.args.size(); ++i) {
    const int rank = i == 2 || i == 3 ? 2 : 1;
    builder.require(rank_of(call.args[i]) == rank ? 1 : 0, "operand {} must have rank {}, not {}",
                    {static_cast<int64_t>(i), rank, rank_of(call.args[i])});
    require_within_limit(builder, call.args[i]->shape[0]);
    inputs.push_back(builder.dense(call.args[i]));
  }
  builder.require(equal(branches->shape[1], 4), "a branch is 4 numbers, not {}", {branches->shape[1]});
  builder.require(both(equal(bounds->shape[0], branches->shape[0]), equal(bounds->shape[1], 2)),
                  "'bounds' must have shape [{}, 2], not [{}, {}]",
                  {branches->shape[0], bounds->shape[0], bounds->shape[1]});
  builder.require(equal(targets->shape[0], weights->shape[0]), "there are {} targets for {} weights",
                  {targets->shape[0], weights->shape[0]});
  return {run_kernel(builder, inputs, {x->dtype, {x->shape[0], settings.outputs}},
                     [settings](const KernelRequest& request) { return plan_tree_ensemble(request, settings); })};
}

Values define_pairwise_coupling(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const int64_t classes =
      checked_count(builder, call.attrs["classes"], 2, 2048, "'classes' must be from {} to {}, not {}");
  const int64_t pairs = classes * (classes - 1) / 2;
  require_rank(builder, x, 2, "'x' must be a matrix, not of rank {}");
  builder.require(equal(x->shape[1], pairs), "{} classes have {} pairs, not {}", {classes, pairs, x->shape[1]}, 1);
  return {run_kernel(builder, {builder.dense(x)}, {DType::float32, {x->shape[0], classes}},
                     [classes](const KernelRequest& request) { return plan_pairwise_coupling(request, classes); })};
}

AttributeSpec required_integer(const char* name) { return {name, Attribute::Kind::integer, {}, true}; }

}  // namespace

void add_table_operators(std::vector<Operator>& table) {
  constexpr DTypes keys = any_dtype | only(DType::string), ids = only(DType::int64);
  constexpr DTypes reals = only(DType::float32) | only(DType::float64);
  const auto positions = [](const char* name) {
    return OperandSpec{name, only(DType::int32), OperandSpec::independent};
  };
  table.push_back({"lookup", {{"x", keys}, {"keys", keys}}, {}, define_lookup, gives(DType::int64)});
  table.push_back({"ngram_counts",
                   {{"tokens", ids}, {"ngrams", ids}, {"columns", ids}},
                   {required_integer("size"), integer_attribute("max_skip", 0)},
                   define_ngram_counts,
                   gives(DType::float32)});
  table.push_back({"tree_ensemble",
                   {{"x", reals},
                    positions("roots"),
                    positions("branches"),
                    {"bounds", reals},
                    positions("leaf_starts"),
                    positions("targets"),
                    {"weights", reals}},
                   {required_integer("features"), required_integer("outputs"),
                    choice_attribute("aggregate", {"sum", "min", "max"})},
                   define_tree_ensemble});
  table.push_back(
      {"pairwise_coupling", {{"x", only(DType::float32)}}, {required_integer("classes")}, define_pairwise_coupling});
}

}  // namespace shapevm::ops
