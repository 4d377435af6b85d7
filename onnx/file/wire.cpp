#include "onnx/file/wire.hpp"

#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

using protozero::pbf_wire_type;

[[noreturn]] void damaged(const char* kind, std::string_view fault) {
  throw Error(ErrorCode::invalid_file, cat({"the file is damaged or is not an ONNX model: a ", kind, " has ", fault}));
}

}  // namespace

template <typename Read>
auto Message::checked(Read read) const {
  try {
    return read();
  } catch (const protozero::end_of_buffer_exception&) {
    throw Error(ErrorCode::invalid_file,
                cat({"the file is truncated or is not an ONNX model: a ", kind_, " ends in the middle of a field"}));
  } catch (const protozero::exception&) {
    damaged(kind_, "a field that is not valid protobuf");
  }
}

void Message::expect(pbf_wire_type type) const {
  if (reader_.wire_type() != type) damaged(kind_, cat({"the wrong wire type for field ", field()}));
}

bool Message::next() {
  return checked([&] { return reader_.next(); });
}

void Message::skip() {
  checked([&] { reader_.skip(); });
}

std::int64_t Message::integer() {
  expect(pbf_wire_type::varint);
  return checked([&] { return reader_.get_int64(); });
}

float Message::real() {
  expect(pbf_wire_type::fixed32);
  return checked([&] { return reader_.get_float(); });
}

std::string_view Message::bytes() {
  expect(pbf_wire_type::length_delimited);
  const protozero::data_view view = checked([&] { return reader_.get_view(); });
  return {view.data(), view.size()};
}

void Message::integers(std::vector<std::int64_t>& values) {
  if (reader_.wire_type() != pbf_wire_type::length_delimited) return values.push_back(integer());
  checked([&] {
    for (const std::int64_t value : reader_.get_packed_int64()) values.push_back(value);
  });
}

std::string_view Message::fixed_width(std::size_t width) {
  if (reader_.wire_type() == pbf_wire_type::length_delimited) {
    const std::string_view packed = bytes();
    if (packed.size() % width != 0) damaged(kind_, cat({"part of a number in field ", field()}));
    return packed;
  }
  expect(width == 4 ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64);
  const char* start = reader_.data().data();
  skip();
  return {start, width};
}

}  // namespace shapevm::onnx
