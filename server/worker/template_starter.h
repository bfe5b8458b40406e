#pragma once

namespace seedfeed {

// Replaces this process with a Python job's template. Its descriptors are the template's socket, a
// segment with the PythonCommand, and the two that stand for the trainer's stdout and stderr.
// If that fails, it tells the coordinator why and exits.
[[noreturn]] void BecomeTemplate();

}  // namespace seedfeed
