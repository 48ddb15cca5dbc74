#include "frontends/driver/append_rules.h"

#include <fmt/format.h>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/description/document.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

Yaml parse_bytes(std::string bytes, const Location& path) {
  const TextFile file{path.string(), decode_text(std::move(bytes), path.string())};
  return parse_yaml(std::make_shared<TextFile>(file), Code::invalid_recipe);
}

size_t start_of_line(std::string_view text, int line) {
  size_t start = 0;
  while (--line > 0) start = text.find('\n', start) + 1;
  return start;
}

}  // namespace

// The parser does not tell where a list ends. So each line's end and each `]` after the last rule
// is tried, until the text reads as it should.
void append_rules(const Location& recipe, const Json& rules) {
  const std::string text = recipe.open()->read_all();
  const Yaml document = parse_bytes(text, recipe);
  const Yaml& list = *document.find("rules");
  const std::string newline = text.find("\r\n") == std::string::npos ? "\n" : "\r\n";
  const std::string indent(list.items.empty() ? 2 : list.span.column - 1, ' ');

  Json wanted = to_json(document);
  std::string lines;
  std::string items;
  for (const Json& rule : rules) {
    wanted["rules"].push_back(rule);
    lines += fmt::format("{}{}- {}", newline, indent, print_line(rule));
    items += ", " + print_line(rule, lower_case(recipe.extension()) == ".json");
  }

  const Span& last = list.items.empty() ? document.keys[&list - document.items.data()].span
                                        : list.items.back().span;
  for (size_t at = start_of_line(text, last.line); at <= text.size(); ++at) {
    std::vector<std::string> insertions;
    if (at == text.size() || text.compare(at, newline.size(), newline) == 0) insertions = {lines};
    if (text[at] == ']') insertions = {items.substr(2), items};
    for (const std::string& insertion : insertions) {
      const std::string amended = std::string(text).insert(at, insertion);
      Json read;
      Diagnostics mistakes;
      attempt<Error>(mistakes, [&] { read = to_json(parse_bytes(amended, recipe)); });
      if (read == wanted) return write_small_file(recipe.real_location(), amended);
    }
  }
  throw BadInput("the repairs cannot be added to the text of " + recipe.string(),
                 "run it without --fix, and add the rules that it shows");
}

}  // namespace regraft
