#include "engine/core/yaml_scan.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <unordered_set>

#include "engine/core/errors.h"
#include "engine/core/limits.h"

namespace regraft {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr const char* kQuoteIt = "if it is text, put the whole value in single quotes";

bool is_one_of(char c, std::string_view set) { return set.find(c) != kNowhere; }

// Follows just enough of YAML to know where its tokens start.
class TrapScanner {
 public:
  explicit TrapScanner(const YamlFile& file) : file_(file), text_(file.text()), fixed_(text_) {}

  std::string run() {
    start_line();
    while (at_ < text_.size()) next_token();
    if (!brackets_.empty()) {
      fail(brackets_.back(), 1, fmt::format("this {} is never closed", text_[brackets_.back()]),
           std::string("close it or, ") + kQuoteIt);
    }
    return std::move(fixed_);
  }

 private:
  char peek(size_t offset) const { return offset < text_.size() ? text_[offset] : '\n'; }
  bool is_blank(size_t offset) const { return is_one_of(peek(offset), " \t\n"); }
  size_t find(std::string_view set, size_t from) const {
    return std::min(text_.find_first_of(set, from), text_.size());
  }
  size_t skip(std::string_view set, size_t from) const {
    return std::min(text_.find_first_not_of(set, from), text_.size());
  }
  bool in_flow() const { return !brackets_.empty(); }
  [[noreturn]] void fail(size_t offset, size_t length, std::string message,
                         std::string help) const {
    file_.fail(file_.span(offset, length), std::move(message), std::move(help));
  }

  // Whether the line is blank or indented past the key or dash that owns the present value.
  bool continues_value(size_t line) const {
    return peek(skip(" \t", line)) == '\n' || skip(" ", line) - line >= value_indent_;
  }

  // It comes with text that is copied from a web page, and looks like a space.
  void refuse_no_break_space(size_t offset) const {
    if (text_.substr(offset).starts_with("\xc2\xa0")) {
      fail(offset, 2, "this is a no-break space, which YAML takes for a letter",
           "type an ordinary space in its place");
    }
  }

  void start_line() {
    line_ = at_;
    at_ = skip(" \t", at_);
    if (in_flow()) return;
    node_ = kNowhere;
    if (const size_t tab = skip(" ", line_); tab < at_ && !is_one_of(peek(at_), "#\n")) {
      fail(tab, 1, "this line is indented with a tab", "YAML indents with spaces only");
    }
    if ((text_.substr(line_, 3) == "---" || text_.substr(line_, 3) == "...") && is_blank(at_ + 3)) {
      at_ += 3;
    }
  }

  void next_token() {
    const char c = text_[at_];
    refuse_no_break_space(at_ + (is_one_of(c, "-:") ? 1 : 0));
    if (c == '\n') {
      ++at_;
      start_line();
    } else if (c == ' ' || c == '\t' || (in_flow() && is_one_of(c, ",:"))) {
      ++at_;
    } else if (c == '#' || (c == '%' && at_ == line_)) {
      at_ = find("\n", at_);
    } else if (is_one_of(c, "-?:") && is_blank(at_ + 1)) {
      if (!in_flow()) {
        value_indent_ = (c == ':' && node_ != kNowhere ? node_ : at_) - line_ + 1;
        node_ = kNowhere;
      }
      ++at_;
    } else {
      if (node_ == kNowhere) node_ = at_;
      next_node(c);
    }
  }

  void next_node(char c) {
    if (c == '\'' || c == '"') return quoted();
    if (is_one_of(c, "[{]}")) return bracket(c);
    if (is_one_of(c, "&*!")) return property(c);
    if (is_one_of(c, "|>") && !in_flow()) return skip_continuation_lines();
    if (text_.substr(at_).starts_with("```")) {
      fail(at_, 3, "this line is a Markdown fence", "remove it, and the one that closes it");
    }
    if (is_one_of(c, "@`%,"))
      fail(at_, 1, fmt::format("a value cannot start with {}", c), kQuoteIt);
    plain();
  }

  // Whether only what may follow a finished value stands at `offset`.
  bool ends_value(size_t offset) const {
    return is_one_of(peek(skip(" \t", offset)), in_flow() ? "\n#:,]}" : "\n#:");
  }

  void quoted() {
    const size_t end = end_of_quoted(text_, at_);
    bool closed = end != kNowhere && ends_value(end);
    const std::string_view body = text_.substr(at_, end - at_);
    for (size_t i = body.find('\n'); closed && i != kNowhere; i = body.find('\n', i + 1)) {
      closed = in_flow() || continues_value(at_ + i + 1);
    }
    if (!closed) {
      fail(at_, 1, "this quote is not closed where its value ends",
           body[0] == '"' ? "add the closing quote; inside double quotes, write \" as \\\""
                          : "add the closing quote; inside single quotes, write ' as ''");
    }
    if (body[0] == '"') check_escapes(body);
    at_ = end;
  }

  void check_escapes(std::string_view body) {
    // In a pattern, "\b" is meant as a word boundary, and YAML would make it a backspace.
    const std::string_view known = file_.is_recipe() ? "\"\\/ \t\nnrtxuU"  //
                                                     : "\"\\/ \t\nnrtxuU0abefvNLP_";
    for (size_t i = body.find('\\'); i != kNowhere; i = body.find('\\', i + 2)) {
      if (is_one_of(body[i + 1], known)) continue;
      fail(at_ + i, 2, "in double quotes, YAML takes this backslash for an escape of its own",
           "use single quotes, in which a backslash is a backslash");
    }
    join_surrogates(body);
  }

