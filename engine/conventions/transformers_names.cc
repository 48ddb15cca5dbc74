#include "engine/conventions/transformers_names.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "engine/core/errors.h"

namespace regraft {
namespace {

// Null if the section has no such row.
const Json* table_row(const char* section, const std::string& key) {
  static const Json table = parse_json(
#include "transformers_names.inc"  // Made by cmake/Library.cmake.
      , "the table of transformers' names");
  const auto found = table.at(section).find(key);
  if (found == table.at(section).end()) return nullptr;
  const bool is_alias = found->is_string() && section == std::string_view("steps");
  return is_alias ? table_row(section, found->get<std::string>()) : &*found;
}

std::string type_at(const Json& config, const std::string& place) {
  const Json::json_pointer key(place + "/model_type");
  return config.contains(key) ? text_or_empty(config.at(key)) : "";
}

bool lists(const Json& list, const std::string& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

std::string replace_first(std::string text, std::string_view old, std::string_view fresh) {
  const size_t start = text.find(old);
  return start == std::string::npos ? text : text.replace(start, old.size(), fresh);
}

// One of a step's patterns, with what must not stand around its groups `veto1`, `veto2` and so on.
class NameFinder {
 public:
  struct Found {
    std::string whole, text, index;
  };

  explicit NameFinder(const Json& row) {
    for (const Json& pattern : row) patterns_.emplace_back(pattern.get<std::string>());
  }

  std::optional<Found> find(const std::string& name) const {
    const RE2& pattern = patterns_.front();
    std::vector<re2::StringPiece> groups(pattern.NumberOfCapturingGroups() + 1);
    const auto group = [&](const std::string& label) {
      const auto found = pattern.NamedCapturingGroups().find(label);
      return found == pattern.NamedCapturingGroups().end() ? "" : groups[found->second];
    };
    for (size_t start = 0; start <= name.size(); start = groups[0].data() - name.data() + 1) {
      if (!pattern.Match(name, start, name.size(), RE2::UNANCHORED, groups.data(),
                         static_cast<int>(groups.size())))
        break;
      bool is_vetoed = false;
      for (size_t i = 1; i < patterns_.size(); ++i) {
        const size_t place = group(fmt::format("veto{}", i)).data() - name.data();
        is_vetoed |= RE2::PartialMatch(std::string(name).insert(place, "\n"), patterns_[i]);
      }
      if (!is_vetoed)
        return Found{std::string(groups[0]), std::string(group("text")),
                     std::string(group("index"))};
    }
    return std::nullopt;
  }

 private:
  std::deque<RE2> patterns_;
};

// A step in one direction.
class NameStep {
 public:
  // A name must start with one of the `scopes`, and the patterns see the rest.
  NameStep(const Json& step, const char* way, std::vector<std::string> scopes)
      : step_(step), way_(step.at(way)), scopes_(std::move(scopes)) {
    for (const Json& row : way_.at("from")) finders_.emplace_back(row);
  }

  bool only_renames() const { return !way_.contains("ops"); }

  void run(const std::vector<NameRoute*>& routes) const {
    // Renames that hand names on to each other run only where the first has something to do.
    const auto has_first = [&](const NameRoute* route) {
      const std::optional<NameRoute> next = follow(route->names.front());
      return next && next->part == 0;
    };
    if (only_renames() && finders_.size() > 1 && std::ranges::none_of(routes, has_first)) return;
    for (NameRoute* route : routes) {
      if (only_renames()) {
        for (std::string& name : route->names) {
          if (const std::optional<NameRoute> next = follow(name)) name = next->names[next->part];
        }
      } else if (const auto next = route->step ? std::nullopt : follow(route->names.front())) {
        *route = *next;
      }
    }
  }

 private:
  std::optional<NameRoute> follow(const std::string& name) const {
    // A further source has its number in front.
    const size_t start = name.find(':') + 1;
    const auto scope = std::ranges::find_if(scopes_, [&](const std::string& each) {
      return std::string_view(name).substr(start).starts_with(each);
    });
    if (scope == scopes_.end()) return std::nullopt;
    const std::string front = name.substr(0, start + scope->size());
    const std::string rest = name.substr(front.size());
    for (size_t part = 0; part < finders_.size(); ++part) {
      const std::optional<NameFinder::Found> found = finders_[part].find(rest);
      if (!found) continue;
      NameRoute route{{}, &step_, part};
      if (!found->index.empty()) route.index = std::strtoll(found->index.c_str(), nullptr, 10);
      for (const Json& to : way_.at("to")) {
        const std::string text = replace_first(to.get<std::string>(), "\\1", found->text);
        route.names.push_back(front + replace_first(rest, found->whole, text));
      }
      return route;
    }
    return std::nullopt;
  }

  const Json& step_;
  const Json& way_;
  std::vector<std::string> scopes_;
  std::deque<NameFinder> finders_;
};

}  // namespace

struct ModelNames::Step {
  const Json* row;
  std::vector<std::string> scopes;
};

struct ModelNames::Visit {
  std::string path;   // Of the module, with its dot.
  std::string place;  // Of its config.
  // The classes and types whose steps a model around it has brought.
  std::vector<std::string> taken{};
};

ModelNames::ModelNames(Json config) : config_(std::move(config)), title_("this model") {
  const std::string type = type_at(config_, "");
  if (type.empty()) refuse("the source has no config.json with a model_type");
  const Json::json_pointer first("/architectures/0");
  const std::string class_name = config_.contains(first) ? text_or_empty(config_.at(first)) : "";
  title_ = class_name.empty() ? type : fmt::format("{} ({})", class_name, type);
  if (const Json* ties = table_row("ties", class_name)) ties_ = *ties;
  root_ = table_row("models", class_name);
  if (root_ && !root_->at("prefix").get<std::string>().empty())
    prefix_ = root_->at("prefix").get<std::string>() + '.';
  add_model(class_name, type, {});
  check_nested(config_, "");
  if (steps_.empty()) root_ = nullptr;
  add_steps(*table_row("steps", "legacy"), std::nullopt);
}

ModelNames::~ModelNames() = default;

void ModelNames::refuse(const std::string& reason) const {
  throw RecipeError(
      {.code = Code::bad_argument,
       .message = fmt::format("transformers' names for {} are not known: {}", title_, reason),
       .help = fmt::format("the table is that of transformers {}; correct the config, or write "
                           "rules for this model",
                           text_or_empty(*table_row("version", "transformers")))});
}

void ModelNames::add_model(const std::string& class_name, const std::string& type, Visit visit) {
  const Json* row = table_row("models", class_name);
  const Json* differs = table_row("types", type);
  if (!differs) refuse("the table has no model_type " + type);
  if (!row && *differs == true)
    refuse(fmt::format("`architectures` names no class of {} that the table has", type));
  places_.push_back(visit.place);
  if (!row) return;
  // A class's own steps go before those of its type.
  const std::string& key = table_row("steps", class_name) ? class_name : type;
  const Json* steps = table_row("steps", key);
  if (steps && std::ranges::count(visit.taken, key) == 0) {
    const size_t cut = visit.path.starts_with(prefix_) ? prefix_.size() : 0;
    add_steps(*steps, visit.path.empty() ? std::nullopt : std::optional(visit.path.substr(cut)));
    visit.taken.insert(visit.taken.end(), {class_name, key});
  }
  for (const auto& [place, known] : row->at("configs").items()) {
    // Older releases gave a tower the type of the whole model.
    const std::string given = type_at(config_, visit.place + place);
    if (known == given || given == type) places_.push_back(visit.place + place);
  }
  for (const Json& pattern : row->at("kept"))
    kept_ += fmt::format("|{}{}", RE2::QuoteMeta(visit.path), pattern.get<std::string>());
  for (const Json& inner : row->at("nested")) {
    const Visit next{visit.path + text_or_empty(inner.at("path")) + '.',
                     visit.place + text_or_empty(inner.at("config")), visit.taken};
    const std::string given = type_at(config_, next.place);
    if (!inner.contains("auto") || given.empty() || given == text_or_empty(inner.at("type"))) {
      add_model(text_or_empty(inner.at("class")), text_or_empty(inner.at("type")), next);
    } else {
      add_model(table_row("autos", text_or_empty(inner.at("auto")))->value(given, ""), given, next);
    }
  }
}

void ModelNames::add_steps(const Json& steps, const std::optional<std::string>& scope) {
  for (const Json& step : steps) {
    steps_.push_back(
        {&step, scope ? std::vector{prefix_ + *scope, *scope} : std::vector<std::string>{""}});
  }
}

// A config may hold a model that the defaults, from which the table is made, do not have.
void ModelNames::check_nested(const Json& table, const std::string& place) const {
  const std::string type = type_at(table, "");
  const Json* differs = table_row("types", type);
  if (differs && *differs == true && std::ranges::count(places_, place) == 0)
    refuse(fmt::format("the table does not say where the {} of {} lies", type, place.substr(1)));
  for (const auto& [key, inner] : table.items()) {
    if (inner.is_object()) check_nested(inner, fmt::format("{}/{}", place, key));
  }
}

bool ModelNames::changes_values() const {
  return std::ranges::any_of(steps_,
                             [](const Step& step) { return step.row->at("load").contains("ops"); });
}

// A model with a head takes the names of its base model, and the other way round.
std::string ModelNames::with_own_prefix(const std::string& name) const {
  const auto top = [](const std::string& text) { return text.substr(0, text.find('.')); };
  if (!root_ || prefix_.empty()) return name;
  const auto is_in = [&](const char* key, const std::string& text) {
    return lists(root_->at(key), top(text));
  };
  if (!is_in("tops", name) && is_in("body", name)) return prefix_ + name;
  std::string rest = name.starts_with(prefix_) ? name.substr(prefix_.size()) : name;
  // RF-DETR's steps put the prefix before names that have it already.
  if (rest.starts_with(prefix_) && is_in("body", rest.substr(prefix_.size()))) return rest;
  return is_in("tops", rest) && !(is_in("tops", name) && is_in("body", rest)) ? rest : name;
}

std::vector<NameRoute> ModelNames::routes(const std::vector<std::string>& names, NameSet to) const {
  const bool loads = to == NameSet::loaded;
  const char* way = loads ? "load" : "save";
  std::deque<NameStep> steps;
  for (const Step& step : steps_) {
    if (loads) steps.emplace_back(*step.row, way, step.scopes);
    if (!loads && step.row->contains(way)) steps.emplace_front(*step.row, way, step.scopes);
  }
  const RE2 kept(fmt::format("(?:.*:)?(?:{})", kept_));
  std::vector<NameRoute> routes(names.size());
  std::vector<NameRoute*> moving;
  for (size_t i = 0; i < names.size(); ++i) {
    routes[i].names = {names[i]};
    if (!loads || !RE2::FullMatch(names[i], kept)) moving.push_back(&routes[i]);
  }
  // Loading renames first, and saving last.
  for (const bool renames : {loads, !loads}) {
    for (const NameStep& step : steps) {
      if (step.only_renames() == renames) step.run(moving);
    }
  }
  for (size_t i = 0; loads && i < moving.size(); ++i) {
    for (std::string& name : moving[i]->names) {
      const size_t start = name.find(':') + 1;
      name = name.substr(0, start) + with_own_prefix(name.substr(start));
    }
  }
  return routes;
}

}  // namespace regraft
