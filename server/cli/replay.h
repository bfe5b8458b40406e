#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/worker/batch_filler.h"

namespace seedfeed {

struct ReplayFlags {
  std::string job_file;
  uint64_t epoch = 0;
  uint64_t step = 0;
  std::optional<uint64_t> position;  // If this is set, it is used in place of `step`.
  std::optional<uint32_t> rank;
};

// Makes one batch in this process, with no daemon, and records what happened to each row.
class Replay : BatchFiller::Observer {
 public:
  struct Row {
    uint64_t index;      // The sample that the row holds.
    std::string remark;  // Why the row is invalid. It is empty for a valid row.
    std::string drawn;
    bool made;
    std::vector<Trace::Piece> pieces = {};
  };

  Replay(proto::Job job, const ReplayFlags& flags);

  const proto::Catalog& catalog() const { return catalog_; }
  const Dataset& dataset() const { return filler_->dataset(); }
  const std::string& title() const { return title_; }
  const std::vector<Row>& rows() const { return rows_; }
  // The row must have been made.
  Cell Value(size_t field, size_t row) const;

 private:
  void Working(uint32_t row) override;
  void RecordRow(uint32_t row, uint64_t index) override;

  proto::Catalog catalog_;
  std::optional<BatchFiller> filler_;
  std::string title_;
  std::vector<Row> rows_;
  Mapping slot_;
  std::string notes_;
  std::vector<Trace::Piece> pieces_;
  std::optional<std::string> batch_notes_;
};

// These run `seedfeed explain` and `seedfeed preview`.
void Explain(const ReplayFlags& flags, const std::optional<std::string>& tokenizer);
void Preview(const ReplayFlags& flags, const std::string& output);

}  // namespace seedfeed
