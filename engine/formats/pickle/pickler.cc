#include "engine/formats/pickle/pickler.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/unicode.h"
#include "engine/formats/bytes.h"

namespace regraft {

std::string Pickler::dump(const Tree& tree, ValueId root, TensorWriter write_tensor) {
  // A tuple in a cycle is written again from inside itself. That stops at a list or an object that
  // is already in the memo, so a cycle with neither needs this limit.
  constexpr int64_t kMaxRepeatedTasks = 1'000'000;
  int64_t repeated_tasks = 0;
  std::unordered_set<ValueId> started;

  Pickler pickler(tree, std::move(write_tensor));
  pickler.out_ = {static_cast<char>(Opcode::proto), 2};
  std::vector<Task> stack{{Task::Kind::node, root}};
  while (!stack.empty()) {
    const Task task = std::move(stack.back());
    stack.pop_back();
    pickler.run_task(task);
    const bool has_parts = task.kind == Task::Kind::node && pickler.new_tasks_.size() > 2;
    if (has_parts && !started.insert(task.id).second)
      repeated_tasks += std::ssize(pickler.new_tasks_);
    if (repeated_tasks > kMaxRepeatedTasks) {
      throw BadInput("an entry contains itself in a way that cannot be pickled",
                     "leave it out with output.drop");
    }
    std::move(pickler.new_tasks_.rbegin(), pickler.new_tasks_.rend(), std::back_inserter(stack));
    pickler.new_tasks_.clear();
  }
  pickler.out_ += static_cast<char>(Opcode::stop);
  return std::move(pickler.out_);
}

void Pickler::run_task(const Task& task) {
  if (task.kind == Task::Kind::bytes) {
    out_ += task.bytes;
  } else if (task.kind == Task::Kind::global) {
    if (const auto found = global_memo_.find(task.bytes); found != global_memo_.end()) {
      write_memo(Opcode::binget, Opcode::long_binget, found->second);
    } else {
      out_ += task.bytes;
      global_memo_[task.bytes] = memo_put();
    }
  } else if (const auto found = node_memo_.find(task.id); found != node_memo_.end()) {
    // A cycle built this node twice. Keep the inner copy, since other values refer to that one.
    if (task.kind == Task::Kind::built) out_ += static_cast<char>(Opcode::pop);
    write_memo(Opcode::binget, Opcode::long_binget, found->second);
  } else if (task.kind == Task::Kind::built) {
    node_memo_[task.id] = memo_put();
    write_contents(tree_[task.id]);
  } else if (!write_constant(tree_[task.id])) {
    write_constructor(tree_[task.id]);
    new_tasks_.push_back({Task::Kind::built, task.id});
  }
}

// Writes None, a bool or a number. Returns false for other values, which go into the memo.
bool Pickler::write_constant(const Value& value) {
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

void Pickler::write_constructor(const Value& value) {
  if (const auto* string = std::get_if<std::string>(&value)) {
    text(*string);
  } else if (const auto* name = value_if<value::Global>(&value)) {
    global(name->module, name->name);
  } else if (const auto* big = std::get_if<value::BigInt>(&value)) {
    const bool is_short = big->bytes.size() < 256;
    write_with_length(is_short ? Opcode::long1 : Opcode::long4, is_short ? 1 : 4, big->bytes);
  } else if (const auto* bytes = std::get_if<value::Bytes>(&value)) {
    write_bytes(*bytes);
  } else if (const auto* sequence = std::get_if<value::Sequence>(&value)) {
    write_sequence(*sequence);
  } else if (const auto* tensor = std::get_if<value::Tensor>(&value)) {
    write_tensor_(*this, *tensor);
  } else if (const auto* object = value_if<value::Object>(&value)) {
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

void Pickler::write_contents(const Value& value) {
  const auto* sequence = std::get_if<value::Sequence>(&value);
  const auto* dict = std::get_if<value::Dict>(&value);
  const auto* object = value_if<value::Object>(&value);
  if (sequence && sequence->kind == value::Sequence::Kind::list) {
    write_marked_items(sequence->items, Opcode::appends);
  }
  if (object) write_marked_items(object->appended, Opcode::appends);
  if (dict || object) {
    std::vector<ValueId> flat;
    for (const auto& [key, item] : dict ? dict->items : object->items) {
      flat.insert(flat.end(), {key, item});
    }
    write_marked_items(flat, Opcode::setitems);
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

void Pickler::write_bytes(const value::Bytes& bytes) {
  using Kind = value::Bytes::Kind;
  if (bytes.kind == Kind::python2_string) {
    const bool is_short = bytes.bytes.size() < 256;
    write_with_length(is_short ? Opcode::short_binstring : Opcode::binstring, is_short ? 1 : 4,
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

void Pickler::write_sequence(const value::Sequence& sequence) {
  using Kind = value::Sequence::Kind;
  if (sequence.kind == Kind::list) {
    opcode(Opcode::empty_list);
  } else if (sequence.kind == Kind::tuple) {
    if (sequence.items.empty()) opcode(Opcode::empty_tuple);
    write_marked_items(sequence.items, Opcode::tuple);
  } else {
    global("builtins", sequence.kind == Kind::set ? "set" : "frozenset");
    opcode(Opcode::empty_list);
    write_marked_items(sequence.items, Opcode::appends);
    opcode(Opcode::tuple1);
    opcode(Opcode::reduce);
  }
}

void Pickler::write_marked_items(const std::vector<ValueId>& items, Opcode closing) {
  if (items.empty()) return;
  opcode(Opcode::mark);
  for (const ValueId item : items) node(item);
  opcode(closing);
}

void Pickler::write_with_length(Opcode code, int count_bytes, std::string_view bytes) {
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

void Pickler::text(std::string_view text) { write_with_length(Opcode::binunicode, 4, text); }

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
    new_tasks_.push_back(
        {.kind = Task::Kind::global, .bytes = fmt::format("c{}\n{}\n", module, name)});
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

uint32_t Pickler::memo_put() {
  write_memo(Opcode::binput, Opcode::long_binput, memo_size_);
  return memo_size_++;
}

std::string& Pickler::pending_bytes() {
  if (new_tasks_.empty() || new_tasks_.back().kind != Task::Kind::bytes) {
    new_tasks_.push_back({Task::Kind::bytes});
  }
  return new_tasks_.back().bytes;
}

}  // namespace regraft
