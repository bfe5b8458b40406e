// The source Tokens, which gives windows of token files. The files are read and not mapped, because
// mapping a terabyte would cost each worker 2 GB of page tables.
#include <array>

#include "common/base/dtypes.h"
#include "common/base/fail.h"
#include "common/base/hash.h"
#include "server/formats/npy.h"
#include "server/sources/kinds.h"
#include "server/storage/input_file.h"
#include "server/storage/patterns.h"

namespace seedfeed {
namespace {

struct TokenFile {
  uint64_t first_window;
  uint64_t bytes;
  uint64_t offset;
  DType dtype;
  uint32_t big_endian;
};

uint64_t StrideOf(const proto::Tokens& spec) {
  return spec.has_stride() ? spec.stride() : spec.seq_len();
}

// Finds where a file's tokens start and what type they have. The result has the form of an .npy
// header with one axis, whatever the file's format.
NpyHeader Examine(const InputFile& file, std::optional<DType> given) {
  const std::string head = file.Head(kMaxNpyHeader);
  if (head.starts_with(kNpyMagic)) {
    NpyHeader header = ParseNpy(head, file.size());
    if (header.shape.size() != 1 || !IsInteger(header.dtype)) {
      Fail("tokens must be integers along one axis, not {} along {}", NameOf(header.dtype),
           header.shape.size());
    }
    if (given.value_or(header.dtype) != header.dtype) {
      Fail("it holds {}, but dtype is {}", NameOf(header.dtype), NameOf(*given));
    }
    return header;
  }
  if (const std::string_view packaging = file.Packaging(); !packaging.empty()) {
    Fail("it is a {} file; tokens must be raw, or saved with numpy.save", packaging);
  }
  if (!given) Fail("it is not an .npy file, so it needs a dtype, such as 'uint16'");
  const uint64_t value_bytes = SizeOf(*given);
  if (file.size() % value_bytes != 0) {
    Fail("its {} bytes are no whole number of {} tokens", file.size(), NameOf(*given));
  }
  NpyHeader header{.dtype = *given, .shape = {}};
  // llm.c's shards start with 256 int32s: a magic number, a version and the count of tokens.
  std::array<uint32_t, 256> words{};
  if (head.size() >= sizeof words) std::memcpy(words.data(), head.data(), sizeof words);
  if ((words[0] == 20240520 && words[1] == 1) || (words[0] == 20240801 && words[1] == 7)) {
    header.offset = sizeof words;
    if (file.size() != header.offset + words[2] * value_bytes) {
      Fail("its header counts {} tokens, which as {} do not make its {} bytes", words[2],
           NameOf(*given), file.size());
    }
  }
  header.shape = {static_cast<int64_t>((file.size() - header.offset) / value_bytes)};
  return header;
}

class TokenSource : public Source {
 public:
  TokenSource(const proto::Source& spec, IndexReader& index)
      : length_(uint64_t{spec.tokens().seq_len()} + 1),
        stride_(StrideOf(spec.tokens())),
        files_(index.Next<TokenFile>()) {
    if (!spec.transform().empty()) Fail("Tokens takes no transform");
    fields_.Add(MakeField("tokens", DType::kInt64, {static_cast<int64_t>(length_)}));
  }

  std::unique_ptr<SourceReader> MakeReader() const override {
    return std::make_unique<Reader>(*this);
  }

  std::string Locate(uint64_t item) const override {
    const Window window = Find(item);
    return fmt::format("from token {} of {}", window.first_token, files_.Text(window.file));
  }

 private:
  struct Window {
    uint64_t file;
    uint64_t first_token;
    uint64_t offset;
    uint64_t bytes;
  };

  Window Find(uint64_t item) const {
    uint64_t place = 0;
    for (uint64_t end = files_.size(); end - place > 1;) {
      const uint64_t middle = (place + end) / 2;
      (files_[middle].first_window <= item ? place : end) = middle;
    }
    const TokenFile& file = files_[place];
    const uint64_t token = (item - file.first_window) * stride_;
    return {place, token, file.offset + token * SizeOf(file.dtype), length_ * SizeOf(file.dtype)};
  }

