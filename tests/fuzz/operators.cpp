// Builds a program from the bytes and runs it. Nearly all of these pass the verifier, so that the effort goes into
// shape rules, fusion and kernels, with extreme sizes, indices and attributes.
#include <cstdio>
#include <limits>

#include "bytecode/json.hpp"
#include "core/text.hpp"
#include "ops/definition/operator.hpp"
#include "tests/fuzz/run_limited.hpp"

using namespace shapevm;

namespace {

class Generator {
 public:
  explicit Generator(std::string_view bytes) : bytes_(bytes) {}

  /// Below `count`. It is 0 once the bytes have run out.
  std::size_t pick(std::size_t count) {
    if (bytes_.empty()) return 0;
    return static_cast<unsigned char>(std::exchange(bytes_, bytes_.substr(1))[0]) % count;
  }

  bytecode::Program generate() {
    main_.name = "main";
    for (int i = 0; i < 8 && !bytes_.empty(); ++i) add_instruction();
    program_.functions.push_back(main_);
    return program_;
  }

 private:
  std::int64_t integer() {
    constexpr std::int64_t extremes[] = {INT64_MAX, INT64_MIN, INT64_MAX - 1, INT64_MIN + 1, 1LL << 62, 1LL << 32,
                                         INT32_MAX, INT32_MIN, 1 << 16,       100,           17,        -17};
    constexpr std::int64_t usual[] = {1, 0, 2, -1, 3, 1, 0, 2, -2, 4};
    const std::size_t choice = pick(256);
    return choice < 232 ? usual[choice % std::size(usual)] : extremes[choice % std::size(extremes)];
  }

  double real() {
    constexpr double special[] = {
        0.5, 1.5, 1e-30, 1e30, std::numeric_limits<double>::infinity(), std::numeric_limits<double>::quiet_NaN()};
    return pick(4) == 3 ? special[pick(std::size(special))] : static_cast<double>(integer());
  }

  DType dtype_among(ops::DTypes allowed) {
    const std::size_t choice = pick(26);
    for (const DType usual : {DType::float32, DType::int64}) {
      if (choice < 13 && (allowed & ops::only(usual)) != 0) return usual;
    }
    for (std::size_t i = choice;; ++i) {
      if ((allowed & ops::only(static_cast<DType>(i % 13))) != 0) return static_cast<DType>(i % 13);
    }
  }

  /// A new constant, or an input with that constant as its default.
  void new_tensor(DType dtype) {
    constexpr std::int64_t sizes[] = {2, 1, 3, 4, 2, 1, 0, 9};
    std::vector<std::int64_t> shape((pick(5) + 1) % 5);
    for (std::int64_t& size : shape) size = sizes[pick(std::size(sizes))];
    Tensor value = Tensor::zeros(dtype, shape);
    bytecode::Literal literal{shape};
    for (std::int64_t i = 0; i < value.size(); ++i) {
      const bytecode::Number number = is_float(dtype)
                                          ? bytecode::Number{bytecode::Number::Kind::real, 0, i < 4 ? real() : 1}
                                          : bytecode::Number{.integer = i < 8 ? integer() : 0};
      literal.numbers.push_back(number);
      if (dtype != DType::int64) literal.numbers.back().integer &= dtype == DType::boolean ? 1 : 127;
    }
    const std::string name = cat({"t", program_.constants.size()});
    program_.constants.push_back({name, literal.to_tensor(dtype)});
    if (const std::size_t form = pick(3); form > 0) {
      main_.inputs.push_back({.name = name, .dtype = dtype, .default_constant = name});
      if (form == 1) main_.inputs.back().shape.emplace(shape.size());
    }
    values_.emplace_back(name, ops::RegisterType{dtype});
  }

  std::pair<std::string, ops::RegisterType> operand(ops::DTypes allowed, bool is_sequence) {
    if (is_sequence || pick(2) == 0) {
      std::size_t skipped = is_sequence ? 0 : pick(3);
      for (auto value = values_.rbegin(); value != values_.rend(); ++value) {
        const bool fits = (allowed & ops::only(value->second.dtype)) != 0 && value->second.is_tensor() != is_sequence;
        if (fits && skipped-- == 0) return *value;
      }
    }
    new_tensor(dtype_among(allowed));
    return values_.back();
  }

  Attribute attribute(const ops::AttributeSpec& spec) {
    switch (spec.kind) {
      case Attribute::Kind::boolean:
        return pick(2) == 1;
      case Attribute::Kind::integer:
        return integer();
      case Attribute::Kind::real:
        return real();
      case Attribute::Kind::text:
        return spec.choices.empty() ? std::string(name_of(dtype_among(ops::any_dtype)))
                                    : spec.choices[pick(spec.choices.size())];
      default:
        std::vector<std::int64_t> integers((pick(5) + 1) % 5);
        for (std::int64_t& element : integers) element = integer();
        return integers;
    }
  }

  void add_instruction() {
    const ops::Operator& op = ops::builtin_operators()[pick(ops::builtin_operators().size())];
    bytecode::Instruction instruction{op.name};
    std::vector<std::optional<ops::RegisterType>> types;
    ops::DTypes shared = ops::any_dtype;
    for (const ops::OperandSpec& spec : op.operands) {
      for (std::size_t count = (spec.flags & spec.variadic) != 0 ? 1 + pick(3) : 1; count > 0; --count) {
        instruction.args.emplace_back();
        types.emplace_back();
        if ((spec.flags & spec.optional) != 0 && pick(2) == 0) continue;
        const bool is_shared = (spec.flags & spec.independent) == 0;
        const ops::DTypes allowed = is_shared && (spec.dtypes & shared) != 0 ? spec.dtypes & shared : spec.dtypes;
        const auto [name, type] = operand(allowed, (spec.flags & spec.sequence) != 0);
        instruction.args.back() = {bytecode::Operand::Kind::name, name};
        types.back() = type;
        if (is_shared) shared = ops::only(type.dtype);
      }
    }
    for (const ops::AttributeSpec& spec : op.attributes) {
      if (spec.required || pick(3) == 2) instruction.attrs.entries.emplace_back(spec.name, attribute(spec));
    }
    const std::size_t outputs = op.output_count == op.one_per_operand ? types.size()
                                : op.output_count == op.any_count     ? 1 + pick(4)
                                                                      : static_cast<std::size_t>(op.output_count);
    for (const ops::RegisterType type : result_types(op, types, complete_attributes(op, instruction.attrs), outputs)) {
      instruction.outs.push_back(cat({"r", values_.size()}));
      values_.emplace_back(instruction.outs.back(), type);
      if (pick(2) == 0) main_.outputs.push_back(instruction.outs.back());
    }
    main_.code.push_back(instruction);
  }

  std::string_view bytes_;
  bytecode::Program program_;
  bytecode::Function main_;
  std::vector<std::pair<std::string, ops::RegisterType>> values_;
};

}  // namespace

void fuzz(std::string_view bytes) {
  Generator generator(bytes);
  const std::size_t mode = generator.pick(16);
  const std::string text = bytecode::to_json(generator.generate());
  // To read a finding: SHOW_PROGRAM=1 fuzz_operators FILE
  if (std::getenv("SHOW_PROGRAM") != nullptr) std::fprintf(stderr, "// mode %zu\n%s", mode, text.c_str());
  run_limited(text, mode);
}
