#pragma once

#include <array>
#include <string>

#include "engine/core/dtype.h"
#include "engine/core/json.h"
#include "engine/storage/storage.h"

// What the reader and the writer share.
namespace regraft::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr int64_t kMaxAxes = 4;
inline constexpr const char* kAlignmentKey = "general.alignment";
inline constexpr const char* kPartKey = "split.no";
inline constexpr const char* kPartCountKey = "split.count";
inline constexpr const char* kTensorCountKey = "split.tensors.count";
// Before a key, among the format's details: its stored value, if that has text that is no UTF-8.
inline constexpr const char* kBytesDetail = "gguf-bytes:";

struct TensorType {
  uint64_t id;
  DType dtype;
};
inline constexpr auto kTensorTypes = std::to_array<TensorType>({
    {0, DType::float32}, {1, DType::float16},  {2, DType::q4_0},    {3, DType::q4_1},
    {6, DType::q5_0},    {7, DType::q5_1},     {8, DType::q8_0},    {10, DType::q2_k},
    {11, DType::q3_k},   {12, DType::q4_k},    {13, DType::q5_k},   {14, DType::q6_k},
    {15, DType::q8_k},   {16, DType::iq2_xxs}, {17, DType::iq2_xs}, {18, DType::iq3_xxs},
    {19, DType::iq1_s},  {20, DType::iq4_nl},  {21, DType::iq3_s},  {22, DType::iq2_s},
    {23, DType::iq4_xs}, {24, DType::int8},    {25, DType::int16},  {26, DType::int32},
    {27, DType::int64},  {28, DType::float64}, {29, DType::iq1_m},  {30, DType::bfloat16},
    {34, DType::tq1_0},  {35, DType::tq2_0},   {39, DType::mxfp4},  {40, DType::nvfp4},
    {41, DType::q1_0},
});

// Reads a header, whose length is known only at its end. Throws BadInput at the end of the file.
class HeaderReader {
 public:
  explicit HeaderReader(const InputFile& file) : file_(file) {}

  int64_t position_bytes() const { return position_bytes_; }
  // Valid until the next call.
  std::string_view take(uint64_t size_bytes);
  uint64_t number(int size_bytes);
  std::string text() { return std::string(take(number(8))); }
  // A key's type, as "u32" or "[string]", and its value.
  std::pair<std::string, Json> value();
  std::string bytes_since(int64_t start_bytes) const;

 private:
  Json item(uint64_t type);

  const InputFile& file_;
  std::string header_;
  int64_t position_bytes_ = 0;
  int64_t items_ = 0;
};

void append_text(std::string& out, std::string_view text);
// The type that a new key with this value gets.
std::string usual_type(const std::string& key, const Json& value);
// The type's number and the value. Throws BadInput if the value does not fit the type.
std::string value_bytes(const std::string& key, const Json& value, std::string_view type);

// Empty if the key holds no power of two.
std::optional<int64_t> alignment_bytes(const Json& metadata);

// "m" for "m.gguf" and for "m-00001-of-00003.gguf".
std::string stem_of(const std::string& file_name);
std::string part_name(const std::string& stem, int64_t index, int64_t count);

}  // namespace regraft::gguf
