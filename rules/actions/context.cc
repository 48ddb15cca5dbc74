#include "rules/actions/context.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/plan/blocks.h"

namespace regraft {

ActionContext::ActionContext(RuleRun& rule, const ActionCall& call, const Span& span)
    : rule_(rule), call_(call), span_(span), items_(std::exchange(rule.items, {})) {
  rule_.items.reserve(items_.size());
}

void ActionContext::run() {
  ++workspace().arena.action_index;
  const Action& action = *call_.action;
  if (action.all) {
    action.all(*this);
    return check_tensor_limit(0);
  }
  if (action.result_count) check_result_counts();
  const size_t known_diagnostics = workspace().diagnostics.size();
  bool tried_any = false;
  for (const Item& item : items_) {
    const bool is_taken =
        item.tensor.value || (item.tensor.extra && action.selects == Action::Selects::names);
    if (item.tensor.failed) {
      pass_as_failed(item);
    } else if (!is_taken) {
      pass(item);
    } else {
      tried_any = true;
      with_item(item, [&](const Args& args) { action.each(*this, item, args); });
    }
  }
  check_tensor_limit(0);
  if (action.must_have_effect && tried_any && !had_effect_ &&
      workspace().diagnostics.size() == known_diagnostics) {
    workspace().diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::no_effect,
         .message = fmt::format("this {} changes none of the tensors that it selects", action.name),
         .span = span_,
         .help = "check its sizes and axes against the tensors' shapes"});
  }
}

bool ActionContext::try_item(const Item& item, const std::function<void(const Args&)>& body) {
  TensorScope scope(rule_.scope, rule_.selection, item);
  scope_ = &scope;
  Diagnostics errors;
  attempt(errors, [&] { body(Args(call_.arguments, scope)); });
  scope_ = nullptr;
  for (Diagnostic& error : errors) {
    if (error.code != Code::invalid_recipe) {
      const Expr value = item.tensor.value;
      const std::string shape = value ? " " + shape_text(value->shape) : "";
      if (!item.tensor.name.empty()) {
        error.message = fmt::format("{}{}: {}", item.tensor.name, shape, error.message);
      }
      report(item, std::move(error));
    } else if (recipe_errors_.insert(error.message).second) {
      if (!error.span.file) error.span = span_;
      workspace().diagnostics.push_back(std::move(error));
    }
  }
  return errors.empty();
}

void ActionContext::with_item(const Item& item, const std::function<void(const Args&)>& body) {
  const auto results = std::ssize(rule_.items);
  if (try_item(item, body)) {
    if (call_.action->keeps_original) finish(item);
    return;
  }
  rule_.items.erase(rule_.items.begin() + results, rule_.items.end());
  pass_as_failed(item);
}

// Also reserves the names that the results would have had, so they are not reported as missing.
void ActionContext::pass_as_failed(const Item& item) {
  Item failed = item;
  failed.tensor.failed = true;
  std::vector<std::string> reserved;
  TensorScope scope(rule_.scope, rule_.selection, item);
  scope_ = &scope;
  Diagnostics ignored;
  for (const Argument& argument : call_.arguments.all()) {
    if (argument.key->kind != Kind::name && argument.key->kind != Kind::names) continue;
    for (size_t i = 0; i < argument.templates.size(); ++i) {
      attempt(ignored, [&] {
        std::ranges::move(names(item, argument.key->name, i), std::back_inserter(reserved));
      });
    }
  }
  scope_ = nullptr;
  if (call_.action->keeps_original) {
    finish(item);
  } else if (reserved.empty()) {
    pass(failed);
  }
  for (std::string& result : reserved) {
    failed.tensor.name = std::move(result);
    pass(failed);
  }
}

void ActionContext::check_matches(const Item& item) {
  const std::string_view whole = item.found->name();
  const std::vector<Captures>& matches = item.found->matches();
  const auto is_empty = [](const Captures& match) { return match[0].empty(); };
  if (matches.size() > 1 && std::ranges::any_of(matches, is_empty)) {
    reject("the pattern matches several times, and one match is empty",
           "anchor it with ^ or $, or write + for *", item.found->pattern()->span());
  }
  if (std::exchange(last_checked_, item.found) == item.found) return;
  for (const Captures& match : matches) {
    const size_t end = match[0].data() + match[0].size() - whole.data();
    if (match[0].empty() || end == whole.size() || !is_digit(whole[end - 1]) ||
        !is_digit(whole[end])) {
      continue;
    }
    report(item,
           {.severity = Severity::warning,
            .code = Code::split_number,
            .message = fmt::format("the match {} ends inside a number of {}", match[0], whole),
            .span = item.found->pattern()->span(),
            .help = R"(end the pattern with \. or \b, or match the whole number with \d+)"});
    return;
  }
}

std::string ActionContext::name(const Item& item, std::string_view key, size_t which) {
  return std::move(names(item, key, which).front());
}

