#include "rules/syntax/reject.h"
#include "rules/syntax/template.h"
#include "tests/fuzz/exercise.h"

namespace regraft {
namespace {

class SampleScope : public Scope {
 public:
  Operand value_of(const std::string& name) const override {
    if (name == "name") return Operand(Json("layers.1.weight"));
    if (name == "shape") return Operand(Json{4, 0, 6});
    if (name == "n") return Operand(Json(3));
    if (name == "config") return Operand(Json{{"eps", 1e-5}, {"bias", true}, {"none", nullptr}});
    if (name == "i" || name == "$1") return Operand::of_capture("007");
    return Scope::value_of(name);
  }
};

}  // namespace
}  // namespace regraft

// The input is tried as an expression, and as each kind of template.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  const std::string text = fuzz_input(data, size);
  const SampleScope scope;
  Diagnostics diagnostics;
  attempt(diagnostics, [&] { evaluate(parse_expression(text), scope); });
  attempt(diagnostics, [&] { Template(text, Template::Style::value).value(scope); });
  attempt(diagnostics, [&] { Template(text, Template::Style::name).text(scope); });
  attempt(diagnostics, [&] { Template(text, Template::Style::pattern).texts(scope); });
  return 0;
}
