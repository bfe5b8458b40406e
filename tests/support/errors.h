#pragma once

#include <gmock/gmock.h>

#include "seedfeed/error.h"

// Expects `statement` to throw a seedfeed::Error whose message contains the regular expression.
#define EXPECT_ERROR(statement, pattern) \
  EXPECT_THAT([&] { statement; },        \
              ::testing::ThrowsMessage<::seedfeed::Error>(::testing::ContainsRegex(pattern)))