std::vector<std::string> ActionContext::names(const Item& item, std::string_view key,
                                              size_t which) {
  check_matches(item);
  const Argument& argument = *call_.arguments.find(key);
  const Template& text = argument.templates[which];
  const std::string_view whole = item.found->name();
  const std::vector<Captures>& matches = item.found->matches();
  std::vector<std::string> results;
  size_t copied = 0;
  for (size_t i = 0; i < matches.size(); ++i) {
    const size_t start = matches[i][0].data() - whole.data();
    scope_->choose_match(i);
    const std::vector<std::string> inserted = at(argument.span, [&] {
      return argument.key->kind == Kind::names ? text.texts(*scope_)
                                               : std::vector{text.text(*scope_)};
    });
    if (inserted.empty()) reject("a null or an empty list gives no name", "", argument.span);
    if (i == 0) results.resize(inserted.size());
    if (inserted.size() != results.size())
      reject("its matches give different numbers of names", "", argument.span);
    for (size_t j = 0; j < results.size(); ++j) {
      results[j].append(whole.substr(copied, start - copied)).append(inserted[j]);
      if (results[j].size() > kMaxNameBytes) {
        reject_recipe(fmt::format("a name would be longer than {} bytes", kMaxNameBytes));
      }
    }
    copied = start + matches[i][0].size();
  }
  scope_->choose_match(0);
  for (std::string& result : results) {
    result += whole.substr(copied);
    if (result.empty()) reject("the new name is empty", "", argument.span);
  }
  return results;
}

Expr ActionContext::target_of(const Item& item) const {
  const Target* target = workspace().target;
  if (!target) reject("this needs a target", "name one in the recipe, or give --target");
  const TargetTensor* wanted = target->find(item.tensor.name);
  if (!wanted || !wanted->value) {
    reject("the target has no tensor of this name", "rename it first, or add `where: in_target`");
  }
  return wanted->value;
}

// The error is fatal, since each later rule would work through as many tensors in vain.
void ActionContext::check_tensor_limit(int64_t count) const {
  const int64_t held =
      rule_.unselected_count + std::ssize(rule_.finished) + std::ssize(rule_.items);
  if (held + count <= kMaxTensors) return;
  throw FatalError(Code::invalid_recipe,
                   fmt::format("this would make more than {} tensors", kMaxTensors),
                   "select fewer tensors, or drop some in an earlier rule", span_);
}

// Counts the results before any is made, since a million of them take seconds and a gigabyte.
void ActionContext::check_result_counts() const {
  int64_t count = 0;
  for (const Item& item : items_) {
    if (!item.tensor.value || item.tensor.failed) continue;
    const TensorScope scope(rule_.scope, rule_.selection, item);
    Diagnostics reported_later;
    attempt(reported_later, [&] {
      count += call_.action->result_count(*this, item, Args(call_.arguments, scope));
    });
    check_tensor_limit(count);
  }
}

void ActionContext::emit(const Item& item, Expr value, std::string note) {
  if (value == item.tensor.value) {
    pass(item);
    return;
  }
  Item result = item;
  result.tensor.value = value;
  emit(std::move(result), std::move(note));
}

void ActionContext::emit(Item result, std::string note) {
  if (result.tensor.value && result.tensor.value->depth > kMaxDepth) {
    reject_recipe(fmt::format("a tensor would go through more than {} operations", kMaxDepth));
  }
  if (const Expr value = result.tensor.value;
      value && is_block_type(value->dtype) && !without_block_types(graph(), value)) {
    refuse_quantized(fmt::format("this takes its blocks of {} apart", dtype_name(value->dtype)),
                     kThroughPlainHelp);
  }
  check_tensor_limit(1);
  had_effect_ = true;
  workspace().record(result.tensor, span_, call_.action->name, std::move(note));
  pass(std::move(result));
}

void ActionContext::emit_as(Item result, std::string name, std::string note) {
  const Pattern* pattern = result.found->pattern();
  result.tensor.name = std::move(name);
  emit(std::move(result), std::move(note));
  const std::string& lasting = workspace().arena.changes.back().name;
  if (!pattern || pattern->occurs_in(lasting))
    rule_.items.back().found = &rule_.selection.add(lasting, pattern);
}

void ActionContext::report_dead(std::string_view kind) const {
  if (rule_.optional || items_.empty()) return;
  workspace().diagnostics.push_back({.code = Code::dead_rule,
                                     .message = fmt::format("this rule selects no {}", kind),
                                     .span = span_,
                                     .help = "if it need not always apply, add `optional: true`"});
}

void ActionContext::drop(const Item& item, std::string note) {
  workspace().record_drop(item.tensor, span_, call_.action->name, std::move(note));
}

void ActionContext::report(const Item& item, Diagnostic diagnostic) {
  if (!diagnostic.span.file) diagnostic.span = span_;
  if (!item.found->name().empty()) diagnostic.tensor = std::string(item.found->name());
  workspace().diagnostics.push_back(std::move(diagnostic));
}

int checked_axis(int64_t axis, size_t rank) {
  const std::optional<int> found = normalize_axis(axis, rank);
  if (!found) {
    reject(fmt::format("there is no axis {}", axis),
           "leave such tensors out with `where`, as in `where: ndim == 2`");
  }
  return *found;
}

int axis_of(const Args& args, std::string_view key, size_t rank) {
  return at(args.span(key), [&] { return checked_axis(args.integer(key), rank); });
}

Shape checked_shape(Shape shape) {
  if (std::ssize(shape) > kMaxRank) {
    reject(fmt::format("a tensor can have {} axes, not {}", kMaxRank, shape.size()));
  }
  if (!is_valid(shape)) {
    reject(fmt::format("{} is not a shape that a tensor can have", shape_text(shape)),
           fmt::format("no size may be negative, and their product is at most {}", kMaxElements));
  }
  return shape;
}

}  // namespace regraft
