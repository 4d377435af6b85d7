// The fields of one protobuf message. protozero only asserts wire types, so each read here checks its own.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

namespace shapevm::onnx {

/// Every method throws ErrorCode::invalid_file on damaged bytes.
class Message {
 public:
  /// `kind` names the message in errors.
  Message(std::string_view bytes, const char* kind) : reader_(bytes.data(), bytes.size()), kind_(kind) {}

  /// Moves to the next field, which the caller then reads or skips.
  bool next();
  std::uint32_t field() const { return reader_.tag(); }
  void skip();
  std::int64_t integer();
  float real();
  std::string_view bytes();
  /// Appends one occurrence of a repeated field, packed or not.
  void integers(std::vector<std::int64_t>& values);
  /// The bytes of one occurrence of a repeated field whose elements have `width` bytes, packed or not.
  std::string_view fixed_width(std::size_t width);

 private:
  void expect(protozero::pbf_wire_type type) const;
  template <typename Read>
  auto checked(Read read) const;

  protozero::pbf_reader reader_;
  const char* kind_;
};

}  // namespace shapevm::onnx
