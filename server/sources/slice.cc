// A slice of another source, as Python's source[a:b] gives.
#include "server/sources/kinds.h"

namespace seedfeed {
namespace {

class SlicedSource : public Source {
 public:
  SlicedSource(const proto::Slice& slice, std::unique_ptr<Source> whole)
      : start_(slice.start()), step_(slice.step()), whole_(std::move(whole)) {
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

  uint64_t InWhole(uint64_t item) const { return start_ + item * step_; }

  uint64_t start_;
  uint64_t step_;  // A negative step wraps around, which gives the same sums.
  std::unique_ptr<Source> whole_;
};

}  // namespace

std::unique_ptr<Source> OpenSlice(const proto::Slice& slice, std::unique_ptr<Source> whole) {
  return std::make_unique<SlicedSource>(slice, std::move(whole));
}

}  // namespace seedfeed
