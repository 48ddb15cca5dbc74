#include "frontends/driver/next_step.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "engine/core/errors.h"
#include "engine/formats/description/document.h"
#include "engine/formats/formats.h"
#include "frontends/driver/migration.h"
#include "frontends/driver/python_models.h"

namespace regraft {
namespace {

// Each name, with the first name of its tensor.
std::vector<std::pair<std::string, std::string>> names_and_ties(const LoadedCheckpoint& loaded) {
  std::vector<std::pair<std::string, std::string>> names;
  std::unordered_map<TensorId, std::string> first_names;
  for (const Weight& weight : loaded.weights.items) {
    const std::string name = unwrapped(weight.name);
    names.emplace_back(
        name, weight.tensor ? first_names.try_emplace(*weight.tensor, name).first->second : name);
  }
  return names;
}

}  // namespace

NextStep::NextStep(Location chain, const std::optional<Location>& target,
                   const std::optional<std::string>& weights)
    : folder_(std::move(chain)) {
  const ProgramFiles files = chain_in(folder_);
  if (!files.steps.empty() || files.first_version) chain_ = parse_chain(folder_, loader_);
  const Location models = folder_ / "models.py";
  if (!target && !models.is_file()) {
    throw BadInput(
        models.string() + " does not exist",
        "write one whose `new()` returns the model, or give a checkpoint of it with --target");
  }
  description_ = target ? describe_checkpoint(*target, weights, std::nullopt, false)
                        : describe_from_code(models);
  model_ = load_weights(open_text("the model", description_), {});
  if (!chain_) return;
  find_last_version();
  compare();
}

OpenedCheckpoint NextStep::open_text(const std::string& name, const std::string& text) {
  loader_.put_text(name, text);
  return loader_.open(Location(name));
}

// It is the last step's target, or else what the last steps make of the last `like`.
void NextStep::find_last_version() {
  const Recipe& last = chain_->step_before(chain_->recipes.size());
  const Json* named =
      chain_->blank ? &last.source.constant("like")->front() : last.target.constant("path");
  if (named) {
    const OpenedCheckpoint opened = loader_.open(last.folder.resolve(text_of(*named)));
    const Json* entries = last.target.constant("weights");
    last_version_ = load_weights(
        opened, entries ? entries->get<std::vector<std::string>>() : std::vector<std::string>());
    if (!opened.checkpoint->has_data) last_version_file_ = text_of(*named);
    return;
  }
  Job job{.dry_run = true};
  for (const auto& step : chain_->recipes) {
    if (step->source.has("like")) job.from = step->name;
  }
  Report report;
  const std::optional<CompiledPlan> planned = compile_program(*chain_, job, loader_, report);
  if (!planned)
    throw FatalError(
        *std::ranges::find(report.diagnostics, Severity::error, &Diagnostic::severity));
  Checkpoint result = planned->plan.output;
  result.stamp = {};
  last_version_ = load_weights(
      open_text("the last version", describe(result, load_weights({&result}, {}).weights, false)),
      {});
}

void NextStep::compare() {
  const Code code = Code::source_mismatch;
  differences_ =
      compare_signatures(signatures_of(model_), signatures_of(*last_version_),
                         {"the model", "the chain's last version", {}, code, Severity::error});
  if (!differences_.empty()) return;
  const auto differ = [&](std::string message) {
    differences_.push_back({.code = code, .message = std::move(message)});
  };
  // An optimizer goes by the order, and a format that loses it loses the ties too.
  const auto now = names_and_ties(model_);
  const auto before = names_and_ties(*last_version_);
  const auto [mine, theirs] = std::ranges::mismatch(now, before);
  if (model_.has_order && last_version_->has_order &&
      (mine != now.end() || theirs != before.end())) {
    const auto text = [](const auto& place, const auto& end) -> std::string {
      if (place == end) return "nothing";
      return place->first == place->second ? place->first
                                           : place->first + ", tied to " + place->second + ",";
    };
    differ(fmt::format("the model lists {} where the chain's last version has {}",
                       text(mine, now.end()), text(theirs, before.end())));
  }
  const auto versions = [](const LoadedCheckpoint& loaded) {
    return versions_that_matter(loaded.checkpoint->tree, loaded.weights.node);
  };
  if (model_.has_order && last_version_->has_order &&
      versions(model_) != versions(*last_version_)) {
    differ("the model's modules have other versions than those of the chain's last version");
  }
}

// The next number, with as many digits as the last one.
std::string NextStep::stem_for(const std::string& name) const {
  if (name.empty() || name.find_first_of("/$") != std::string::npos || name.starts_with('.')) {
    throw FatalError(Code::usage, name + " cannot be the name of a step",
                     "use a few words, such as fuse-qkv");
  }
  if (!chain_ || chain_->blank) return (chain_ ? "0001-" : "0000-") + name;
  const std::string& last = chain_->recipes.back()->name;
  const std::string digits = last.substr(0, last.find_first_not_of("0123456789"));
  const std::optional<int64_t> number = parse_digits(digits);
  if (!number)
    throw BadInput(last + " starts with no number, so the next step has none",
                   "rename the steps to 1-NAME.yaml and so on; stamps know them by their content");
  return fmt::format("{:0{}}-{}", *number + 1, digits.size(), name);
}

Json NextStep::source_section() const {
  Json source = {{"like", last_version_file_}};
  const Recipe& last = chain_->step_before(chain_->recipes.size());
  const Yaml document = parse_yaml(last.file, Code::invalid_recipe);
  for (const char* key : {"weights", "follow"}) {
    const Yaml* section = document.find("source");
    if (const Yaml* value = section ? section->find(key) : nullptr) source[key] = to_json(*value);
  }
  if (const Json* moved = last.output.constant("weights")) source["weights"] = *moved;
  if (!source.contains("follow") || !last.output.constant("move")) return source;
  const Scope no_names;
  const Moves moves = moves_of({last.output, no_names});
  if (!source["follow"].is_array()) source["follow"] = Json::array({source["follow"]});
  for (Json& item : source["follow"]) {
    Json& entry = item.is_object() ? item["entry"] : item;
    entry = moved_path(text_of(entry), moves);
  }
  return source;
}

NextStep::Draft NextStep::write(const std::string& name) {
  const std::string stem = stem_for(name);
  std::vector<std::pair<std::string, std::string>> files;
  const bool is_same = last_version_ && differences_.empty();
  if (last_version_ && last_version_file_.empty()) {
    last_version_file_ = stem + ".before.yaml";
    files.emplace_back(last_version_file_,
                       describe(*last_version_->checkpoint, last_version_->weights, false));
  }
  const std::string target = is_same ? last_version_file_ : stem + ".model.yaml";
  if (!is_same) files.emplace_back(target, description_);
  Draft draft;
  if (last_version_) {
    const auto view = [&](const LoadedCheckpoint& loaded) {
      return WeightsView{*loader_.sources()[loaded.source.index], loaded.weights};
    };
    if (!is_same) draft.rules = suggest::suggest_rules(view(*last_version_), view(model_));
    const Json head = {
        {"version", 1}, {"description", name}, {"source", source_section()}, {"target", target}};
    files.emplace_back(
        stem + ".yaml",
        (is_same ? "" : "# Drafted by `migrate new`. Read its comments before you rely on it.\n") +
            print_document(head, false) + (is_same ? "rules: []\n" : draft.rules->text));
  }
  for (const auto& [file, text] : files) {
    if (draft.files.emplace_back(folder_ / file).exists())
      throw BadInput(draft.files.back().string() + " exists",
                     "choose another name, or delete that file");
  }
  for (const auto& [file, text] : files) write_small_file(folder_ / file, text);
  return draft;
}

}  // namespace regraft
