// The source Documents, whose samples are whole documents.
#include "common/base/fail.h"
#include "server/sources/corpus.h"
#include "server/sources/kinds.h"

namespace seedfeed {
namespace {

class DocumentSource : public Source {
 public:
  DocumentSource(const proto::Source& spec, const proto::Catalog& catalog, IndexReader& index)
      : corpus_(index) {
    if (!spec.transform().empty()) Fail("Documents takes no transform");
    if (spec.has_ragged() && !spec.ragged())
      Fail("Documents is always ragged; use Packed for rows of one length");
    const uint64_t mean =
        catalog.tokens().kept() / std::max<uint64_t>(catalog.tokens().documents(), 1);
    AddField("tokens", DType::kInt64, mean);
    if (corpus_.has_mask()) AddField("loss_mask", DType::kBool, mean);
  }

  std::string Locate(uint64_t item) const override { return corpus_.Locate(item); }

  std::unique_ptr<SourceReader> MakeReader(OpenFiles& files) const override {
    return std::make_unique<Reader>(corpus_, files);
  }

 private:
  class Reader : public SourceReader {
   public:
    Reader(const Corpus& corpus, OpenFiles& files)
        : masked_(corpus.has_mask()), corpus_(corpus, files) {}

    void Load(uint64_t item, const Key& /*key*/, std::span<std::byte* const> out,
              Workspace& workspace) override {
      corpus_.Reset();
      const Corpus::Extent extent = corpus_.Find(item);
      const auto place = [&](std::byte* cell, uint64_t each) {
        return workspace.heap->Place(cell, {extent.count}, extent.count * each);
      };
      corpus_.ReadTokens(extent, workspace.arena,
                         reinterpret_cast<int64_t*>(place(out[0], sizeof(int64_t))));
      if (masked_)
        corpus_.ReadMask(extent, workspace.arena, reinterpret_cast<uint8_t*>(place(out[1], 1)));
      workspace.trace.Lap(kReadStage);
    }

    void WillNeed(uint64_t item, const Key& /*key*/, Workspace& /*workspace*/) override {
      corpus_.Reset();
      corpus_.WillNeed(corpus_.Find(item));
    }

   private:
    bool masked_;
    Corpus::Reader corpus_;
  };

  void AddField(const char* name, DType dtype, uint64_t likely_tokens) {
    fields_.Add(MakeField(name, dtype, {kVaries}, proto::Field::TOKENS));
    fields_.rbegin()->set_likely_bytes(likely_tokens * SizeOf(dtype));
  }

  Corpus corpus_;
};

}  // namespace

proto::Catalog ScanDocuments(const proto::Source& spec, Scanner& scanner) {
  return ScanCorpus(spec.documents(), scanner);
}

std::unique_ptr<Source> OpenDocuments(const proto::Source& spec, const proto::Catalog& catalog,
                                      IndexReader& index, Stacking /*stacking*/) {
  return std::make_unique<DocumentSource>(spec, catalog, index);
}

}  // namespace seedfeed
