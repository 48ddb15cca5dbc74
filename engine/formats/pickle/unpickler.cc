#include "engine/formats/pickle/unpickler.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/pickle/builtins.h"
#include "engine/formats/pickle/literals.h"
#include "engine/formats/pickle/scanner.h"

namespace regraft {
namespace {

constexpr ValueId kNoValue = -1;

// Pickle's stack machine, with a node in the place of every object.
class Unpickler {
 public:
  Unpickler(const InputFile& file, int64_t start_bytes) : file_(file), scanner_(file, start_bytes) {
    PickleScanner rehearsal(file, start_bytes);
    max_memo_index_ = std::max<int64_t>(rehearsal.check_limits(), 0xffff);
    copy_budget_ = 2 * (rehearsal.offset_bytes() - start_bytes);
  }

  Pickle run() && {
    for (Instruction* next = &scanner_.next(); next->opcode != Opcode::stop;
         next = &scanner_.next()) {
      if (!arrange(*next) && !collect(next->opcode) && !construct(*next)) push_literal(*next);
    }
    pickle_.root = pop_one();
    pickle_.end_bytes = scanner_.offset_bytes();
    return std::move(pickle_);
  }

 private:
  using Sequence = value::Sequence;
  using Object = value::Object;

  // Instructions on the stack and the memo. Like the next two, false for another's instruction.
  bool arrange(const Instruction& instruction) {
    using enum Opcode;
    switch (instruction.opcode) {
      case proto:
        if (instruction.number > 5)
          fail(fmt::format("has the unknown protocol {}", instruction.number));
        return true;
      case frame:
        return true;
      case mark:
        if (marks_.size() == kMaxPickleNesting) {
          fail_past_limit(file_.path(), kMaxPickleNesting, "levels of nesting in a pickle");
        }
        marks_.push_back(stack_.size());
        return true;
      case pop:
        // With nothing above the mark, it is the mark that goes.
        if (!marks_.empty() && marks_.back() == stack_.size()) {
          marks_.pop_back();
        } else {
          pop_one();
        }
        return true;
      case pop_mark:
        pop_marked();
        return true;
      case dup:
        stack_.push_back(top());
        return true;
      case memoize:
        remember(memo_.size());
        return true;
      case binput:
      case long_binput:
      case text_put:
        remember(memo_index(instruction));
        return true;
      case binget:
      case long_binget:
      case text_get:
        recall(memo_index(instruction));
        return true;
      default:
        return false;
    }
  }

  // Instructions that make or fill a container.
  bool collect(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case tuple1:
      case tuple2:
      case tuple3:
        push(Sequence{pop_last(static_cast<size_t>(opcode) - static_cast<size_t>(tuple1) + 1),
                      Sequence::Kind::tuple});
        return true;
      case tuple:
        push(Sequence{pop_marked(), Sequence::Kind::tuple});
        return true;
      case list:
        push(Sequence{pop_marked(), Sequence::Kind::list});
        return true;
      case frozenset:
        push(Sequence{pop_marked(), Sequence::Kind::frozenset});
        return true;
      case dict: {
        const std::vector<ValueId> flat = pop_marked();
        push(value::Dict{});
        set_items(flat);
        return true;
      }
      case append:
      case appends:
        append_items(opcode == append ? pop_last(1) : pop_marked(), Sequence::Kind::list);
        return true;
      case additems:
        append_items(pop_marked(), Sequence::Kind::set);
        return true;
      case setitem:
      case setitems:
        set_items(opcode == setitem ? pop_last(2) : pop_marked());
        return true;
      default:
        return false;
    }
  }

  // Instructions that would import or call something.
  bool construct(Instruction& instruction) {
    using enum Opcode;
    switch (instruction.opcode) {
      case reduce:
      case newobj: {
        const std::vector<ValueId> parts = pop_last(2);
        const auto kind =
            instruction.opcode == reduce ? Object::Kind::reduce : Object::Kind::newobj;
        push_call({.kind = kind, .callable = parts[0], .arguments = parts[1]});
        return true;
      }
      case newobj_ex: {
        const std::vector<ValueId> parts = pop_last(3);
        push_call({Object::Kind::newobj_ex, parts[0], parts[1], parts[2]});
        return true;
      }
      case inst:
      case obj:
        push_old_style_instance(instruction);
        return true;
      case stack_global: {
        const std::vector<ValueId> parts = pop_last(2);
        const auto module = pickle_.tree.text(parts[0]);
        const auto name = pickle_.tree.text(parts[1]);
        if (!module || !name) fail("names a class by something other than strings");
        push_global({std::string(*module), std::string(*name)});
        return true;
      }
      case build: {
        const ValueId state = pop_one();
        auto* object = std::get_if<Object>(&pickle_.tree[top()]);
        if (!object || object->state) fail("sets the state of what is no new object");
        object->state = state;
        return true;
      }
      case binpersid: {
        const ValueId id = pop_one();
        push(value::None{});
        pickle_.persistent.push_back({.node = top(), .id = id});
        return true;
      }
      default:
        return false;
    }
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
      stack_.push_back(found->second);
      return;
    }
    std::optional<Value> literal = literal_value(instruction);
    if (!literal) fail("has a malformed number or string");
    if (auto* global_name = std::get_if<value::Global>(&*literal)) {
      push_global(std::move(*global_name));
    } else {
      push(std::move(*literal));
    }
    if (is_constant) constants_[key] = top();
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
    push(builtin ? std::move(*builtin) : Value(std::move(call)));
  }

