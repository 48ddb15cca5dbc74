// What shapes do not show of models whose values are averaged, merged or subtracted.

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "engine/conventions/config_keys.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "rules/sources/sources.h"

namespace regraft {
namespace {

// Empty if there is none that can be read, since only a warning depends on it.
Json config_or_none(const LoadedCheckpoint& file, const Args& keys) {
  Json config;
  Diagnostics unreadable;
  attempt<FatalError>(unreadable, [&] { config = file.config(keys); });
  return config.is_object() ? config : Json::object();
}

// A key that is left out counts as null.
void list_differences(const Json& one, const Json& other, const std::string& prefix,
                      std::vector<std::string>& found) {
  static const RE2 labels("(^|[._])(name|path)$");
  Json all = one;
  all.update(other);
  for (const auto& [key, either] : all.get_ref<const Json::object_t&>()) {
    if (is_bookkeeping(key) || RE2::PartialMatch(key, labels)) continue;
    const Json mine = one.value(key, Json());
    const Json theirs = other.value(key, Json());
    if (mine.is_object() && theirs.is_object()) {
      list_differences(mine, theirs, prefix + key + "/", found);
    } else if (mine != theirs) {
      found.push_back(fmt::format("{}{} ({} and {})", prefix, key, quote(mine), quote(theirs)));
    }
  }
}

// By PEFT's config, or by the names that PEFT, diffusers, kohya and LyCORIS give to factors.
bool holds_adapter(const LoadedCheckpoint& file) {
  static const RE2 factors(R"(lora[._](embedding_)?(A|B|up|down)\b|\.(hada|lokr)_w\d)");
  return file.checkpoint->side_file(kAdapterConfigFile) ||
         std::ranges::any_of(file.weights.items, [](const Weight& weight) {
           return RE2::PartialMatch(weight.name, factors);
         });
}

// Compares models with a first one, whose files it reads only once.
class ModelComparer {
 public:
  ModelComparer(const LoadedCheckpoint& first, const Args& keys)
      : first_(*first.checkpoint), keys_(keys), config_(config_or_none(first, keys)) {}

  Diagnostics compare(const LoadedCheckpoint& other) {
    Diagnostics warnings;
    const auto warn = [&](std::string_view what, const std::string& where) {
      warnings.push_back(
          {.severity = Severity::warning,
           .code = Code::source_mismatch,
           .message = fmt::format("the {} of {} and {} differ in {}", what, first_.path.string(),
                                  other.checkpoint->path.string(), where),
           .help = "the result is used with the first one's, so check that they suit the other"});
    };
    const Json theirs = config_or_none(other, keys_);
    std::vector<std::string> differences;
    if (!config_.empty() && !theirs.empty()) list_differences(config_, theirs, "", differences);
    if (!differences.empty()) warn("configs", list_text(differences));
    // Two vocabularies of one size may give a row to different tokens.
    for (const SideFile& file : first_.side_files) {
      if (is_tokenizer_file(file.name) &&
          have_other_bytes(file, other.checkpoint->side_file(file.name)))
        warn("tokenizers", file.name);
    }
    return warnings;
  }

 private:
  bool have_other_bytes(const SideFile& own, const SideFile* other) {
    if (!other || !own.path || !other->path) return false;
    const auto [content, is_new] = contents_.try_emplace(own.name);
    if (is_new) content->second = own.path->open()->read_all();
    return content->second != other->path->open()->read_all();
  }

  const Checkpoint& first_;
  const Args& keys_;
  Json config_;
  std::map<std::string, std::string> contents_;  // Of the first model's side files, by name.
};

}  // namespace

Diagnostics compare_models(const LoadedCheckpoint& first, const LoadedCheckpoint& other,
                           const Args& keys) {
  return ModelComparer(first, keys).compare(other);
}

void warn_of_blending(Compilation& compilation, const std::vector<LoadedCheckpoint>& files,
                      const Args& keys, const Span& span) {
  Diagnostics& diagnostics = compilation.report.diagnostics;
  const auto warn = [&](Code code, std::string message, std::string help) {
    diagnostics.push_back({Severity::warning, code, std::move(message), span, {}, std::move(help)});
  };
  const Checkpoint& first = *files.front().checkpoint;
  ModelComparer comparer(files.front(), keys);
  for (const LoadedCheckpoint& file : std::span(files).subspan(1)) {
    // A chain has refused that already.
    if (!compilation.is_chain && has_other_steps(*file.checkpoint, first)) {
      warn(Code::source_mismatch,
           fmt::format("by their stamps, {} and {} are at different versions", first.path.string(),
                       file.checkpoint->path.string()),
           "bring them to one version first, with `migrate upgrade`");
    }
    for (const Diagnostic& each : comparer.compare(file)) warn(each.code, each.message, each.help);
  }
  if (const auto adapter = std::ranges::find_if(files, holds_adapter); adapter != files.end()) {
    warn(Code::adapter,
         fmt::format("{} holds an adapter, and the mean of factors is not the mean of updates",
                     adapter->checkpoint->path.string()),
         "run `merge-lora` on each and merge the results, or add `allow: [adapter]`");
  }
}

}  // namespace regraft