  // JSON writes "\ud83d\ude00", which yaml-cpp refuses, for YAML's "\U0001f600".
  void join_surrogates(std::string_view body) {
    if (body.find("\\u") == kNowhere) return;
    const auto unit = [&](size_t i) {
      uint32_t number = 0;
      if (i + 6 <= body.size() && body.substr(i, 2) == "\\u") {
        std::from_chars(body.data() + i + 2, body.data() + i + 6, number, 16);
      }
      return number;
    };
    std::string joined;
    for (size_t i = 0; i < body.size();) {
      if ((unit(i) & 0xfc00) == 0xd800 && (unit(i + 6) & 0xfc00) == 0xdc00) {
        joined += fmt::format("\\U{:08x}", ((unit(i) - 0xd7c0) << 10) + (unit(i + 6) & 0x3ff));
        i += 12;
      } else {
        const size_t length = body[i] == '\\' ? 2 : 1;
        joined += body.substr(i, length);
        i += length;
      }
    }
    joined.resize(body.size(), ' ');
    fixed_.replace(at_, body.size(), joined);
  }

  void bracket(char c) {
    if (c == '[' || c == '{') {
      brackets_.push_back(at_++);
      if (brackets_.size() <= kMaxNesting) return;
      fail(at_ - 1, 1, fmt::format("this is nested over {} levels deep", kMaxNesting), "");
    }
    if (!in_flow()) fail(at_, 1, fmt::format("this {} closes nothing", c), kQuoteIt);
    const size_t opening = brackets_.back();
    brackets_.pop_back();
    if (text_[opening] != (c == ']' ? '[' : '{')) {
      fail(opening, 1, fmt::format("this {} is never closed", text_[opening]),
           std::string("close it or, ") + kQuoteIt);
    }
    ++at_;
    if (ends_value(at_) || is_one_of(peek(at_), "]}")) return;
    fail(opening, at_ - opening,
         fmt::format("YAML reads this as a {}, but text follows it", c == ']' ? "list" : "map"),
         kQuoteIt);
  }

  void property(char c) {
    const size_t end = find(" \t\n,[]{}", at_);
    const std::string_view name = text_.substr(at_ + 1, end - at_ - 1);
    if (c == '&') anchors_.insert(name);
    if (c == '*' && !anchors_.contains(name)) {
      fail(at_, end - at_, "an unquoted * starts an alias, and no anchor has this name", kQuoteIt);
    }
    if (c == '!' && file_.is_recipe() && !name.starts_with('!')) {
      fail(at_, end - at_, "an unquoted ! starts a YAML tag", kQuoteIt);
    }
    at_ = end;
  }

  void plain() {
    const size_t start = at_;
    for (++at_; at_ < text_.size(); ++at_) {
      const char c = text_[at_];
      if (c == ':' && (is_blank(at_ + 1) || (in_flow() && is_one_of(peek(at_ + 1), ",]}")))) return;
      if (c == ':') refuse_no_break_space(at_ + 1);
      if (c == '#' && is_blank(at_ - 1)) return;
      if (!in_flow()) {
        if (c == '\n') break;
      } else if (c == '[' || c == '{' || c == '?') {
        fail(start, at_ + 1 - start,
             fmt::format("inside [...] or {{...}}, a value that holds {} needs quotes", c),
             "put the whole value in single quotes");
      } else if (c == ',' || c == ']' || c == '}') {
        return;
      }
    }
    skip_continuation_lines();
  }

  // The rest of a block scalar or a plain one, in which quotes and brackets are text.
  void skip_continuation_lines() {
    at_ = find("\n", at_);
    while (at_ + 1 < text_.size() && continues_value(at_ + 1)) at_ = find("\n", at_ + 1);
  }

  const YamlFile& file_;
  std::string_view text_;
  std::string fixed_;
  size_t at_ = 0;
  size_t line_ = 0;          // Where the present line starts.
  size_t node_ = kNowhere;   // Where the node starts that a colon would make a key.
  size_t value_indent_ = 0;  // The least indentation of a line that continues the present value.
  std::vector<size_t> brackets_;
  std::unordered_set<std::string_view> anchors_;
};

}  // namespace

YamlFile::YamlFile(std::shared_ptr<const TextFile> file, Code code)
    : file_(std::move(file)), code_(code), line_starts_{0} {
  for (size_t i = text().find('\n'); i != kNowhere; i = text().find('\n', i + 1)) {
    line_starts_.push_back(i + 1);
  }
}

Span YamlFile::span(size_t offset, size_t length) const {
  offset = std::min(offset, text().empty() ? 0 : text().size() - 1);
  const auto next = std::ranges::upper_bound(line_starts_, offset);
  const size_t line_end = next == line_starts_.end() ? text().size() : *next - 1;
  return {.file = file_,
          .line = static_cast<int>(next - line_starts_.begin()),
          .column = static_cast<int>(offset - *(next - 1) + 1),
          .length = static_cast<int>(std::min(length, line_end - offset))};
}

void YamlFile::fail(Span span, std::string message, std::string help) const {
  throw BadInput(Diagnostic{.code = code_,
                            .message = std::move(message),
                            .span = std::move(span),
                            .help = std::move(help)});
}

size_t end_of_quoted(std::string_view text, size_t start) {
  const char quote = text[start];
  for (size_t i = start + 1; i < text.size(); ++i) {
    const bool escape = quote == '"' ? text[i] == '\\' : text.substr(i, 2) == "''";
    if (escape) {
      ++i;
    } else if (text[i] == quote) {
      return i + 1;
    }
  }
  return kNowhere;
}

std::string scan_yaml(const YamlFile& file) { return TrapScanner(file).run(); }

}  // namespace regraft
