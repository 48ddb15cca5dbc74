#include "engine/formats/pickle/unpickler.h"

#include <unordered_map>

#include "engine/checkpoint/tree.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/pickle/scanner.h"
#include "engine/formats/pickle/stack.h"
#include "engine/formats/pickle/values.h"

namespace regraft {
namespace {

// Runs pickle's stack machine, but builds tree nodes instead of Python objects.
class Unpickler {
 public:
  Unpickler(const InputFile& file, int64_t start_bytes, const PickleSize& size, bool leaves_data)
      : file_(file),
        scanner_(file, start_bytes, leaves_data),
        stack_(file.path(), size.instructions),
        copy_budget_(2 * size.size_bytes) {}

  Pickle run() && {
    for (Instruction* next = &scanner_.next(); next->opcode != Opcode::stop;
         next = &scanner_.next()) {
      if (next->opcode == Opcode::pop) keep_setter_call();
      if (stack_.try_execute(*next)) continue;
      execute(*next);
      stack_.update_nesting();
    }
    pickle_.root = stack_.pop();
    pickle_.end_bytes = scanner_.offset_bytes();
    return std::move(pickle_);
  }

 private:
  using Sequence = value::Sequence;
  using Object = value::Object;

  // Runs an instruction that makes or changes a value.
  void execute(Instruction& instruction) {
    using enum Opcode;
    const Opcode opcode = instruction.opcode;
    switch (opcode) {
      case tuple1:
      case tuple2:
      case tuple3: {
        const size_t count = static_cast<size_t>(opcode) - static_cast<size_t>(tuple1) + 1;
        return push(Sequence{stack_.pop_last(count), Sequence::Kind::tuple});
      }
      case tuple:
        return push(Sequence{stack_.pop_to_mark(), Sequence::Kind::tuple});
      case list:
        return push(Sequence{stack_.pop_to_mark(), Sequence::Kind::list});
      case frozenset:
        return push(Sequence{stack_.pop_to_mark(), Sequence::Kind::frozenset});
      case dict: {
        const std::vector<ValueId> flat = stack_.pop_to_mark();
        push(value::Dict{});
        return set_items(flat);
      }
      case append:
        return append_items(stack_.pop_last(1), Sequence::Kind::list);
      case appends:
        return append_items(stack_.pop_to_mark(), Sequence::Kind::list);
      case additems:
        return append_items(stack_.pop_to_mark(), Sequence::Kind::set);
      case setitem:
        return set_items(stack_.pop_last(2));
      case setitems:
        return set_items(stack_.pop_to_mark());
      // Python would import or call something for the rest. Here they are only recorded.
      case reduce:
      case newobj: {
        const std::vector<ValueId> parts = stack_.pop_last(2);
        const auto kind = opcode == reduce ? Object::Kind::reduce : Object::Kind::newobj;
        return push_call({.kind = kind, .callable = parts[0], .arguments = parts[1]});
      }
      case newobj_ex: {
        const std::vector<ValueId> parts = stack_.pop_last(3);
        return push_call({Object::Kind::newobj_ex, parts[0], parts[1], parts[2]});
      }
      case inst:
      case obj:
        return push_old_style_instance(instruction);
      case stack_global: {
        const std::vector<ValueId> parts = stack_.pop_last(2);
        const auto module = pickle_.tree.text(parts[0]);
        const auto name = pickle_.tree.text(parts[1]);
        if (!module || !name) fail("names a class by something other than strings");
        return push_global({std::string(*module), std::string(*name)});
      }
      case build: {
        const ValueId state = stack_.pop();
        auto* object = value_if<Object>(&pickle_.tree[stack_.top()]);
        if (!object || object->state) fail("sets the state of what is no new object");
        object->state = state;
        return;
      }
      case binpersid: {
        const ValueId id = stack_.pop();
        push(value::None{});
        return pickle_.persistent.push_back({.node = stack_.top(), .id = id});
      }
      default:
        return push_literal(instruction);
    }
  }

  // An object with a state setter is followed by `setter(object, state)`, whose result is popped.
  void keep_setter_call() {
    if (stack_.depth() < 2) return;
    const ValueId popped = stack_.pop();
    const auto* call = pickle_.tree.get<Object>(popped);
    const auto* arguments = call ? pickle_.tree.elements(call->arguments) : nullptr;
    auto* object = value_if<Object>(&pickle_.tree[stack_.top()]);
    if (object && arguments && arguments->size() == 2 && arguments->front() == stack_.top()) {
      object->setter_call = popped;
    }
    stack_.push(popped);
  }

