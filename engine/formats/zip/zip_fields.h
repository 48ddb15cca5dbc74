#pragma once

#include <cstdint>
#include <string_view>

// These constants come from PKWARE's APPNOTE, the zip specification.
namespace regraft::zip {

inline constexpr std::string_view kLocalHeader = "PK\3\4";
inline constexpr std::string_view kCentralHeader = "PK\1\2";
inline constexpr std::string_view kEnd = "PK\5\6";
inline constexpr std::string_view kEnd64 = "PK\6\6";
inline constexpr std::string_view kEnd64Locator = "PK\6\7";

inline constexpr int64_t kLocalHeaderBytes = 30;
inline constexpr int64_t kEndBytes = 22;
inline constexpr int64_t kEnd64Bytes = 56;
inline constexpr int64_t kEnd64LocatorBytes = 20;

inline constexpr int64_t kMax16 = 0xffff;
inline constexpr int64_t kMax32 = 0xffffffff;  // Means that the real value is in the zip64 field.
inline constexpr uint16_t kZip64Field = 1;
inline constexpr uint16_t kStored = 0;
inline constexpr uint16_t kDeflated = 8;

}  // namespace regraft::zip
