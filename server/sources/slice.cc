// Some of another source's samples: a slice, as Python's source[a:b] gives, or a subset.
#include "server/sources/kinds.h"

namespace seedfeed {
namespace {

class SlicedSource : public Source {
 public:
  // `in_whole` maps each sample to its number in `whole`.
  SlicedSource(std::function<uint64_t(uint64_t)> in_whole, std::unique_ptr<Source> whole)
      : in_whole_(std::move(in_whole)), whole_(std::move(whole)) {
    fields_ = whole_->fields();
  }

  const Pipeline* pipeline() const override { return whole_->pipeline(); }
  std::string Locate(uint64_t item) const override { return whole_->Locate(InWhole(item)); }
  Listing List(uint64_t item) const override { return whole_->List(InWhole(item)); }

  std::unique_ptr<SourceReader> MakeReader(OpenFiles& files) const override {
    return std::make_unique<Reader>(*this, files);
  }

 private:
  class Reader : public SourceReader {
   public:
    Reader(const SlicedSource& slice, OpenFiles& files)
        : slice_(slice), whole_(slice.whole_->MakeReader(files)) {}

    void Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
              Workspace& workspace) override {
      whole_->Load(slice_.InWhole(item), key, out, workspace);
    }

    void WillNeed(uint64_t item, const Key& key, Workspace& workspace) override {
      whole_->WillNeed(slice_.InWhole(item), key, workspace);
    }

   private:
    const SlicedSource& slice_;
    std::unique_ptr<SourceReader> whole_;
  };

  uint64_t InWhole(uint64_t item) const { return in_whole_(item); }

  std::function<uint64_t(uint64_t)> in_whole_;
  std::unique_ptr<Source> whole_;
};

}  // namespace

std::unique_ptr<Source> OpenSlice(const proto::Slice& slice, std::unique_ptr<Source> whole) {
  // A negative step wraps around, which gives the same sums.
  const auto in_whole = [start = slice.start(), step = slice.step()](uint64_t item) {
    return start + item * step;
  };
  return std::make_unique<SlicedSource>(in_whole, std::move(whole));
}

std::unique_ptr<Source> OpenSubset(SubsetTable subset, uint64_t samples,
                                   std::unique_ptr<Source> whole) {
  const auto in_whole = [subset = std::move(subset), samples](uint64_t item) {
    if (subset[item] >= samples) FailDamagedIndex();
    return subset[item];
  };
  return std::make_unique<SlicedSource>(in_whole, std::move(whole));
}

}  // namespace seedfeed
