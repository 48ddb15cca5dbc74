#include "engine/storage/remote/aws_settings.h"

#include <boost/algorithm/string/trim.hpp>
#include <map>

#include "engine/core/errors.h"
#include "engine/core/json.h"
#include "engine/core/text.h"
#include "engine/platform/process.h"
#include "engine/storage/remote/http.h"
#include "engine/storage/storage.h"

namespace regraft {
namespace {

using Profile = std::map<std::string, std::string>;

void read_section(const char* variable, const char* usual, const std::string& section,
                  Profile& profile) {
  const Location file = first_variable({variable}, environment_variable("HOME") + "/.aws/" + usual);
  if (!file.is_file()) return;
  bool is_inside = false;
  for (const std::string& line : split(read_text_file(file)->text, '\n')) {
    const size_t equals = line.find('=');
    if (line.starts_with('[')) is_inside = line.starts_with("[" + section + "]");
    if (is_inside && equals != std::string::npos)
      profile[lower_case(boost::trim_copy(line.substr(0, equals)))] =
          boost::trim_copy(line.substr(equals + 1));
  }
}

}  // namespace

AwsSettings find_aws_settings() {
  const std::string named = first_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
  const std::string name = named.empty() ? "default" : named;
  Profile profile;
  read_section("AWS_CONFIG_FILE", "config", name == "default" ? name : "profile " + name, profile);
  read_section("AWS_SHARED_CREDENTIALS_FILE", "credentials", name, profile);
  AwsSettings settings{
      environment_variable("AWS_ACCESS_KEY_ID"), environment_variable("AWS_SECRET_ACCESS_KEY"),
      environment_variable("AWS_SESSION_TOKEN"),
      first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}, profile["region"]),
      first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, profile["endpoint_url"])};
  if (settings.region.empty()) settings.region = "us-east-1";
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.key_id.empty()) return settings;
  if (profile.contains("aws_access_key_id") && !profile.contains("role_arn")) {
    settings.key_id = profile["aws_access_key_id"];
    settings.secret = profile["aws_secret_access_key"];
    settings.session_token = profile["aws_session_token"];
    return settings;
  }
  // With no credentials it complains, and that is no news to one who reads a public bucket.
  const Json exported = Json::parse(
      output_of({"sh", "-c", "aws configure export-credentials --format process 2>/dev/null"})
          .value_or(""),
      nullptr, false);
  const auto text = [&](const char* key) {
    return exported.contains(key) && exported[key].is_string() ? exported[key].get<std::string>()
                                                               : "";
  };
  settings.key_id = text("AccessKeyId");
  settings.secret = text("SecretAccessKey");
  settings.session_token = text("SessionToken");
  if (settings.key_id.empty() && !named.empty()) {
    throw BadInput(
        "the AWS profile " + named + " gives no credentials",
        "`aws configure export-credentials` tells why; roles and single sign-on need that command");
  }
  return settings;
}

}  // namespace regraft