  class Reader : public SourceReader {
   public:
    explicit Reader(const TokenSource& source) : source_(source) {}

    void Load(uint64_t item, const Key& /*key*/, std::span<std::byte* const> out,
              Workspace& workspace) override {
      const Window window = source_.Find(item);
      const TokenFile& file = source_.files_[window.file];
      const auto read =
          Open(window.file, workspace.task).Read(window.offset, window.bytes, workspace.arena);
      auto* tokens = reinterpret_cast<std::byte*>(const_cast<uint8_t*>(read.data()));
      if (file.big_endian != 0) SwapBytes(tokens, read.size(), file.dtype);
      workspace.trace.Lap(kReadStage);
      WidenIntegers(tokens, file.dtype, source_.length_, reinterpret_cast<int64_t*>(out[0]));
      workspace.trace.Lap(kHandOverStage);
    }

    void WillNeed(uint64_t item, const Workspace& workspace) override {
      const Window window = source_.Find(item);
      Open(window.file, workspace.task).WillNeed(window.offset, window.bytes);
    }

   private:
    const InputFile& Open(uint64_t place, uint64_t task) {
      const Table<TokenFile>& files = source_.files_;
      auto& [held, file] = open_[place % open_.size()];
      try {
        if (!file || held != place) file.emplace(std::string(files.Text(place)).c_str());
        held = place;
        file->CheckUnchanged(files[place].bytes, task);
        return *file;
      } catch (const BadSample& error) {
        throw Error(error.what());  // A missing file is not one bad sample, so it is not replaced.
      }
    }

    const TokenSource& source_;
    // Recently used files stay open. Each entry is a file's place in the table, and the file.
    std::array<std::pair<uint64_t, std::optional<InputFile>>, 16> open_;
  };

  uint64_t length_;
  uint64_t stride_;
  Table<TokenFile> files_;
};

}  // namespace

proto::Catalog ScanTokens(const proto::Source& source, Scanner& scanner) {
  const proto::Tokens& spec = source.tokens();
  const uint64_t stride = StrideOf(spec);
  if (spec.seq_len() == 0 || stride == 0) Fail("Tokens needs a positive seq_len and stride");
  const std::optional<DType> dtype = DTypeNamed(spec.dtype());
  if (spec.has_dtype() && !(dtype && IsInteger(*dtype))) {
    Fail("the dtype of tokens must be an integer type, such as 'uint16', not '{}'", spec.dtype());
  }
  Table<TokenFile>::Builder files;
  uint64_t windows = 0;
  Hash hash;
  hash.Number(spec.seq_len()).Number(stride);
  for (const std::string& path : FindFiles(spec.paths(), spec.root())) {
    Within(path, [&] {
      const InputFile file(path.c_str());
      scanner.Saw(file.status());
      const NpyHeader header = Examine(file, dtype);
      const uint64_t tokens = header.shape[0];
      hash.Text(FileName(path)).Text(NameOf(header.dtype)).Number(tokens);
      if (tokens <= spec.seq_len()) return;
      files.Add({windows, file.size(), header.offset, header.dtype, header.big_endian}, path);
      windows += (tokens - spec.seq_len() - 1) / stride + 1;
    });
  }
  if (windows == 0) {
    Fail("no file of {} has the {} tokens of one window", spec.paths(0), spec.seq_len() + 1ULL);
  }
  proto::Catalog catalog;
  catalog.set_samples(windows);
  catalog.set_fingerprint(hash.hex());
  scanner.index.Add(std::move(files));
  return catalog;
}

std::unique_ptr<Source> OpenTokens(const proto::Source& spec, const proto::Catalog& /*catalog*/,
                                   IndexReader& index) {
  return std::make_unique<TokenSource>(spec, index);
}

}  // namespace seedfeed
