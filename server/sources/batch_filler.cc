#include "server/sources/batch_filler.h"

#include <algorithm>

#include "common/base/dtypes.h"
#include "common/base/fail.h"
#include "server/ops/pipeline.h"

namespace seedfeed {
namespace {

Key KeyOf(const RowRange& range, const Sample& sample) {
  return {range.seed, range.epoch, sample.index, sample.visit};
}

}  // namespace

BatchFiller::BatchFiller(const proto::Open& open, std::span<const SharedFd> segments)
    : dataset_(open, segments), fields_(dataset_.source().fields()), out_(fields_.size()) {
  if (const Pipeline* it = dataset_.source().pipeline(); it != nullptr && it->output().blended) {
    blender_ = it;
    unblended_layout_ = BatchLayout(fields_);
    const auto image = std::ranges::find(fields_, "image", &proto::Field::name);
    const auto label = std::ranges::find(fields_, "label", &proto::Field::name);
    if (image == fields_.end() || label == fields_.end() || !label->shape().empty() ||
        !IsInteger(DType{label->dtype()})) {
      Fail("MixUp and CutMix need a field 'label', with one integer for each image");
    }
    image_ = image - fields_.begin();
    label_ = label - fields_.begin();
    image->set_dtype(static_cast<uint32_t>(it->output().dtype));
    *label = MakeField("label", DType::kFloat32, {static_cast<int64_t>(it->output().classes)});
  }
  layout_ = BatchLayout(fields_);
}

void BatchFiller::PointAt(std::byte* slot, uint32_t rows, uint32_t row) {
  for (size_t i = 0; i < out_.size(); ++i) {
    out_[i] = slot + layout_.Offset(i, rows) + row * layout_.fields()[i].row_bytes;
  }
}

void BatchFiller::Fill(const RowRange& range, std::byte* slot, Workspace& workspace,
                       Observer& observer) {
  ++workspace.task;
  if (blends()) return FillBlended(range, slot, workspace, observer);
  uint32_t row = range.first_row;
  for (const Sample& sample : range.samples) {
    observer.Working(row);
    PointAt(slot, range.batch_rows, row);
    observer.RecordRow(row++, dataset_.Load(KeyOf(range, sample), out_, workspace));
  }
}

uint64_t BatchFiller::LoadUnblended(const Key& key, Unblended& row, Workspace& workspace) {
  row.bytes.resize(unblended_layout_.Bytes(1));
  for (size_t i = row.fields.size(); i < out_.size(); ++i) {
    row.fields.push_back(row.bytes.data() + unblended_layout_.Offset(i, 1));
  }
  const uint64_t index = dataset_.Load(key, row.fields, workspace);
  WidenIntegers(row.fields[label_], unblended_layout_.fields()[label_].dtype, 1, &row.label);
  if (static_cast<uint64_t>(row.label) >= blender_->output().classes) {
    Fail("{}: its label is {}, but num_classes is {}", dataset_.Name(index), row.label,
         blender_->output().classes);
  }
  return index;
}

void BatchFiller::FillBlended(const RowRange& range, std::byte* slot, Workspace& workspace,
                              Observer& observer) {
  const Blend blend = blender_->ChooseBlend(KeyOf(range, range.first), workspace.trace);
  auto& [own, before] = unblended_;
  uint32_t row = range.first_row;
  observer.Working((row + range.batch_rows - 1) % range.batch_rows);
  LoadUnblended(KeyOf(range, range.before), before, workspace);
  for (const Sample& sample : range.samples) {
    observer.Working(row);
    const uint64_t index = LoadUnblended(KeyOf(range, sample), own, workspace);
    PointAt(slot, range.batch_rows, row);
    for (size_t i = 0; i < out_.size(); ++i) {
      if (i == image_ || i == label_) continue;
      std::memcpy(out_[i], own.fields[i], layout_.fields()[i].row_bytes);
    }
    blender_->BlendRows(blend, own.fields[image_], before.fields[image_], workspace.arena,
                        out_[image_]);
    auto* soft = reinterpret_cast<float*>(out_[label_]);
    std::fill_n(soft, blender_->output().classes, 0.0F);
    soft[before.label] = 1 - blend.share;
    soft[own.label] += blend.share;
    workspace.trace.Lap(kOpsStage);
    observer.RecordRow(row++, index);
    std::swap(own, before);
  }
}

}  // namespace seedfeed
