#include "engine/formats/pickle/pickler.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/unicode.h"
#include "engine/formats/bytes.h"

namespace regraft {

std::string Pickler::dump(const Tree& tree, ValueId root, SpellTensor spell_tensor) {
  // A tuple in a cycle is started again from inside itself, which ends once a list or an object on
  // the way is in the memo. A cycle with neither would never end.
  constexpr int64_t kMaxRepeatedSteps = 1'000'000;
  int64_t repeated_steps = 0;
  std::unordered_set<ValueId> started;

  Pickler pickler(tree, std::move(spell_tensor));
  pickler.out_ = {static_cast<char>(Opcode::proto), 2};
  std::vector<Step> stack{{Step::Kind::node, root}};
  while (!stack.empty()) {
    const Step step = std::move(stack.back());
    stack.pop_back();
    pickler.perform(step);
    const bool has_parts = step.kind == Step::Kind::node && pickler.spelled_.size() > 2;
    if (has_parts && !started.insert(step.id).second)
      repeated_steps += std::ssize(pickler.spelled_);
    if (repeated_steps > kMaxRepeatedSteps) {
      throw BadInput("an entry contains itself in a way that cannot be pickled",
                     "leave it out with output.drop");
    }
    std::move(pickler.spelled_.rbegin(), pickler.spelled_.rend(), std::back_inserter(stack));
    pickler.spelled_.clear();
  }
  pickler.out_ += static_cast<char>(Opcode::stop);
  return std::move(pickler.out_);
}

void Pickler::perform(const Step& step) {
  if (step.kind == Step::Kind::bytes) {
    out_ += step.bytes;
  } else if (step.kind == Step::Kind::global) {
    if (const auto found = global_memo_.find(step.bytes); found != global_memo_.end()) {
      write_memo(Opcode::binget, Opcode::long_binget, found->second);
    } else {
      out_ += step.bytes;
      global_memo_[step.bytes] = remember();
    }
  } else if (const auto found = node_memo_.find(step.id); found != node_memo_.end()) {
    // Built twice, through a cycle: the inner one is the one that others refer to.
    if (step.kind == Step::Kind::built) out_ += static_cast<char>(Opcode::pop);
    write_memo(Opcode::binget, Opcode::long_binget, found->second);
  } else if (step.kind == Step::Kind::built) {
    node_memo_[step.id] = remember();
    spell_contents(tree_[step.id]);
  } else if (!spell_constant(tree_[step.id])) {
    spell_start(tree_[step.id]);
    spelled_.push_back({Step::Kind::built, step.id});
  }
}

// False for a value that is worth a place in the memo.
bool Pickler::spell_constant(const Value& value) {
  if (std::holds_alternative<value::None>(value)) {
    opcode(Opcode::none);
  } else if (const auto* flag = std::get_if<bool>(&value)) {
    boolean(*flag);
  } else if (const auto* number = std::get_if<int64_t>(&value)) {
    integer(*number);
  } else if (const auto* real = std::get_if<double>(&value)) {
    opcode(Opcode::binfloat);
    append_little_endian(pending_bytes(), __builtin_bswap64(std::bit_cast<uint64_t>(*real)), 8);
  } else {
    return false;
  }
  return true;
}

void Pickler::spell_start(const Value& value) {
  if (const auto* string = std::get_if<std::string>(&value)) {
    text(*string);
  } else if (const auto* name = std::get_if<value::Global>(&value)) {
    global(name->module, name->name);
  } else if (const auto* big = std::get_if<value::BigInt>(&value)) {
    const bool is_short = big->bytes.size() < 256;
    spell_counted(is_short ? Opcode::long1 : Opcode::long4, is_short ? 1 : 4, big->bytes);
  } else if (const auto* bytes = std::get_if<value::Bytes>(&value)) {
    spell_bytes(*bytes);
  } else if (const auto* sequence = std::get_if<value::Sequence>(&value)) {
    spell_sequence(*sequence);
  } else if (const auto* tensor = std::get_if<value::Tensor>(&value)) {
    spell_tensor_(*this, *tensor);
  } else if (const auto* object = std::get_if<value::Object>(&value)) {
    node(object->callable);
    node(object->arguments);
    if (object->keywords) {
      node(*object->keywords);
      opcode(Opcode::newobj_ex);
    } else {
      opcode(object->kind == value::Object::Kind::reduce ? Opcode::reduce : Opcode::newobj);
    }
  } else {
    opcode(Opcode::empty_dict);
  }
}

void Pickler::spell_contents(const Value& value) {
  const auto* sequence = std::get_if<value::Sequence>(&value);
  const auto* dict = std::get_if<value::Dict>(&value);
  const auto* object = std::get_if<value::Object>(&value);
  if (sequence && sequence->kind == value::Sequence::Kind::list) {
    spell_group(sequence->items, Opcode::appends);
  }
  if (object) spell_group(object->appended, Opcode::appends);
  if (dict || object) {
    std::vector<ValueId> flat;
    for (const auto& [key, item] : dict ? dict->items : object->items) {
      flat.insert(flat.end(), {key, item});
    }
    spell_group(flat, Opcode::setitems);
  }
  if (object && object->state) {
    node(*object->state);
    opcode(Opcode::build);
  }
  if (object && object->setter_call) {
    node(*object->setter_call);
    opcode(Opcode::pop);
  }
}

void Pickler::spell_bytes(const value::Bytes& bytes) {
  using Kind = value::Bytes::Kind;
  if (bytes.kind == Kind::python2_string) {
    const bool is_short = bytes.bytes.size() < 256;
    spell_counted(is_short ? Opcode::short_binstring : Opcode::binstring, is_short ? 1 : 4,
                  bytes.bytes);
    return;
  }
  std::string latin1;
  for (const char byte : bytes.bytes) append_utf8(latin1, static_cast<uint8_t>(byte));
  if (bytes.kind == Kind::bytearray) global("builtins", "bytearray");
  global("_codecs", "encode");
  text(latin1);
  text("latin1");
  opcode(Opcode::tuple2);
  opcode(Opcode::reduce);
  if (bytes.kind == Kind::bytearray) {
    opcode(Opcode::tuple1);
    opcode(Opcode::reduce);
  }
}

void Pickler::spell_sequence(const value::Sequence& sequence) {
  using Kind = value::Sequence::Kind;
  if (sequence.kind == Kind::list) {
    opcode(Opcode::empty_list);
  } else if (sequence.kind == Kind::tuple) {
    if (sequence.items.empty()) opcode(Opcode::empty_tuple);
    spell_group(sequence.items, Opcode::tuple);
  } else {
    global("builtins", sequence.kind == Kind::set ? "set" : "frozenset");
    opcode(Opcode::empty_list);
    spell_group(sequence.items, Opcode::appends);
    opcode(Opcode::tuple1);
    opcode(Opcode::reduce);
  }
}

void Pickler::spell_group(const std::vector<ValueId>& items, Opcode closing) {
  if (items.empty()) return;
  opcode(Opcode::mark);
  for (const ValueId item : items) node(item);
  opcode(closing);
}

void Pickler::spell_counted(Opcode code, int count_bytes, std::string_view bytes) {
  opcode(code);
  append_little_endian(pending_bytes(), bytes.size(), count_bytes);
  pending_bytes() += bytes;
}

void Pickler::integer(int64_t number) {
  int size_bytes = 8;
  if (number >= 0 && number <= 0xffff) {
    size_bytes = number <= 0xff ? 1 : 2;
    opcode(size_bytes == 1 ? Opcode::binint1 : Opcode::binint2);
  } else if (number == static_cast<int32_t>(number)) {
    size_bytes = 4;
    opcode(Opcode::binint);
  } else {
    opcode(Opcode::long1);
    pending_bytes() += static_cast<char>(size_bytes);
  }
  append_little_endian(pending_bytes(), number, size_bytes);
}

void Pickler::text(std::string_view text) { spell_counted(Opcode::binunicode, 4, text); }

void Pickler::global(std::string_view module, std::string_view name) {
  // A line break would end GLOBAL early, and let the rest of the name be read as instructions.
  if (std::ranges::count(module, '\n') + std::ranges::count(name, '\n') > 0) {
    text(module);
    text(name);
    opcode(Opcode::stack_global);
    return;
  }
  // Protocol 2 has no dotted names, so Outer.Inner becomes getattr(Outer, 'Inner').
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) {
    spelled_.push_back(
        {.kind = Step::Kind::global, .bytes = fmt::format("c{}\n{}\n", module, name)});
    return;
  }
  global("builtins", "getattr");
  global(module, name.substr(0, dot));
  text(name.substr(dot + 1));
  opcode(Opcode::tuple2);
  opcode(Opcode::reduce);
}

void Pickler::write_memo(Opcode short_opcode, Opcode long_opcode, uint32_t index) {
  out_ += static_cast<char>(index < 256 ? short_opcode : long_opcode);
  append_little_endian(out_, index, index < 256 ? 1 : 4);
}

uint32_t Pickler::remember() {
  write_memo(Opcode::binput, Opcode::long_binput, memo_size_);
  return memo_size_++;
}

std::string& Pickler::pending_bytes() {
  if (spelled_.empty() || spelled_.back().kind != Step::Kind::bytes) {
    spelled_.push_back({Step::Kind::bytes});
  }
  return spelled_.back().bytes;
}

}  // namespace regraft