  // Constants are shared, which halves the nodes of a state dict.
  void push_literal(Instruction& instruction) {
    using enum Opcode;
    const Opcode opcode = instruction.opcode;
    const bool is_constant = opcode == binint1 || opcode == binint2 || opcode == none ||
                             opcode == newtrue || opcode == newfalse || opcode == empty_tuple;
    const uint64_t key = instruction.number << 8 | static_cast<uint8_t>(opcode);
    if (const auto found = is_constant ? constants_.find(key) : constants_.end();
        found != constants_.end()) {
      stack_.push(found->second);
      return;
    }
    std::optional<Value> literal = literal_value(instruction);
    if (!literal) fail("has a malformed number or string");
    if (auto* global_name = value_if<value::Global>(&*literal)) {
      push_global(std::move(*global_name));
    } else {
      push(std::move(*literal));
    }
    if (is_constant) constants_[key] = stack_.top();
    const auto size_bytes = static_cast<int64_t>(instruction.number);
    if (instruction.is_left)
      pickle_.left[stack_.top()] = {scanner_.offset_bytes() - size_bytes, size_bytes};
  }

  void push_global(value::Global global) {
    constexpr size_t kMaxGlobalBytes = 1000;
    if (global.module.size() + global.name.size() > kMaxGlobalBytes) {
      fail_past_limit(file_.path(), kMaxGlobalBytes, "bytes in the name of a class");
    }
    push(std::move(global));
  }

  void push_call(Object call) {
    std::optional<Value> builtin;
    if (call.kind == Object::Kind::reduce)
      builtin = builtin_value(pickle_.tree, call, copy_budget_);
    const bool is_bytes = builtin && std::holds_alternative<value::Bytes>(*builtin);
    const auto* arguments = is_bytes ? pickle_.tree.elements(call.arguments) : nullptr;
    push(builtin ? std::move(*builtin) : Value(std::move(call)));
    if (arguments && !arguments->empty() && pickle_.left.contains(arguments->front()))
      (pickle_.left[stack_.top()] = pickle_.left.at(arguments->front())).is_latin1 = true;
  }

  void push_old_style_instance(Instruction& instruction) {
    std::vector<ValueId> arguments = stack_.pop_to_mark();
    if (instruction.opcode == Opcode::inst) {
      push_literal(instruction);
      arguments.insert(arguments.begin(), stack_.pop());
    }
    if (arguments.empty()) fail("makes an object of no class");
    const ValueId type = arguments.front();
    arguments.erase(arguments.begin());
    const auto kind = arguments.empty() ? Object::Kind::newobj : Object::Kind::reduce;
    push_call({.kind = kind, .callable = type, .arguments = pickle_.tree.add_tuple(arguments)});
  }

  void append_items(const std::vector<ValueId>& items, Sequence::Kind kind) {
    Value& target = pickle_.tree[stack_.top()];
    std::vector<ValueId>* all = nullptr;
    if (auto* sequence = std::get_if<Sequence>(&target); sequence && sequence->kind == kind) {
      all = &sequence->items;
    } else if (auto* object = value_if<Object>(&target); object && kind == Sequence::Kind::list) {
      all = &object->appended;
    }
    if (!all) fail("adds items to what is no list or set");
    all->insert(all->end(), items.begin(), items.end());
  }

  void set_items(const std::vector<ValueId>& flat) {
    if (auto* object = value_if<Object>(&pickle_.tree[stack_.top()])) object->is_map = true;
    Items* items = pickle_.tree.items(stack_.top());
    if (!items || flat.size() % 2 != 0) fail("sets items of what is no map");
    for (size_t i = 0; i < flat.size(); i += 2) items->emplace_back(flat[i], flat[i + 1]);
  }

  void push(Value value) { stack_.push(pickle_.tree.add(std::move(value))); }

  [[noreturn]] void fail(std::string_view what) const { stack_.fail(what); }

  const InputFile& file_;
  PickleScanner scanner_;
  Pickle pickle_;
  PickleStack stack_;
  std::unordered_map<uint64_t, ValueId> constants_;
  int64_t copy_budget_;
};

}  // namespace

Pickle unpickle(const InputFile& file, int64_t start_bytes, bool leaves_data) {
  const PickleSize size = PickleScanner(file, start_bytes, leaves_data).measure();
  return Unpickler(file, start_bytes, size, leaves_data).run();
}

Tree reachable_part(Tree tree, ValueId root, const Location& path) {
  prune_tree(tree, {&root}, [&](int depth) {
    if (depth > kMaxPickleNesting) {
      fail_past_limit(path, kMaxPickleNesting, "levels of nesting in a pickle");
    }
  });
  return tree;
}

}  // namespace regraft
