#include "engine/formats/pickle/scanner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/core/limits.h"
#include "engine/formats/bytes.h"

namespace regraft {
namespace {

struct OpcodeInfo {
  bool known = false;
  bool makes_value = false;  // Small integers and the like are shared, and do not count.
  uint8_t number_bytes = 0;
  bool counted = false;  // The number is the length of the bytes that follow.
  uint8_t lines = 0;
};

constexpr std::array<OpcodeInfo, 256> make_opcode_table() {
  std::array<OpcodeInfo, 256> table{};
  const auto rows = [&](OpcodeInfo info, std::initializer_list<Opcode> opcodes) {
    info.known = true;
    for (const Opcode opcode : opcodes) table[static_cast<uint8_t>(opcode)] = info;
  };
  using enum Opcode;
  rows({}, {mark, empty_tuple, stop, pop, pop_mark, dup, none, append, build, appends, setitem,
            setitems, newtrue, newfalse, additems, memoize});
  rows({.number_bytes = 1}, {proto, binint1, binget, binput});
  rows({.number_bytes = 2}, {binint2});
  rows({.number_bytes = 4}, {long_binget, long_binput});
  rows({.number_bytes = 8}, {frame});
  rows({.lines = 1}, {text_get, text_put});
  rows({.makes_value = true},
       {binpersid, reduce, empty_list, dict, list, obj, tuple, empty_dict, newobj, tuple1, tuple2,
        tuple3, empty_set, frozenset, newobj_ex, stack_global});
  rows({.makes_value = true, .number_bytes = 4}, {binint});
  rows({.makes_value = true, .number_bytes = 8}, {binfloat});
  rows({.makes_value = true, .number_bytes = 1, .counted = true},
       {short_binbytes, short_binstring, long1, short_binunicode});
  rows({.makes_value = true, .number_bytes = 4, .counted = true},
       {binbytes, binstring, binunicode, long4});
  rows({.makes_value = true, .number_bytes = 8, .counted = true},
       {binunicode8, binbytes8, bytearray8});
  rows({.makes_value = true, .lines = 1},
       {text_float, text_int, text_long, text_string, text_unicode});
  rows({.makes_value = true, .lines = 2}, {global, inst});
  return table;
}

constexpr std::array<OpcodeInfo, 256> kOpcodeInfo = make_opcode_table();

}  // namespace

Instruction& PickleScanner::scan(bool keep_bytes) {
  const uint8_t code = take_byte();
  const OpcodeInfo& info = kOpcodeInfo[code];
  if (!info.known) {
    fail_damaged(file_.path(),
                 fmt::format("its pickle has the opcode {:#04x}, which cannot be read", code));
  }
  instruction_.opcode = static_cast<Opcode>(code);
  instruction_.number = 0;
  for (int i = 0; i < info.number_bytes; ++i) {
    instruction_.number |= uint64_t{take_byte()} << (8 * i);
  }
  constexpr uint64_t kLongestKeptBytes = 1024;
  instruction_.is_left = leaves_data_ && info.counted && instruction_.opcode != Opcode::long4 &&
                         instruction_.number > kLongestKeptBytes;
  if (instruction_.is_left) {
    instruction_.bytes.clear();
    start_bytes_ +=
        static_cast<int64_t>(std::min<uint64_t>(instruction_.number, file_.size_bytes()));
  }
  if (info.counted) take_bytes(instruction_.number, keep_bytes && !instruction_.is_left);
  if (info.lines > 0) {
    instruction_.bytes.clear();
    for (int i = 0; i < info.lines; ++i) take_line(keep_bytes);
    if (keep_bytes) instruction_.bytes.pop_back();
  }
  return instruction_;
}

PickleSize PickleScanner::measure() {
  constexpr int64_t kMaxInstructions = 3 * kMaxPickleValues;
  int64_t values = 0;
  int64_t storages = 0;
  for (int64_t instructions = 1; instructions <= kMaxInstructions; ++instructions) {
    const Opcode opcode = scan(false).opcode;
    if (opcode == Opcode::stop) return {instructions, offset_bytes() - start_bytes_};
    if (opcode == Opcode::binpersid && ++storages > kMaxTensors) {
      fail_past_limit(file_.path(), kMaxTensors, "tensors");
    }
    if (kOpcodeInfo[static_cast<uint8_t>(opcode)].makes_value && ++values > kMaxPickleValues) {
      fail_past_limit(file_.path(), kMaxPickleValues, "values in a pickle");
    }
  }
  fail_past_limit(file_.path(), kMaxInstructions, "instructions in a pickle");
}

void PickleScanner::take_bytes(uint64_t count, bool keep) {
  if (count <= buffer_.size() - used_) {
    if (keep) instruction_.bytes.assign(buffer_, used_, count);
    used_ += count;
    return;
  }
  require(count);
  if (keep) instruction_.bytes = file_.read_string(offset_bytes(), static_cast<int64_t>(count));
  buffer_offset_bytes_ = offset_bytes() + static_cast<int64_t>(count);
  buffer_.clear();
  used_ = 0;
}

void PickleScanner::take_line(bool keep) {
  for (char byte = 0; byte != '\n';) {
    byte = static_cast<char>(take_byte());
    if (keep) instruction_.bytes += byte;
  }
}

void PickleScanner::refill() {
  constexpr int64_t kBufferBytes = 64 << 10;
  require(1);
  buffer_offset_bytes_ = offset_bytes();
  buffer_ = file_.read_string(buffer_offset_bytes_,
                              std::min(kBufferBytes, file_.size_bytes() - buffer_offset_bytes_));
  used_ = 0;
}

void PickleScanner::require(uint64_t count_bytes) const {
  if (count_bytes > static_cast<uint64_t>(file_.size_bytes() - offset_bytes())) {
    fail_cut_off(file_.path(), "its pickle ends too soon");
  }
  if (offset_bytes() - start_bytes_ + static_cast<int64_t>(count_bytes) > kMaxHeaderBytes) {
    fail_past_limit(file_.path(), kMaxHeaderBytes, "bytes of header");
  }
}

}  // namespace regraft