  void push_old_style_instance(Instruction& instruction) {
    std::vector<ValueId> arguments = pop_marked();
    if (instruction.opcode == Opcode::inst) {
      push_literal(instruction);
      arguments.insert(arguments.begin(), pop_one());
    }
    if (arguments.empty()) fail("makes an object of no class");
    const ValueId type = arguments.front();
    arguments.erase(arguments.begin());
    const auto kind = arguments.empty() ? Object::Kind::newobj : Object::Kind::reduce;
    push_call({.kind = kind, .callable = type, .arguments = pickle_.tree.add_tuple(arguments)});
  }

  void append_items(const std::vector<ValueId>& items, Sequence::Kind kind) {
    Value& target = pickle_.tree[top()];
    std::vector<ValueId>* all = nullptr;
    if (auto* sequence = std::get_if<Sequence>(&target); sequence && sequence->kind == kind) {
      all = &sequence->items;
    } else if (auto* object = std::get_if<Object>(&target);
               object && kind == Sequence::Kind::list) {
      all = &object->appended;
    }
    if (!all) fail("adds items to what is no list or set");
    all->insert(all->end(), items.begin(), items.end());
  }

  void set_items(const std::vector<ValueId>& flat) {
    if (auto* object = std::get_if<Object>(&pickle_.tree[top()])) object->is_map = true;
    Items* items = pickle_.tree.items(top());
    if (!items || flat.size() % 2 != 0) fail("sets items of what is no map");
    for (size_t i = 0; i < flat.size(); i += 2) items->emplace_back(flat[i], flat[i + 1]);
  }

  size_t memo_index(const Instruction& instruction) const {
    uint64_t index = instruction.number;
    if (instruction.opcode == Opcode::text_get || instruction.opcode == Opcode::text_put) {
      const std::string_view text = instruction.bytes;
      if (std::from_chars(text.begin(), text.end(), index).ec != std::errc()) index = UINT64_MAX;
    }
    if (index > max_memo_index_) fail("has an impossible memo index");
    return index;
  }

  void remember(size_t index) {
    if (index >= memo_.size()) memo_.resize(index + 1, kNoValue);
    memo_[index] = top();
  }

  void recall(size_t index) {
    if (index >= memo_.size() || memo_[index] == kNoValue)
      fail("recalls a value that it never had");
    stack_.push_back(memo_[index]);
  }

  void push(Value value) { stack_.push_back(pickle_.tree.add(std::move(value))); }

  void require_stack(size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) {
      fail("takes more values than it has");
    }
  }

  ValueId top() const {
    require_stack(1);
    return stack_.back();
  }

  ValueId pop_one() {
    const ValueId id = top();
    stack_.pop_back();
    return id;
  }

  std::vector<ValueId> pop_last(size_t count) {
    require_stack(count);
    std::vector<ValueId> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<ValueId> pop_marked() {
    if (marks_.empty()) fail("closes a group that it never opened");
    std::vector<ValueId> items = pop_last(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  [[noreturn]] void fail(std::string_view what) const {
    fail_damaged(file_.path(), fmt::format("its pickle {}", what));
  }

  const InputFile& file_;
  PickleScanner scanner_;
  Pickle pickle_;
  std::vector<ValueId> stack_;
  std::vector<size_t> marks_;
  std::vector<ValueId> memo_;
  std::unordered_map<uint64_t, ValueId> constants_;
  uint64_t max_memo_index_ = 0;
  int64_t copy_budget_ = 0;
};

}  // namespace

Pickle unpickle(const InputFile& file, int64_t start_bytes) {
  return Unpickler(file, start_bytes).run();
}

Tree reachable_part(Tree tree, ValueId root, const Path& path) {
  Tree part;
  std::vector<ValueId> moved_to(tree.size(), kNoValue);
  const auto move = [&](ValueId& id) {
    if (moved_to[id] == kNoValue) moved_to[id] = part.add(std::move(tree[id]));
    id = moved_to[id];
  };
  move(root);
  // Breadth first, with the new tree as the queue.
  int depth = 0;
  for (size_t next = 0; next < part.size();) {
    if (++depth > kMaxPickleNesting) {
      fail_past_limit(path, kMaxPickleNesting, "levels of nesting in a pickle");
    }
    for (const size_t level_end = part.size(); next < level_end; ++next) {
      for_each_child(part[static_cast<ValueId>(next)], move);
    }
  }
  return part;
}

}  // namespace regraft
