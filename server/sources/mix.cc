// The sources Mix and Concat, which join several sources end to end. A Mix's weights are applied by
// the order (common/stream/mix_order.h), not here.
#include <fmt/format.h>

#include <algorithm>

#include "common/base/fail.h"
#include "common/base/job.h"
#include "common/stream/mix_catalog.h"
#include "server/ops/pipeline.h"
#include "server/sources/kinds.h"

namespace seedfeed {
namespace {

std::string_view BlendSpecOf(const Source& source) {
  return source.pipeline() != nullptr ? source.pipeline()->blend_spec() : std::string_view();
}

size_t ViewsOf(const Source& source) {
  return source.pipeline() != nullptr && source.pipeline()->branches() ? source.pipeline()->views()
                                                                       : 0;
}

// Arrays that have no transform are always stacked.
bool HasPlainArrays(const proto::Source& spec) {
  return (spec.has_arrays() && spec.transform().empty()) ||
         std::ranges::any_of(PartsOf(spec), HasPlainArrays);
}

class MixSource : public Source {
 public:
  MixSource(const proto::Source& spec, const proto::Catalog& catalog, IndexReader& index,
            Stacking stacking)
      : name_(NameOfJoin(spec)) {
    CheckJoin(spec);
    if (catalog.parts_size() != PartsOf(spec).size()) FailDamagedIndex();
    uint64_t first = 0;
    for (int i = 0; i < catalog.parts_size(); ++i) {
      proto::Catalog own = catalog.parts(i);
      own.set_class_count(catalog.class_count());
      Part& part = parts_.emplace_back();
      part.first = std::exchange(first, first + own.samples());
      part.name = i < spec.mix().names_size() ? fmt::format("'{}'", spec.mix().names(i))
                                              : std::to_string(i + 1);
      part.source = Within(fmt::format("source {} of the {}", part.name, name_),
                           [&] { return OpenSource(PartsOf(spec)[i], own, index, stacking); });
      part.layout = BatchLayout(part.source->fields());
      part.places.assign(part.layout.fields().size(), SIZE_MAX);
      if (BlendSpecOf(*part.source) != BlendSpecOf(*parts_[0].source)) {
        Fail("the sources of a {} must all have the same MixUp and CutMix", name_);
      }
      if (ViewsOf(*part.source) != ViewsOf(*parts_[0].source)) {
        Fail("the sources of a {} must all have the same number of Views", name_);
      }
    }
    for (const proto::Field& field : parts_[0].source->fields()) AddIfCommon(field);
    if (fields_.empty()) Fail("the sources of the {} have no field in common", name_);
    const auto holds_tokens = [](const Part& part) {
      const proto::Field::Kind kind = part.source->fields()[0].kind();
      return kind == proto::Field::TOKENS || kind == proto::Field::PACKED ||
             kind == proto::Field::FLATTENED;
    };
    if (spec.has_concat() || IsNamed(spec.mix()) || std::ranges::any_of(parts_, holds_tokens))
      RequireAllFields();
  }

  const Pipeline* pipeline() const override { return parts_[0].source->pipeline(); }

  std::unique_ptr<SourceReader> MakeReader(OpenFiles& files) const override {
    return std::make_unique<Reader>(*this, files);
  }

  std::string Locate(uint64_t item) const override {
    const Part& part = parts_[PartOf(item)];
    return part.source->Locate(item - part.first);
  }

 private:
  struct Part {
    std::string name;  // For messages.
    uint64_t first;
    std::unique_ptr<Source> source;
    BatchLayout layout;
    // Maps each of the part's fields to a field of the Mix, or to SIZE_MAX if the Mix omits it.
    std::vector<size_t> places;
  };

  class Reader : public SourceReader {
   public:
    Reader(const MixSource& mix, OpenFiles& files) : mix_(mix) {
      for (const Part& part : mix.parts_) readers_.push_back(part.source->MakeReader(files));
    }

    void Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
              Workspace& workspace) override {
      const size_t which = mix_.PartOf(item);
      const Part& part = mix_.parts_[which];
      part_out_.resize(part.places.size());
      // A field that the Mix omits is written to scratch memory.
      for (size_t i = 0; i < part_out_.size(); ++i) {
        part_out_[i] =
            part.places[i] < out.size()
                ? out[part.places[i]]
                : workspace.arena.Make<std::byte>(part.layout.fields()[i].row_bytes).data();
      }
      readers_[which]->Load(item - part.first, key, part_out_, workspace);
    }

    void WillNeed(uint64_t item, const Key& key, Workspace& workspace) override {
      const size_t which = mix_.PartOf(item);
      readers_[which]->WillNeed(item - mix_.parts_[which].first, key, workspace);
    }

   private:
    const MixSource& mix_;
    std::vector<std::unique_ptr<SourceReader>> readers_;
    std::vector<std::byte*> part_out_;
  };

  size_t PartOf(uint64_t item) const {
    return std::ranges::upper_bound(parts_, item, {}, &Part::first) - parts_.begin() - 1;
  }

  void AddIfCommon(const proto::Field& field) {
    std::vector<int> found;
    for (const Part& part : parts_) {
      const Fields& own = part.source->fields();
      found.push_back(static_cast<int>(std::ranges::find(own, field.name(), &proto::Field::name) -
                                       own.begin()));
      if (found.back() == own.size()) return;
    }
    bool alone = true;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const std::string theirs = DescribeType(parts_[i].source->fields()[found[i]]);
      if (theirs != DescribeType(field)) {
        Fail("'{}' is {} in source {} of the {}, but {} in source {}", field.name(),
             DescribeType(field), parts_[0].name, name_, theirs, parts_[i].name);
      }
      alone = alone && parts_[i].source->fields()[found[i]].alone();
      parts_[i].places[found[i]] = fields_.size();
    }
    *fields_.Add() = field;
    if (!alone) fields_.rbegin()->clear_alone();
  }

  void RequireAllFields() const {
    for (const Part& part : parts_) {
      const auto lost = std::ranges::find(part.places, SIZE_MAX);
      if (lost == part.places.end()) continue;
      Fail("source {} of the {} has the field '{}', which another lacks", part.name, name_,
           part.layout.fields()[lost - part.places.begin()].name);
    }
  }

  const char* name_;
  std::vector<Part> parts_;
};

}  // namespace

proto::Catalog ScanJoin(const proto::Source& spec, Scanner& scanner) {
  CheckJoin(spec);
  std::vector<proto::Catalog> parts;
  for (const proto::Source& source : PartsOf(spec)) parts.push_back(ScanSource(source, scanner));
  return JoinCatalogs(spec, std::move(parts));
}

std::unique_ptr<Source> OpenJoin(const proto::Source& spec, const proto::Catalog& catalog,
                                 IndexReader& index, Stacking stacking) {
  // The parts must agree on whether their images lie in the heap.
  if (stacking == Stacking::kAloneIfVarying) {
    stacking = HasPlainArrays(spec) ? Stacking::kStacked : Stacking::kAlone;
  }
  return std::make_unique<MixSource>(spec, catalog, index, stacking);
}

}  // namespace seedfeed
