#pragma once

#include <string>

namespace regraft {

struct AwsSettings {
  std::string key_id;  // Empty for anonymous requests.
  std::string secret;
  std::string session_token;
  std::string region;
  std::string endpoint;  // Empty for AWS itself.
};

// From the environment, else the profile's files, else the AWS command line. Throws BadInput.
AwsSettings find_aws_settings();

}  // namespace regraft
