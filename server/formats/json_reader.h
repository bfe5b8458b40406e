// The settings with which the parsers here run RapidJSON.
#pragma once

// RapidJSON 1.1 adds to a null pointer when its stack first grows, which is harmless.
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#endif
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#ifdef __clang__
#pragma clang attribute pop
#endif

#include <string_view>

#include "common/base/fail.h"

namespace seedfeed {

// One value of a JSON text that is neither an array nor an object.
struct JsonScalar {
  enum Type { kNull, kNumber, kText };  // True and false are the numbers 1 and 0.
  Type type;
  std::string_view text;  // A number is as the file has it.
};

// Passes a JSON text to `Handler`, which has the methods Open(bool array), Close(), Name(key) and
// Take(JsonScalar). Throws, naming the byte, if the text is not JSON. Python's NaN and Infinity are
// accepted.
template <typename Encoding, typename Stream, typename Handler>
void ReadJson(Stream& stream, Handler& handler) {
  using rapidjson::SizeType;
  struct Events : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Events> {
    explicit Events(Handler& to) : to(to) {}
    bool Null() { return to.Take({JsonScalar::kNull, ""}), true; }
    bool Bool(bool value) { return to.Take({JsonScalar::kNumber, value ? "1" : "0"}), true; }
    bool RawNumber(const char* text, SizeType size, bool /*copy*/) {
      return to.Take({JsonScalar::kNumber, {text, size}}), true;
    }
    bool String(const char* text, SizeType size, bool /*copy*/) {
      return to.Take({JsonScalar::kText, {text, size}}), true;
    }
    bool Key(const char* text, SizeType size, bool /*copy*/) { return to.Name({text, size}), true; }
    bool StartObject() { return to.Open(false), true; }
    bool StartArray() { return to.Open(true), true; }
    bool EndObject(SizeType /*members*/) { return to.Close(), true; }
    bool EndArray(SizeType /*elements*/) { return to.Close(), true; }
    Handler& to;
  } events(handler);
  constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::GenericReader<Encoding, rapidjson::UTF8<>> reader;
  if (const rapidjson::ParseResult result = reader.template Parse<kFlags>(stream, events);
      !result) {
    Fail("it is not JSON at byte {}: {}", result.Offset(),
         rapidjson::GetParseError_En(result.Code()));
  }
}

}  // namespace seedfeed
