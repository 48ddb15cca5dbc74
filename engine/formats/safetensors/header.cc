#include "engine/formats/safetensors/header.h"

#include <fmt/format.h>

#include "engine/core/json.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/reading.h"

namespace regraft {
namespace {

constexpr SafetensorsDType kSafetensorsDTypes[] = {
    {"F32", DType::float32},
    {"F16", DType::float16},
    {"BF16", DType::bfloat16},
    {"F64", DType::float64},
    {"I64", DType::int64},
    {"I32", DType::int32},
    {"I16", DType::int16},
    {"I8", DType::int8},
    {"U64", DType::uint64},
    {"U32", DType::uint32},
    {"U16", DType::uint16},
    {"U8", DType::uint8},
    {"BOOL", DType::boolean},
    {"C64", DType::complex64},
    {"F8_E4M3", DType::float8_e4m3fn},
    {"F8_E5M2", DType::float8_e5m2},
    {"F8_E4M3FNUZ", DType::float8_e4m3fnuz},
    {"F8_E5M2FNUZ", DType::float8_e5m2fnuz},
    {"F8_E8M0", DType::float8_e8m0fnu},
    {"F4", DType::float4_e2m1fn_x2, 4},
    {"F6_E2M3", DType::float6_e2m3fn, 6},
    {"F6_E3M2", DType::float6_e3m2fn, 6},
};

// Takes the rows as they come, so that repeated names show and memory stays that of the rows.
class HeaderEvents final : public nlohmann::json_sax<Json> {
 public:
  HeaderEvents(SafetensorsHeader& header, const Location& path) : header_(header), path_(path) {}

  bool start_object(size_t /*size*/) override {
    if (depth_ == 1 && name_ != kMetadataName) {
      if (std::ssize(header_.rows) == kMaxTensors) fail_past_limit(path_, kMaxTensors, "tensors");
      header_.rows.push_back({name_});
    }
    if (depth_ > 1) other();
    return open();
  }
  bool start_array(size_t /*size*/) override {
    if (depth_ == 2 && in_field("shape")) {
      header_.rows.back().shape.emplace();
    } else if (depth_ != 2 || !in_field("data_offsets")) {
      other();
    }
    return open();
  }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool key(std::string& text) override {
    if (depth_ <= 2) (depth_ == 1 ? name_ : field_) = text;
    return true;
  }
  bool string(std::string& text) override {
    if (depth_ == 2 && name_ == kMetadataName) {
      header_.metadata[field_] = text;
    } else if (depth_ == 2 && in_field("dtype")) {
      header_.rows.back().dtype = text;
    } else {
      other();
    }
    return true;
  }
  bool number_integer(int64_t number) override {
    if (depth_ != 3 || !(in_field("shape") || in_field("data_offsets"))) return other();
    SafetensorsRow& row = header_.rows.back();
    Shape& list = field_ == "shape" ? *row.shape : row.offsets_bytes;
    if (std::ssize(list) == kMaxRank) fail_past_limit(path_, kMaxRank, "axes to a tensor");
    list.push_back(number);
    return true;
  }
  bool number_unsigned(uint64_t number) override {
    return number_integer(static_cast<int64_t>(std::min<uint64_t>(number, INT64_MAX)));
  }
  bool null() override { return (depth_ == 1 && name_ == kMetadataName) || other(); }
  bool boolean(bool /*flag*/) override { return other(); }
  bool number_float(double /*number*/, const std::string& /*text*/) override { return other(); }
  bool binary(Json::binary_t& /*bytes*/) override { return other(); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::detail::exception& /*error*/) override {
    fail_damaged(path_, fmt::format("its header is not valid JSON, at byte {}", position));
  }

 private:
  bool in_field(std::string_view field) const { return name_ != kMetadataName && field_ == field; }

  bool open() {
    if (++depth_ > kMaxNesting) fail_past_limit(path_, kMaxNesting, "levels of nesting");
    return true;
  }

  // Any value may stand under a field that the format does not define.
  bool other() const {
    if (depth_ < 2 || name_ == kMetadataName || in_field("dtype") || in_field("shape") ||
        in_field("data_offsets")) {
      fail_damaged(path_, fmt::format("its header has a value of the wrong kind for {}", name_));
    }
    return true;
  }

  SafetensorsHeader& header_;
  const Location& path_;
  int depth_ = 0;
  std::string name_;
  std::string field_;
};

}  // namespace

std::span<const SafetensorsDType> safetensors_dtypes() { return kSafetensorsDTypes; }

SafetensorsHeader parse_safetensors_header(std::string_view json, const Location& path) {
  check_row_count(path, json, "data_offsets\":");
  SafetensorsHeader header;
  HeaderEvents events(header, path);
  Json::sax_parse(json, &events);
  return header;
}

}  // namespace regraft
